"""This module draws samples from kept generators, each of which is a mixture and a network."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from continual.methods.base import Setup
from continual.methods.fedcil.acgan import (
    SAMPLING_BATCH,
    Noise,
    Residual,
    add_residuals,
    autocast,
    blank_network,
    to_device,
)
from continual.methods.fedcil.growth import load_frozen_generator
from continual.methods.fedcil.mixture import Mixture
from continual.methods.fedcil.state import KeptGenerator
from continual.methods.fedcil.table_mixture import unpack_mixture
from continual.runtime.seeding import numpy_generator, torch_generator
from continual.state import Arrays, State

LARGEST_VALUE = 1e9  # in a sample; a generator that makes larger ones has overflowed


class GeneratorInputs(NamedTuple):
    """A kept generator's network reads the noise, and then the code of the mixture's component.

    Attributes:
        noise: the form of the noise.
        components: the length of the component's one-hot code, or 0 if there is no mixture.
    """

    noise: Noise
    components: int

    @property
    def size(self) -> int:
        return self.noise.size + self.components

    @property
    def rank(self) -> int:
        """This is the number of a component's axes: one for each random number in the noise.

        So the mixture moves along its axes by the same numbers as the network reads.
        """
        return self.noise.size - self.noise.classes

    def with_starts(
        self, start: Mixture, noise: Tensor, components: np.ndarray, source: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Return the network's inputs, and the mixture's flat samples paired with their spreads.

        Args:
            start: the mixture.
            noise: each sample's noise, with its label's code.
            components: each sample's component of the mixture.
            source: draws the mixture's noise off its axes, or is None for no such noise.
        """
        numbers = torch.from_numpy(start.numbers_in_class(components)).to(noise.device)
        code = self.noise.label_scale * F.one_hot(numbers, self.components)
        starts = start.decode(components, noise[:, self.noise.classes :].contiguous(), source)
        spreads = torch.from_numpy(start.spreads(components)).to(noise.device)
        return torch.cat([noise, code], 1), torch.stack([starts, spreads], 1)


class KeptSampler:
    """This sampler draws from frozen kept generators, one after another.

    Args:
        setup: the run's constants, as the GAN sees them.
        inputs: the form of the generators' input.
        *keys: what the random draws follow from, besides the seed.
    """

    def __init__(self, setup: Setup, inputs: GeneratorInputs, *keys: str | int) -> None:
        self._setup, self._inputs = setup, inputs
        self._rng = numpy_generator(setup.seed, "components", *keys)
        self._source = torch_generator(setup.seed, "noise", *keys, device=setup.device)
        network = blank_network(
            setup, lambda: setup.architecture.generator(setup.spec, inputs.size)
        )
        self._network = to_device(Residual(network) if inputs.components else network, setup).eval()

    @torch.no_grad()
    def __call__(self, state: State, labels: np.ndarray) -> Tensor:
        """Return a sample for each label, from the `KeptGenerator` that is packed in `state`.

        The values are made finite, since a generator that overflows stays in the archive for good.
        """
        samples = self._samples(state, labels)
        return samples.nan_to_num_(LARGEST_VALUE).clamp_(-LARGEST_VALUE, LARGEST_VALUE)

    def _samples(self, state: State, labels: np.ndarray) -> Tensor:
        setup, generator = self._setup, KeptGenerator.of(state)
        noise = self._inputs.noise.draw(torch.from_numpy(labels).to(setup.device), self._source)
        if not generator.start:
            return self._run_network(generator.generator, noise)
        start = unpack_mixture(generator.start)
        components = start.choose(labels, self._rng)
        noise, starts = self._inputs.with_starts(start, noise, components, self._source)
        starts = starts.unflatten(2, setup.spec.shape)
        residuals = self._run_network(generator.generator, noise) if generator.generator else 0
        return add_residuals(setup, starts, residuals)

    def _run_network(self, weights: Arrays, noise: Tensor) -> Tensor:
        load_frozen_generator(self._network, weights, self._setup.capacity)
        with autocast(self._setup):
            chunks = noise.split(4 * SAMPLING_BATCH[self._setup.device.type])
            return torch.cat([self._network(chunk) for chunk in chunks]).float()
