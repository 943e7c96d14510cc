"""This module fits a client's personal head from its own sums.

The head's scores are the shared model's, times a trust, plus those of a small ridge regression. The
client's own data sets both. At a trust of 0, it is a model that the client has trained alone.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular

from continual.methods.ridge.relevance import SMALLEST_NOISE, block_penalties
from continual.methods.ridge.sums import Sums, with_classes
from continual.state import TypedState

WAVES = 128  # that a correction uses, beside the plain features
UPDATES = 5  # of the trust and the penalties
FIRST_STIFFNESS = 4  # a correction's first penalty, over that of a whole model
MOST_TRUST = 2.0
LOOSEST = 1e-4  # of the first penalty
PENALTIES = 4.0 ** np.arange(-4, 8)  # that the head of an old run chooses among
NEGLIGIBLE = 1e-7  # of the largest eigenvalue


class Shared(NamedTuple):
    """This is the shared fit, as `tuning.Fit` describes it."""

    weights: np.ndarray
    error: float
    leverage: float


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
        samples: their number. Runs of format 2 did not count them, and keep an `added_head`.
    """

    basis: np.ndarray
    spectrum: np.ndarray
    cross: np.ndarray
    totals: np.ndarray
    samples: int | None = None

    @classmethod
    def empty(cls, chosen: int, size: int, classes: int) -> Self:
        """Return the sums of no samples, with `chosen` out of `size` features."""
        shapes = ((chosen, 0), (0,), (0, size), (0, classes))
        basis, spectrum, cross, totals = (np.zeros(shape, np.float32) for shape in shapes)
        return cls(basis, spectrum, cross, totals, samples=0)

    @classmethod
    def out_of(cls, sums: Sums, columns: np.ndarray, scales: np.ndarray) -> Self:
        """Return what a client would have kept, given the server's sums of the same samples.

        `columns` and `scales` are those of `chosen_features`.
        """
        cross = scales[:, None] * sums.gram_rows(columns)
        totals = scales[:, None] * sums.arrays["totals"][columns]
        samples = int(sums.arrays["counts"].sum())
        return cls._rotated(cross[:, columns] * scales, cross, totals, samples)

    @classmethod
    def _rotated(
        cls, gram: np.ndarray, cross: np.ndarray, totals: np.ndarray, samples: int | None
    ) -> Self:
        """Return the sums, given the chosen features' products with themselves, Φ and Y."""
        spectrum, basis = np.linalg.eigh(gram)
        kept = spectrum > NEGLIGIBLE * spectrum[-1]
        basis = basis[:, kept]
        arrays = (basis, spectrum[kept], basis.T @ cross, basis.T @ totals)
        basis, spectrum, cross, totals = (
            np.ascontiguousarray(array, np.float32) for array in arrays
        )
        return cls(basis, spectrum, cross, totals, samples)

    def for_classes(self, count: int) -> Self:
        """Return the sums with a column for each of `count` classes."""
        return replace(self, totals=with_classes(self.totals, count))

    def without(self, other: Self) -> Self:
        """Return the sums without the samples of `other`, which are among them."""
        ours, theirs = self.basis.astype(np.float64), other.basis.astype(np.float64)
        return self._rotated(
            (ours * self.spectrum) @ ours.T - (theirs * other.spectrum) @ theirs.T,
            ours @ self.cross - theirs @ other.cross,
            ours @ self.totals - theirs @ other.totals,
            None if self.samples is None else self.samples - (other.samples or 0),
        )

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
        samples = None if self.samples is None else self.samples + len(labels)
        basis, spectrum, cross, totals = (
            np.ascontiguousarray(array, np.float32) for array in arrays
        )
        return type(self)(basis, spectrum, cross, totals, samples)

    def head(
        self, shared: Shared, blocks: np.ndarray, first_penalty: float
    ) -> tuple[float, np.ndarray]:
        """Return the trust in the shared weights, and the weights for the chosen features.

        Args:
            shared: the shared fit.
            blocks: the block of each chosen feature. Each block gets a penalty of its own.
            first_penalty: a penalty that suits the features' scale.
        """
        if self.samples is None:
            return 1.0, self.added_head(shared)
        # These few rows have the same sums as the client's samples, in all that the head can see.
        lengths = np.sqrt(self.spectrum.astype(np.float64))[:, None]
        x, y = lengths * self.basis.T, self.totals / lengths
        # The shared fit has seen these samples, so it errs less on them than it will on new ones.
        scores = y - (y - self.cross @ shared.weights / lengths) / (1 - shared.leverage)
        unseen = min(self.samples - np.square(y).sum(), (self.samples - len(y)) * shared.error)
        count, noise = blocks.max() + 1, 1.0
        penalties = np.full(count, FIRST_STIFFNESS * first_penalty)
        for _ in range(UPDATES + 1):
            variances = 1 / penalties[blocks]
            factor = np.linalg.cholesky((x * variances) @ x.T + np.eye(len(x)))
            white_x, white_y, white_scores = (
                solve_triangular(factor, each, lower=True) for each in (x, y, scores)
            )
            prior = noise / y.shape[1]  # without data, the trust is 1
            agreement = np.vdot(white_scores, white_y) + prior
            trust = np.clip(agreement / (np.square(white_scores).sum() + prior), 0, MOST_TRUST)
            weights = variances[:, None] * (white_x.T @ (white_y - trust * white_scores))
            determined = variances * np.square(white_x).sum(0)
            residual = np.square(y - trust * scores - x @ weights).sum() + max(unseen, 0)
            noise = max(residual / max(self.samples - determined.sum(), 1), SMALLEST_NOISE)
            energy = np.square(weights).sum(1) / noise
            penalties = block_penalties(blocks, determined, energy, count)
            penalties = penalties.clip(min=LOOSEST * first_penalty)
        return float(trust), weights

    def added_head(self, shared: Shared) -> np.ndarray:
        """Return weights that only add to the shared ones, at the penalty of least Mallows' Cp."""
        weights, error, leverage = shared
        residuals = (self.totals - self.cross @ weights).astype(np.float64) / (1 - leverage)
        spectrum, shifted = self.spectrum, self.spectrum + PENALTIES[:, None]
        kept = (2 * shifted - spectrum) / np.square(shifted)
        gained = (np.square(residuals).sum(1) * kept).sum(1)
        freedom = (spectrum / shifted).sum(1)
        best = (2 * error * freedom - gained).argmin()
        correction: np.ndarray = self.basis @ (residuals / shifted[best][:, None])
        return correction
