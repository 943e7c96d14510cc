"""This module plans a client's turn when generators are kept."""

import numpy as np
from torch import Tensor

from continual.methods.base import Setup
from continual.methods.fedcil.kept_sampler import GeneratorInputs
from continual.methods.fedcil.plan import Planner, Teacher
from continual.methods.fedcil.table_mixture import unpack_mixture
from continual.state import Arrays


class KeptPlanner(Planner):
    """This planner is for a generator that makes only the current task's classes.

    A teacher's weights are not a network's here, but the server's `samples` with their `labels`.

    Args:
        setup: the run's constants, as the GAN sees them.
        inputs: the form of the generator's input.
        start: the arrays of the `Mixture` that the generator corrects, or none without a mixture.
        shape: the number of steps, and the batch size.
        align: whether each fake copies one real sample.
        *keys: what the random draws follow from, besides the seed.
    """

    generator_replays = False

    def __init__(
        self,
        setup: Setup,
        inputs: GeneratorInputs,
        start: Arrays,
        shape: tuple[int, int],
        align: bool,
        *keys: str | int,
    ) -> None:
        # The planner's `reuse` has no effect, since the server decides how many samples it sends.
        super().__init__(setup, inputs.noise, shape, 1, align, *keys)
        self._inputs = inputs
        self._start = unpack_mixture(start) if start else None
        self._first_position: int | None = None  # of the server's samples in the bank

    def _fake_inputs(self, labels: np.ndarray, originals: np.ndarray) -> dict[str, Tensor]:
        """Return the generator's noise and, with a mixture, the samples that it corrects."""
        start = self._start
        if start is None:
            return super()._fake_inputs(labels, originals)
        flat_labels, source = labels.ravel(), self._noise_source
        noise = self._noise.draw(self._to_device(flat_labels), source)
        if self._align:
            x = self._bank[0].flatten(1).cpu().numpy()[originals.ravel()]
            components, codes = start.encode(x, flat_labels)
            noise[:, self._noise.classes :] = self._to_device(codes)
        else:
            components = start.choose(flat_labels, self._rng)
        off_axis_source = None if self._align else source
        noise, starts = self._inputs.with_starts(start, noise, components, off_axis_source)
        return {
            "noise": noise.unflatten(0, self._shape),
            "starts": starts.view(*self._shape, 2, *self._setup.spec.shape),
        }

    def _add_samples(self, teacher: Teacher, labels: np.ndarray) -> np.ndarray:
        """Add the server's samples to the bank once, and return a position for each label."""
        if self._first_position is None:
            self._first_position = self._add_to_bank(self._to_device(teacher.weights["samples"]))
        index = np.zeros_like(labels)
        for label, wanted in zip(*np.unique(labels, return_counts=True), strict=True):
            rows = np.flatnonzero(teacher.weights["labels"] == label)
            index[labels == label] = rows[self._shuffled_passes(len(rows), wanted)]
        return index + self._first_position
