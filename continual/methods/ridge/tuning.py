"""Choosing a ridge regression's size and penalty from its sums, by generalised cross-validation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

STEP, FIRST_PENALTY, LARGEST_PENALTY = 4.0, 1 / 16, 1024.0
# Sums are sent in float32, and under this penalty for each sample their rounding would show.
ROUNDING = 1e-7
LARGEST_SEARCHED = 1280  # larger models keep the last penalty, since each try takes too long
WORTHWHILE = 0.998  # a larger model must lower the error to this share
MOST_PER_SAMPLE = 4  # further features
PATIENCE = 2  # larger models that may fail in a row


class Fit(NamedTuple):
    weights: np.ndarray  # for the first features
    penalty: float
    error: float  # the expected squared error on a new sample, summed over the classes
    leverage: float  # how much of its own label a training sample's scores hold, on average
    root: np.ndarray  # R, with R Rᵀ the inverse of ΦᵀΦ + λI


def best_fit(
    products: np.ndarray,
    totals: np.ndarray,
    samples: int,
    sizes: Sequence[int],
    penalty: float | None,
) -> Fit:
    """`products` is ΦᵀΦ's packed upper triangle. A given `penalty` is kept.

    The search depends on the sums alone, so the order in which they came does not matter.
    """
    best, failures, last = None, 0, penalty or FIRST_PENALTY
    for size in (size for size in sizes if size <= sizes[0] + MOST_PER_SAMPLE * samples):
        upper, _ = lapack.dtpttr(size, products[: size * (size + 1) // 2])
        found = _fit_from(upper, totals[:size], samples, last)
        if penalty is None and (size <= LARGEST_SEARCHED or best is None):
            found = _climb(upper, totals[:size], samples, found)
        last = penalty or found.penalty
        if best is None or found.error < WORTHWHILE * best.error:
            best, failures = found, 0
        elif (failures := failures + 1) == PATIENCE:
            break
    assert best is not None
    return best


def _climb(upper: np.ndarray, totals: np.ndarray, samples: int, start: Fit) -> Fit:
    best = start
    for factor in (STEP, 1 / STEP):
        while ROUNDING * samples <= (penalty := factor * best.penalty) <= LARGEST_PENALTY:
            if not (found := fit(upper, totals, samples, penalty)) or found.error >= best.error:
                break
            best = found
        if best is not start:
            break
    return best


def _fit_from(upper: np.ndarray, totals: np.ndarray, samples: int, penalty: float) -> Fit:
    """Rounding, or a client's invention, can leave the sums indefinite; more penalty mends that."""
    while (found := fit(upper, totals, samples, penalty)) is None:
        penalty *= STEP
    return found


def fit(upper: np.ndarray, totals: np.ndarray, samples: int, penalty: float) -> Fit | None:
    """`upper` is ΦᵀΦ's upper triangle, and the labels are one-hot. None if it is indefinite."""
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
