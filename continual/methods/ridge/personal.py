"""This module fits a client's personal head, a small ridge regression on the shared errors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from continual.state import TypedState

WAVES = 128  # that a correction uses, beside the plain features
PENALTIES = 4.0 ** np.arange(-4, 8)  # that it chooses among
NEGLIGIBLE = 1e-7  # of the largest eigenvalue


def chosen_features(plain: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns of Φ that a correction uses, and the scale of each.

    They are the first `plain` of `size` features, and a few of the others, which are scaled up to
    stand for them all.
    """
    waves = np.linspace(plain, size - 1, min(WAVES, size - plain)).astype(np.int64)
    scales = np.full(len(waves), np.sqrt((size - plain) / max(len(waves), 1)))
    return np.r_[:plain, waves], np.r_[np.ones(plain), scales].astype(np.float32)


@dataclass(frozen=True)
class OwnSums(TypedState):
    """These are a client's sums over all its tasks, so that it forgets nothing and keeps no sample.

    Ψ is the chosen features, rotated so that ΨᵀΨ is diagonal.

    Attributes:
        basis: the rotation from the chosen features to Ψ.
        spectrum: the diagonal of ΨᵀΨ.
        cross: ΨᵀΦ, which gives the errors of any later shared weights.
        totals: ΨᵀY.
    """

    basis: np.ndarray
    spectrum: np.ndarray
    cross: np.ndarray
    totals: np.ndarray

    @classmethod
    def empty(cls, chosen: int, size: int, classes: int) -> Self:
        """Return the sums of no samples, with `chosen` out of `size` features."""
        shapes = ((chosen, 0), (0,), (0, size), (0, classes))
        return cls(*(np.zeros(shape, np.float32) for shape in shapes))

    def adding(self, chosen: np.ndarray, phi: np.ndarray, labels: np.ndarray) -> Self:
        """Return the sums with more samples, given their chosen features, Φ and Y."""
        old, new = self.basis.astype(np.float64), chosen.astype(np.float64)
        spectrum, basis = np.linalg.eigh((old * self.spectrum) @ old.T + new.T @ new)
        kept = spectrum > NEGLIGIBLE * spectrum[-1]
        basis = basis[:, kept]
        rotation = (basis.T @ old).astype(np.float32)  # from the old basis to the new
        psi = (basis.T @ new.T).astype(np.float32)
        arrays = (
            basis,
            spectrum[kept],
            rotation @ self.cross + psi @ phi,
            rotation @ self.totals + psi @ labels,
        )
        return type(self)(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    def correction(self, weights: np.ndarray, error: float, leverage: float) -> np.ndarray:
        """Return weights for the chosen features, at the penalty with the least Mallows' Cp.

        Args:
            weights: the shared weights, whose errors are to be corrected.
            error: the shared fit's expected squared error.
            leverage: the shared fit's mean leverage.
        """
        # The shared fit has seen these samples, so it errs less on them than it will on new ones.
        residuals = (self.totals - self.cross @ weights).astype(np.float64) / (1 - leverage)
        spectrum, shifted = self.spectrum, self.spectrum + PENALTIES[:, None]
        gained = (np.square(residuals).sum(1) * (2 * shifted - spectrum) / np.square(shifted)).sum(
            1
        )
        freedom = (spectrum / shifted).sum(1)
        best = (2 * error * freedom - gained).argmin()
        correction: np.ndarray = self.basis @ (residuals / shifted[best][:, None])
        return correction
