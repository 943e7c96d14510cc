"""This module fits a Gaussian to each class from noisy sums, with one covariance for all.

The sizes of the noise are known, so they say how far each estimate is to be trusted.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from continual.privacy.moments import ClassSums

# Before the products are seen, this share of a row's typical square is expected within classes.
WITHIN, WITHIN_DEVIATION = 0.8, 0.25
SMOOTHING = 0.7  # of the noise's spectrum, in its width over the cube root of its size
FLOOR = 0.5  # of the noise's width, under which no variance can be told from 0
SMALLEST = 1e-3  # of the mean variance
LEAST_BETWEEN = 0.1  # the variance between classes, over that within them


@dataclass(frozen=True)
class Gaussians:
    """These are the classes' Gaussians, over the coordinates that their sums use.

    Attributes:
        means: each class's mean.
        axes: the covariance's eigenvectors as columns, over the first coordinates, which had
            products. Each later coordinate is an axis by itself.
        variances: the variance along each axis.
        doubt: by about how much the noise may have changed a variance.
    """

    means: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    doubt: float

    def along_axes(self, rows: np.ndarray) -> np.ndarray:
        """Return rows of coordinates as distances along the axes."""
        return _rotated(rows, self.axes)

    def from_axes(self, rows: np.ndarray) -> np.ndarray:
        """Return distances along the axes as rows of coordinates."""
        return _rotated(rows, self.axes.T)

    def spread(self) -> np.ndarray:
        """Return the deviation within a class, in each coordinate."""
        paired = len(self.axes)
        return np.sqrt(
            np.r_[np.square(self.axes) @ self.variances[:paired], self.variances[paired:]]
        )


def fit_gaussians(sums: ClassSums) -> Gaussians:
    """Return the Gaussians that these sums suggest, once their noise is allowed for."""
    total, paired, width = sums.counts.sum(), len(sums.products), len(sums.used)
    if not width:
        return Gaussians(sums.means, np.zeros((0, 0)), np.zeros(0), 0.0)
    means = sums.means[:, :paired]
    covariance = (sums.products - (means.T * sums.counts) @ means) / total
    noise = math.sqrt(sums.product_variance) / total
    observed, axes = np.linalg.eigh(covariance)

    # The noise on the means was subtracted with them, so it is added back.
    measured = observed.mean() + sums.counts @ sums.errors / total
    level = _mean_variance(measured, 2 * noise**2 / paired, sums.typical_square / width)
    doubt = min(noise * math.sqrt(paired), level)
    variances = _without_repulsion(observed, noise)
    variances = np.maximum(variances - variances.mean() + level, FLOOR * doubt + SMALLEST * level)
    variances = np.r_[variances, np.full(width - paired, level)]
    shrunk = _shrunk_means(_rotated(sums.means, axes), sums, variances)
    return Gaussians(_rotated(shrunk, axes.T), axes, variances, doubt)


def _rotated(rows: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    paired = len(rotation)
    return np.hstack([rows[:, :paired] @ rotation, rows[:, paired:]])


def _mean_variance(measured: float, error: float, typical: float) -> float:
    """Return the mean variance within classes.

    Args:
        measured: what the products say that it is.
        error: the variance of the noise on that.
        typical: what the rows' typical length says that it is about their centres.
    """
    trust = 1 / (1 + error / (WITHIN_DEVIATION * typical) ** 2)
    return max(trust * measured + (1 - trust) * WITHIN * typical, WITHIN_DEVIATION * typical)


def _without_repulsion(eigenvalues: np.ndarray, noise: float) -> np.ndarray:
    """Return the true variances to expect along the eigenvectors of a noisy symmetric matrix.

    Noise of deviation s on each entry pushes eigenvalues apart. Undoing that gives
    λᵢ - 2s² Σⱼ 1 / (λᵢ - λⱼ), in which near neighbours are smoothed. Mere noise becomes flat, and
    an eigenvalue far above it stays as it is.
    """
    gaps = eigenvalues[:, None] - eigenvalues
    blur = SMOOTHING * noise * len(eigenvalues) ** (1 / 6)
    pushes = (gaps / (np.square(gaps) + blur**2)).sum(1)
    return np.asarray(isotonic_regression(eigenvalues - 2 * noise**2 * pushes).x)


def _shrunk_means(means: np.ndarray, sums: ClassSums, variances: np.ndarray) -> np.ndarray:
    """Return means along the axes, each drawn to the common mean as far as it is uncertain.

    Classes are expected to differ most along the axes on which their rows vary most.
    """
    shares = 1 / sums.errors / (1 / sums.errors).sum()
    common = shares @ means
    offsets = means - common
    excess = np.square(offsets).sum(1) - means.shape[1] * sums.errors * (1 - shares)
    between = shares @ excess / max(1 - shares @ shares, SMALLEST)
    prior = max(between / variances.sum(), LEAST_BETWEEN) * variances
    return np.asarray(common + offsets * prior / (prior + sums.errors[:, None]))
