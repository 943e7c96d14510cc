"""This module solves the shared model from noisy sums.

A ridge regression on one-hot labels depends only on the classes' counts, means and covariance. Here
those are first cleared of noise, and the penalty follows from the noise that is left. The shared
model is the linear discriminant of the same quantities, in which no class can mask another.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from continual.methods.widening import NEVER_LEARNT
from continual.privacy.gaussians import Gaussians, fit_gaussians
from continual.privacy.moments import ClassSums
from continual.state import TypedState

PENALTY = 0.8  # of the doubt in a variance
MOST_LEVERAGE = 0.5


@dataclass(frozen=True)
class Solution(TypedState):
    """A solution has a row for each coordinate and one for a constant, and a column for each class.

    Attributes:
        weights: the shared model, whose scores are log odds.
        fitted: the ridge regression on one-hot labels, which personal heads build on.
        penalty: what was added to each variance, over the mean variance.
        leverage: about how much of its own label a training row's `fitted` scores hold.
    """

    weights: np.ndarray
    fitted: np.ndarray
    penalty: float = 0.0
    leverage: float = 0.0

    @classmethod
    def empty(cls, coordinates: int, classes: int) -> Self:
        """Return the solution of no sums."""
        nothing = np.zeros((coordinates + 1, 0), np.float32)
        return cls(nothing, nothing).widened(classes)

    def widened(self, classes: int) -> Self:
        """Return the solution with room for so many classes. A new one is never the answer."""
        before = self.weights.shape[1]
        padding = ((0, 0), (0, classes - before))
        weights = np.pad(self.weights, padding)
        weights[-1, before:] = NEVER_LEARNT
        return replace(self, weights=weights, fitted=np.pad(self.fitted, padding))


def solve(sums: ClassSums, worth: np.ndarray, coordinates: int) -> Solution:
    """Return the solution of some sums.

    Args:
        sums: the noisy sums of all the clients that count.
        worth: for each of the model's classes, the factor by which its odds are raised.
        coordinates: the number of coordinates, used or not.
    """
    gaussians, shares = fit_gaussians(sums), sums.rows / sums.rows.sum()
    penalty = PENALTY * gaussians.doubt
    variances = gaussians.variances + penalty
    middle = shares @ gaussians.means
    offsets = gaussians.along_axes(gaussians.means - middle)
    slopes = offsets / variances
    overlaps = slopes @ offsets.T
    log_odds = np.log(shares * worth[sums.labels]) - overlaps.diagonal() / 2
    # Woodbury's identity adds the covariance between classes to that within them.
    regression = np.linalg.solve(np.diag(1 / shares) + overlaps, slopes)

    solution = Solution.empty(coordinates, len(worth))
    cells = np.ix_(np.r_[sums.used, coordinates], sums.labels)
    solution.weights[cells] = _linear(gaussians, slopes, log_odds, middle)
    solution.fitted[cells] = _linear(gaussians, regression, shares, middle)
    determined = (gaussians.variances / variances).sum()
    return replace(
        solution,
        penalty=float(penalty * len(variances) / gaussians.variances.sum()) if penalty else 0.0,
        leverage=float(min(determined / sums.rows.sum(), MOST_LEVERAGE)),
    )


def _linear(
    gaussians: Gaussians, slopes: np.ndarray, at_middle: np.ndarray, middle: np.ndarray
) -> np.ndarray:
    """Return weights and a last row of constants, given each class's slopes along the axes."""
    weights = gaussians.from_axes(slopes).T
    return np.vstack([weights, at_middle - middle @ weights])
