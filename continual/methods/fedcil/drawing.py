"""Drawing from kept generators: on the server to consolidate, and on a client to train one."""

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
    autocast,
    joined,
    placed,
    unloaded,
)
from continual.methods.fedcil.mixture import Mixture
from continual.methods.fedcil.plan import Planner, Teacher
from continual.methods.fedcil.state import KeptGenerator
from continual.runtime.seeding import numpy_generator, torch_generator
from continual.state import Arrays, State, load_weights

LARGEST = 1e9


class Inputs(NamedTuple):
    """A kept generator's network reads the noise, then the code of the mixture's component."""

    noise: Noise
    components: int

    @property
    def size(self) -> int:
        return self.noise.size + self.components

    @property
    def rank(self) -> int:
        """The mixture moves along its axes by the same random numbers as the network reads."""
        return self.noise.size - self.noise.classes

    def with_starts(
        self, start: Mixture, noise: Tensor, components: np.ndarray, source: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """The network's inputs, and the mixture's flat samples with their spreads."""
        places = torch.from_numpy(start.places(components)).to(noise.device)
        code = self.noise.label_scale * F.one_hot(places, self.components)
        starts = start.decode(components, noise[:, self.noise.classes :].contiguous(), source)
        spreads = torch.from_numpy(start.spreads(components)).to(noise.device)
        return torch.cat([noise, code], 1), torch.stack([starts, spreads], 1)


class KeptSampler:
    """Draws from frozen kept generators, one after another."""

    def __init__(self, setup: Setup, inputs: Inputs, *keys: str | int) -> None:
        self._setup, self._inputs = setup, inputs
        self._rng = numpy_generator(setup.seed, "components", *keys)
        self._source = torch_generator(setup.seed, "noise", *keys, device=setup.device)
        network = unloaded(setup, lambda: setup.architecture.generator(setup.spec, inputs.size))
        self._network = placed(Residual(network) if inputs.components else network, setup).eval()

    @torch.no_grad()
    def __call__(self, state: State, labels: np.ndarray) -> Tensor:
        """A generator stays in the archive for good, so no overflow in it may get further."""
        return self._samples(state, labels).nan_to_num_(LARGEST).clamp_(-LARGEST, LARGEST)

    def _samples(self, state: State, labels: np.ndarray) -> Tensor:
        setup, generator = self._setup, KeptGenerator.of(state)
        noise = self._inputs.noise.draw(torch.from_numpy(labels).to(setup.device), self._source)
        if not generator.start:
            return self._run(generator.generator, noise)
        start = Mixture.of(State(generator.start))
        components = start.choose(labels, self._rng)
        noise, starts = self._inputs.with_starts(start, noise, components, self._source)
        starts = starts.unflatten(2, setup.spec.shape)
        residuals = self._run(generator.generator, noise) if generator.generator else 0
        return joined(setup, starts, residuals)

    def _run(self, weights: Arrays, noise: Tensor) -> Tensor:
        load_weights(self._network, weights)
        with autocast(self._setup):
            chunks = noise.split(4 * SAMPLING_BATCH[self._setup.device.type])
            return torch.cat([self._network(chunk) for chunk in chunks]).float()


class KeptPlanner(Planner):
    """A client's batches where the generator makes only this task's classes.

    A teacher is not a network here, but the server's `samples` with their `labels`.
    """

    generator_replays = False

    def __init__(
        self,
        setup: Setup,
        inputs: Inputs,
        start: Arrays,
        shape: tuple[int, int],
        align: bool,
        *keys: str | int,
    ) -> None:
        super().__init__(setup, inputs.noise, shape, 1, align, *keys)
        self._inputs, self._start = inputs, Mixture.of(State(start)) if start else None
        self._first_sent: int | None = None

    def _fake_inputs(self, labels: np.ndarray, models: np.ndarray) -> dict[str, Tensor]:
        if (start := self._start) is None:
            return super()._fake_inputs(labels, models)
        flat, source = labels.ravel(), self._noise_source
        noise = self._noise.draw(self._upload(flat), source)
        if self._align:
            x = self._bank[0].flatten(1).cpu().numpy()[models.ravel()]
            components, codes = start.explain(x, flat)
            noise[:, self._noise.classes :] = self._upload(codes)
        else:
            components = start.choose(flat, self._rng)
        noise, starts = self._inputs.with_starts(
            start, noise, components, None if self._align else source
        )
        return {
            "noise": noise.unflatten(0, self._shape),
            "starts": starts.view(*self._shape, 2, *self._setup.spec.shape),
        }

    def _pool(self, teacher: Teacher, labels: np.ndarray) -> np.ndarray:
        if self._first_sent is None:
            self._first_sent = self._deposit(self._upload(teacher.weights["samples"]))
        index = np.zeros_like(labels)
        for label, wanted in zip(*np.unique(labels, return_counts=True), strict=True):
            rows = np.flatnonzero(teacher.weights["labels"] == label)
            index[labels == label] = rows[self._passes(len(rows), wanted)]
        return index + self._first_sent
