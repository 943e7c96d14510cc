"""This module chooses a ridge regression's size and penalty by generalised cross-validation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

STEP = 4.0  # the factor from one penalty to the next
FIRST_PENALTY, LARGEST_PENALTY = 1 / 16, 1024.0
# Sums are sent in float32, and under this penalty for each sample their rounding would show.
ROUNDING = 1e-7
LARGEST_SEARCHED = 1280  # larger models keep the last penalty, since each try takes too long
WORTHWHILE = 0.998  # a larger model must lower the error to this share
MOST_PER_SAMPLE = 4  # features beyond the smallest model's, for each sample
PATIENCE = 2  # larger models that may fail in a row


class Fit(NamedTuple):
    """A fit is a solved ridge regression on the first so many features.

    Attributes:
        weights: a row for each of those features, and a column for each class.
        penalty: λ.
        error: the expected squared error on a new sample, summed over the classes.
        leverage: how much of its own label a training sample's scores hold, on average.
        root: a matrix R for which R Rᵀ is the inverse of ΦᵀΦ + λI.
    """

    weights: np.ndarray
    penalty: float
    error: float
    leverage: float
    root: np.ndarray


def best_fit(
    products: np.ndarray,
    totals: np.ndarray,
    samples: int,
    sizes: Sequence[int],
    penalty: float | None,
) -> Fit:
    """Return the fit with the least expected error, which a larger one must lower clearly.

    The search depends on the sums alone, so the order in which they came does not matter.

    Args:
        products: the packed upper triangle of ΦᵀΦ.
        totals: ΦᵀY.
        samples: the number of samples in the sums.
        sizes: the numbers of first features to try, in rising order.
        penalty: λ, or None to search for it.
    """
    best, failures, last_penalty = None, 0, penalty or FIRST_PENALTY
    for size in sizes:
        if size > sizes[0] + MOST_PER_SAMPLE * samples:
            break
        upper, _ = lapack.dtpttr(size, products[: size * (size + 1) // 2])
        found = _first_solvable_fit(upper, totals[:size], samples, last_penalty)
        if penalty is None and (size <= LARGEST_SEARCHED or best is None):
            found = _search_penalty(upper, totals[:size], samples, found)
        last_penalty = penalty or found.penalty
        if best is None or found.error < WORTHWHILE * best.error:
            best, failures = found, 0
        else:
            failures += 1
            if failures == PATIENCE:
                break
    assert best is not None
    return best


def _search_penalty(upper: np.ndarray, totals: np.ndarray, samples: int, start: Fit) -> Fit:
    """Return the best fit on raising the penalty of `start` step by step, or else lowering it."""
    best = start
    for factor in (STEP, 1 / STEP):
        while ROUNDING * samples <= (penalty := factor * best.penalty) <= LARGEST_PENALTY:
            found = fit(upper, totals, samples, penalty)
            if found is None or found.error >= best.error:
                break
            best = found
        if best is not start:
            break
    return best


def _first_solvable_fit(upper: np.ndarray, totals: np.ndarray, samples: int, penalty: float) -> Fit:
    """Return the fit at this penalty, or at the first larger one that can be solved.

    Rounding, or a client's invention, can leave the sums indefinite, and more penalty mends that.
    """
    while (found := fit(upper, totals, samples, penalty)) is None:
        penalty *= STEP
    return found


def fit(upper: np.ndarray, totals: np.ndarray, samples: int, penalty: float) -> Fit | None:
    """Return the fit at one penalty, or None if ΦᵀΦ + λI is not positive definite.

    `upper` is the upper triangle of ΦᵀΦ, and `totals` is ΦᵀY for one-hot labels.
    """
    matrix = upper.copy(order="F")
    matrix[np.diag_indices(len(matrix))] += penalty
    factor, failed = lapack.dpotrf(matrix, overwrite_a=True)
    if failed:
        return None
    root, _ = lapack.dtrtri(factor, overwrite_c=True)
    half = blas.dtrmm(1.0, root, totals, trans_a=True)
    weights = blas.dtrmm(1.0, root, half)
    residual = samples - np.square(half).sum() - penalty * np.square(weights).sum()
    freedom = len(root) - penalty * np.einsum("ij,ij->", root, root)
    leverage = min(max(freedom / samples, 0), 1 - 1e-6)
    error = residual / samples / (1 - leverage) ** 2 if residual > 0 else math.inf
    return Fit(weights, penalty, float(error), float(leverage), root)
