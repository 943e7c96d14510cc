"""This module builds the AC-GAN, makes its noise, and samples from frozen generators."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from continual.methods.base import Setup, is_built_in
from continual.methods.fedcil.growth import load_frozen_generator
from continual.models.base import Classifier
from continual.models.blank import blank
from continual.models.pretrained import Pretrained
from continual.runtime.seeding import seeded_layers
from faircfl.core.errors import UserError

MOST_FITTED = 512  # samples of a class that its principal components come from
SAMPLING_BATCH = {"cpu": 64, "cuda": 2048, "mps": 512}  # samples made in one pass

Network = TypeVar("Network", bound=nn.Module)


class Residual(nn.Module):
    """This generator makes corrections to other samples. At first they are all 0."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.gain = network, nn.Parameter(torch.zeros(1))

    def forward(self, noise: Tensor) -> Tensor:
        return self.gain * self.network(noise)


def add_residuals(setup: Setup, starts: Tensor, residuals: Tensor | int) -> Tensor:
    """Return a mixture's samples with a generator's corrections added.

    A correction is measured in its column's spread. Otherwise a column that is constant in the data
    would vary in the samples, and the classifier would learn classes from it.

    Args:
        setup: the run's constants, as the GAN sees them.
        starts: each sample paired with its columns' spreads, of shape (samples, 2, *spec.shape).
        residuals: the corrections, or 0 for none.
    """
    spreads = starts[:, 1]
    samples = starts[:, 0] + spreads * residuals
    return samples.clamp(-1, 1) if setup.spec.kind == "image" else samples


class AcGan(nn.Module):
    """An AC-GAN is a generator and a critic, which is also the classifier.

    The critic's outputs are the class scores, and then one logit for real against fake.

    Args:
        setup: the run's constants, as the GAN sees them.
        noise: the number of the generator's inputs.
        residual: whether the generator makes corrections to a mixture's samples.
    """

    def __init__(self, setup: Setup, noise: int, residual: bool = False) -> None:
        super().__init__()
        if isinstance(setup.architecture, Pretrained):
            raise UserError(
                "FedCIL trains its critic from random weights, so it cannot take model=pretrained. "
                "Use a gradient method such as method=pilora, or give FedCIL a data.encoder"
            )
        with seeded_layers(setup.seed, "model"):
            self.critic = Classifier(setup.architecture, setup.spec, setup.capacity + 1)
            generator = setup.architecture.generator(setup.spec, noise)
        self.generator = Residual(generator) if residual else generator


def initial_gan(setup: Setup, noise: int, deviation: float | None, residual: bool) -> AcGan:
    """Return an untrained `AcGan`. With a `deviation`, its weights are normal and its biases 0."""
    gan = AcGan(setup, noise, residual)
    if deviation is not None:
        with seeded_layers(setup.seed, "initial weights"):
            for layer in gan.modules():
                if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
                    nn.init.normal_(layer.weight, 0.0, deviation)
                    if layer.bias is not None:
                        nn.init.zeros_(layer.bias)
    return gan


def to_device(network: Network, setup: Setup) -> Network:
    """Move a network to the setup's device, with channels last, and return it."""
    network.to(setup.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def blank_network(setup: Setup, build: Callable[[], Network]) -> Network:
    """Return what `build` makes, on the device. It is of no use until weights are loaded."""
    # A user's network may hold random numbers that are not among its weights.
    can_skip_drawing = is_built_in(type(setup.architecture))
    with seeded_layers(setup.seed, "model"):
        network = blank(build, setup.device) if can_skip_drawing else build()
    return to_device(network, setup)


def input_dtype(setup: Setup) -> torch.dtype:
    """Return the type in which the networks take their inputs."""
    return torch.bfloat16 if setup.bfloat16 else torch.float32


def autocast(setup: Setup) -> torch.autocast:
    """Return the context in which the networks compute at the setup's precision."""
    # A CUDA graph must not read casts that were cached outside it.
    return torch.autocast(setup.device.type, torch.bfloat16, setup.bfloat16, cache_enabled=False)


class Noise(NamedTuple):
    """This describes a generator's input: the label's one-hot code, and then Gaussian numbers.

    Attributes:
        size: the number of inputs, the code included.
        classes: the length of the code.
        label_scale: the value that stands for 1 in the code.
    """

    size: int
    classes: int
    label_scale: float

    def draw(self, labels: Tensor, source: torch.Generator) -> Tensor:
        """Return a random input for each label, drawn from `source`."""
        noise = torch.randn((*labels.shape, self.size), generator=source, device=labels.device)
        noise[..., : self.classes] = self.label_scale * nn.functional.one_hot(labels, self.classes)
        return noise

    def encode(self, x: Tensor, labels: Tensor, source: torch.Generator) -> Tensor:
        """Return an input for each real sample: its whitened principal components in its class.

        These have the mean and covariance of drawn noise, so a generator that learns to turn them
        back into the samples also spreads drawn noise over the class. Inputs that the components do
        not fill are drawn from `source`.
        """
        noise = self.draw(labels, source)
        for label in labels.unique():
            rows = labels == label
            centred = x[rows].flatten(1).cpu()
            centred = centred - centred.mean(0)
            stride = math.ceil(len(centred) / MOST_FITTED)
            fitted = centred[::stride]
            _, spread, axes = torch.linalg.svd(fitted, full_matrices=False)
            kept = min(self.size - self.classes, int((spread > 1e-3 * spread[0]).sum()))
            # An axis has either sign. Other clients with this class will choose this one too.
            axes = axes[:kept] * axes[:kept].pow(3).sum(1, keepdim=True).sign()
            codes = centred @ axes.T / spread[:kept] * len(fitted) ** 0.5
            noise[rows, self.classes : self.classes + kept] = codes.to(noise.device)
        return noise


class Sampler:
    """A sampler draws from frozen generators, on their running statistics, which it leaves alone.

    Args:
        setup: the run's constants, as the GAN sees them.
        noise: the form of the generators' input.
        source: the random generator that the noise comes from.
    """

    def __init__(self, setup: Setup, noise: Noise, source: torch.Generator) -> None:
        self._setup, self._noise, self._source = setup, noise, source
        network = blank_network(setup, lambda: setup.architecture.generator(setup.spec, noise.size))
        self._network = network.eval()
        self._loaded: Mapping[str, np.ndarray] | None = None

    @torch.no_grad()
    def __call__(
        self, weights: Mapping[str, np.ndarray], labels: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Return a sample for each label from the generator with these weights, and its noise."""
        setup = self._setup
        if weights is not self._loaded:  # the global generator is asked three times in a row
            load_frozen_generator(self._network, weights, setup.capacity)
            self._loaded = weights
        on_device = torch.from_numpy(labels).to(setup.device)
        noise = self._noise.draw(on_device, self._source)
        with autocast(setup):
            chunks = noise.split(SAMPLING_BATCH[setup.device.type])
            return torch.cat([self._network(chunk) for chunk in chunks]).float(), noise
