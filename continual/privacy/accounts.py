"""An account holds the privacy budget of one version of one client's period.

A row is in only one of the period's three splits, so each split may spend the whole budget. All
that is computed from exact rows, and then sent, is drawn through `Account.release`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from continual.data.types import SplitName
from continual.privacy.noise import Noise, SeededNoise
from continual.runtime.seeding import numpy_generator
from continual.state import State

TOLERANCE = 1e-9  # for the rounding of shares that add up to 1

# It computes a release from exact rows, and passes all that depends on them through the noise.
Draw = Callable[[Noise], State]


class Overspent(Exception):
    """A release would take more than its share of the budget. That is a fault in faircfl."""


class Account(Protocol):
    """An account makes each of a period's releases once."""

    @property
    def labels(self) -> tuple[str, ...]:
        """These are all the labels that were public when the account was opened."""

    @property
    def rho(self) -> float:
        """This is the budget of each split."""

    def release(self, split: SplitName, purpose: str, share: float, draw: Draw) -> State:
        """Return a release. At a real site, it is drawn only the first time that it is asked for.

        Args:
            split: the only rows that `draw` reads.
            purpose: the release's name, which is unique within the split.
            share: the part of `rho` that it may spend. A split's shares add up to at most 1.
            draw: makes it.

        Raises:
            Overspent: if it spends more, or the split has less left.
        """


@dataclass(frozen=True)
class SeededAccount:
    """This account is a simulated client's. It stores nothing, as its noise follows from `keys`."""

    labels: tuple[str, ...]
    rho: float
    seed: int
    keys: tuple[str | int, ...]

    def release(self, split: SplitName, purpose: str, share: float, draw: Draw) -> State:
        rng = numpy_generator(self.seed, "privacy", *self.keys, split, purpose)
        return draw(MeteredNoise(SeededNoise(rng), share * self.rho))


class MeteredNoise:
    """This noise refuses to spend more than an allowance of ρ in all."""

    def __init__(self, noise: Noise, allowance: float) -> None:
        self._noise, self._left = noise, allowance * (1 + TOLERANCE)

    def add(self, values: np.ndarray, sensitivity: float, rho: float) -> np.ndarray:
        self._left -= rho
        if self._left < 0:
            raise Overspent("a release spends more than its share of the budget")
        return self._noise.add(values, sensitivity, rho)
