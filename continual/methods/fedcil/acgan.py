"""The AC-GAN, and sampling from frozen generators."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from continual.methods.base import Setup
from continual.models.base import Classifier
from continual.models.blank import blank
from continual.runtime.seeding import seeded_layers
from continual.state import load_weights

MOST_FITTED = 512  # samples of a class that its principal components come from
SAMPLING_BATCH = {"cpu": 64, "cuda": 2048, "mps": 512}

Network = TypeVar("Network", bound=nn.Module)


class Residual(nn.Module):
    """A generator of corrections to other samples. It begins by correcting nothing."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.gain = network, nn.Parameter(torch.zeros(1))

    def forward(self, noise: Tensor) -> Tensor:
        return self.gain * self.network(noise)


def joined(setup: Setup, starts: Tensor, residuals: Tensor | int) -> Tensor:
    """`starts` pairs each sample with its columns' spreads, in which a residual is measured.

    Otherwise a column that never varies would, and the classifier would learn classes from it.
    """
    samples = starts[:, 0] + starts[:, 1] * residuals
    return samples.clamp(-1, 1) if setup.spec.kind == "image" else samples


class AcGan(nn.Module):
    """The critic's outputs are the class scores, then one for real against fake."""

    def __init__(self, setup: Setup, noise: int, residual: bool = False) -> None:
        super().__init__()
        with seeded_layers(setup.seed, "model"):
            self.critic = Classifier(setup.architecture, setup.spec, setup.capacity + 1)
            generator = setup.architecture.generator(setup.spec, noise)
        self.generator = Residual(generator) if residual else generator


def initial_gan(setup: Setup, noise: int, deviation: float | None, residual: bool = False) -> AcGan:
    gan = AcGan(setup, noise, residual)
    if deviation is not None:
        with seeded_layers(setup.seed, "initial weights"):
            for layer in gan.modules():
                if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
                    nn.init.normal_(layer.weight, 0.0, deviation)
                    if layer.bias is not None:
                        nn.init.zeros_(layer.bias)
    return gan


def placed(network: Network, setup: Setup) -> Network:
    network.to(setup.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def unloaded(setup: Setup, build: Callable[[], Network]) -> Network:
    """A placed network that is of no use until weights are loaded into it."""
    # A user's network may hold random numbers that are not among its weights.
    is_ours = type(setup.architecture).__module__.startswith("continual.")
    with seeded_layers(setup.seed, "model"):
        network = blank(build, setup.device) if is_ours else build()
    return placed(network, setup)


def input_dtype(setup: Setup) -> torch.dtype:
    return torch.bfloat16 if setup.bfloat16 else torch.float32


def autocast(setup: Setup) -> torch.autocast:
    # A CUDA graph must not read casts that were cached outside it.
    return torch.autocast(setup.device.type, torch.bfloat16, setup.bfloat16, cache_enabled=False)


class Noise(NamedTuple):
    """A generator's input: the label's code, then Gaussian numbers up to `size`."""

    size: int
    classes: int
    label_scale: float

    def draw(self, labels: Tensor, source: torch.Generator) -> Tensor:
        noise = torch.randn((*labels.shape, self.size), generator=source, device=labels.device)
        noise[..., : self.classes] = self.label_scale * nn.functional.one_hot(labels, self.classes)
        return noise

    def explain(self, x: Tensor, labels: Tensor, source: torch.Generator) -> Tensor:
        """Noise for real samples: each one's whitened principal components within its class.

        These have the mean and covariance of drawn noise, so a generator that learns to turn them
        back into the samples also spreads drawn noise over the class.
        """
        noise = self.draw(labels, source)
        for label in labels.unique():
            rows = labels == label
            centred = x[rows].flatten(1).cpu()
            centred = centred - centred.mean(0)
            fitted = centred[:: -(-len(centred) // MOST_FITTED)]
            _, spread, axes = torch.linalg.svd(fitted, full_matrices=False)
            kept = min(self.size - self.classes, int((spread > 1e-3 * spread[0]).sum()))
            # A sign that other clients with this class will choose too.
            axes = axes[:kept] * axes[:kept].pow(3).sum(1, keepdim=True).sign()
            codes = centred @ axes.T / spread[:kept] * len(fitted) ** 0.5
            noise[rows, self.classes : self.classes + kept] = codes.to(noise.device)
        return noise


class Sampler:
    """Draws from frozen generators, on their running statistics, which it leaves alone."""

    def __init__(self, setup: Setup, noise: Noise, generator: torch.Generator) -> None:
        self._setup, self._noise, self._generator = setup, noise, generator
        network = unloaded(setup, lambda: setup.architecture.generator(setup.spec, noise.size))
        self._network = network.eval()
        self._loaded: Mapping[str, np.ndarray] | None = None

    @torch.no_grad()
    def __call__(
        self, weights: Mapping[str, np.ndarray], labels: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """A sample for each label, and the noise that made it."""
        setup = self._setup
        if weights is not self._loaded:  # the global generator is asked three times in a row
            load_weights(self._network, weights)
            self._loaded = weights
        on_device = torch.from_numpy(labels).to(setup.device)
        noise = self._noise.draw(on_device, self._generator)
        with autocast(setup):
            chunks = noise.split(SAMPLING_BATCH[setup.device.type])
            return torch.cat([self._network(chunk) for chunk in chunks]).float(), noise
