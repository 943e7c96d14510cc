"""A client's correction to the shared weights: a small ridge regression on their errors there."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from continual.state import TypedState

WAVES = 128
PENALTIES = 4.0 ** np.arange(-4, 8)
NEGLIGIBLE = 1e-7  # of the largest eigenvalue


def chosen_features(plain: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The first `plain` features and a few others, which are scaled up to stand for them all."""
    waves = np.linspace(plain, size - 1, min(WAVES, size - plain)).astype(np.int64)
    scales = np.full(len(waves), np.sqrt((size - plain) / max(len(waves), 1)))
    return np.r_[:plain, waves], np.r_[np.ones(plain), scales].astype(np.float32)


@dataclass(frozen=True)
class OwnSums(TypedState):
    """Over all of a client's tasks, so nothing is forgotten and no sample is kept.

    Ψ is the chosen features, turned by `basis` so that ΨᵀΨ is the diagonal `spectrum`.
    """

    basis: np.ndarray
    spectrum: np.ndarray
    cross: np.ndarray  # ΨᵀΦ, which gives the errors of any later shared weights
    totals: np.ndarray  # ΨᵀY

    @classmethod
    def empty(cls, chosen: int, size: int, classes: int) -> Self:
        shapes = ((chosen, 0), (0,), (0, size), (0, classes))
        return cls(*(np.zeros(shape, np.float32) for shape in shapes))

    def adding(self, chosen: np.ndarray, phi: np.ndarray, labels: np.ndarray) -> Self:
        """With more samples: their chosen features, all their features, and one-hot labels."""
        old, new = self.basis.astype(np.float64), chosen.astype(np.float64)
        spectrum, basis = np.linalg.eigh((old * self.spectrum) @ old.T + new.T @ new)
        kept = spectrum > NEGLIGIBLE * spectrum[-1]
        basis = basis[:, kept]
        turn, psi = ((basis.T @ each).astype(np.float32) for each in (old, new.T))
        arrays = (
            basis,
            spectrum[kept],
            turn @ self.cross + psi @ phi,
            turn @ self.totals + psi @ labels,
        )
        return type(self)(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    def correction(self, weights: np.ndarray, error: float, leverage: float) -> np.ndarray:
        """Weights for the chosen features, at the penalty with the least estimated error.

        `error` and `leverage` are the shared fit's. The estimate is Mallows' Cp.
        """
        # The shared fit has seen these samples, so it errs less on them than it will on new ones.
        missed = (self.totals - self.cross @ weights).astype(np.float64) / (1 - leverage)
        spectrum, shifted = self.spectrum, self.spectrum + PENALTIES[:, None]
        gained = (np.square(missed).sum(1) * (2 * shifted - spectrum) / np.square(shifted)).sum(1)
        best = (2 * error * (spectrum / shifted).sum(1) - gained).argmin()
        correction: np.ndarray = self.basis @ (missed / shifted[best][:, None])
        return correction
