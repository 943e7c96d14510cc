"""This module makes the first step of a task's release: a noisy count for each label."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from continual.privacy import shares
from continual.privacy.clipping import unit_weights
from continual.privacy.noise import Noise, deviation_of
from continual.state import TypedState

FALSE_LABELS = 0.01  # that a task may expect to be taken to hold, if the schema has many


@dataclass(frozen=True)
class NoisyCounts(TypedState):
    """These are a task's noisy numbers of rows, or of persons where it has them.

    Attributes:
        counts: one for each of the schema's labels. It may be negative.
        deviation: that of the noise on each.
    """

    counts: np.ndarray
    deviation: float

    @property
    def held(self) -> tuple[int, ...]:
        """These are the labels whose counts stand clear of the noise, or else the largest one."""
        least = self.deviation * NormalDist().inv_cdf(1 - _false_chance(len(self.counts)))
        clear = np.flatnonzero(self.counts > max(least, 0.5))
        return tuple(clear.tolist()) or (int(self.counts.argmax()),)

    @property
    def held_samples(self) -> list[int]:
        """These are the numbers of rows of the held labels, each of which has at least one."""
        return [int(count) for count in whole_counts(self.counts[list(self.held)])]

    @property
    def samples(self) -> int:
        """This is the number of rows of all the held labels."""
        return sum(self.held_samples)


def noisy_counts(
    y: np.ndarray, persons: np.ndarray | None, classes: int, rho: float, noise: Noise
) -> NoisyCounts:
    """Count a task's rows of each label, spending `shares.COUNTS` of its budget.

    Args:
        y: each training row's label. One that is not in `range(classes)` is not counted.
        persons: a number for each row, equal for one person's, or None. A person counts as 1,
            which is divided evenly among that person's rows.
        classes: the number of the schema's labels.
        rho: the task's whole budget.
        noise: the source of the noise.
    """
    y = np.asarray(y, np.int64)
    is_listed = (y >= 0) & (y < classes)
    exact = np.bincount(y[is_listed], unit_weights(len(y), persons)[is_listed], classes)
    spent = shares.COUNTS * rho
    return NoisyCounts(noise.add(exact.astype(np.float64), 1.0, spent), deviation_of(1.0, spent))


def whole_counts(counts: np.ndarray) -> np.ndarray:
    """Return noisy counts as whole numbers of at least 1."""
    whole: np.ndarray = np.maximum(np.rint(counts), 1).astype(np.int64)
    return whole


def _false_chance(classes: int) -> float:
    """Return the chance with which a label that a task lacks may be taken as held.

    Among very few labels a task probably has them all, so missing one is the likelier mistake.
    """
    return min(max(FALSE_LABELS / classes, 2 / classes**3), 0.5)
