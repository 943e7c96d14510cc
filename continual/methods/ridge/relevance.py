"""This module fits a ridge regression in which each block of features has its own penalty.

A penalty is a prior on the weights, so the sums themselves say how large it should be. The updates
are MacKay's (1992), and they leave a column that does not matter with almost no weight.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from continual.methods.ridge.tuning import STEP, WORTHWHILE, Fit

FIRST_UPDATES, LATER_UPDATES, WAVE_UPDATES = 4, 2, 3
# How firmly a block's penalty is held to the common one, and a wave's to its block's. The unit is
# one weight that the data has fully determined.
BLOCK_PRIOR, WAVE_PRIOR = 1.0, 0.15
CHANCE_GAIN = 4  # over the number of samples: the share by which chance may lower the error
MOST_PER_SAMPLE = 2  # waves
SMALLEST_NOISE = 0.01  # an exact fit would otherwise drive every penalty to 0
# Sums are sent in float32, and under this share of a feature's own product their rounding shows.
ROUNDING = 1e-5
# With more features, the solutions that only steer the penalties are rough, in half the time.
LARGE, ROUGH_ROUNDING = 1024, 3e-4


class _Solution(NamedTuple):
    """A solution is a fit, with what it says of each feature's weight.

    Attributes:
        fit: the fit.
        determined: how far the data, and not the prior, has set the weight, from 0 to 1.
        energy: its square, summed over the classes, in units of the noise.
    """

    fit: Fit
    determined: np.ndarray
    energy: np.ndarray


def fit_by_relevance(
    products: np.ndarray,
    totals: np.ndarray,
    samples: int,
    sizes: Sequence[int],
    blocks: np.ndarray,
    first_penalty: float,
) -> Fit:
    """Return the fit with the least expected error, which a larger one must lower clearly.

    Args:
        products: the packed upper triangle of ΦᵀΦ.
        totals: ΦᵀY.
        samples: the number of samples in the sums.
        sizes: the numbers of first features to try, in rising order. The first has no waves.
        blocks: each feature's block, of which the constant's is 0.
        first_penalty: where every penalty starts.
    """
    by_block, best = np.full(blocks.max() + 1, first_penalty), None
    for size in sizes:
        if best and best[0].size - sizes[0] > MOST_PER_SAMPLE * samples:
            break
        sums = _UsedSums(products, totals, samples, size)
        own = blocks[sums.used]
        for _ in range(LATER_UPDATES if best else FIRST_UPDATES):
            solution = sums.solve(by_block[own], is_final=False)
            by_block = block_penalties(own, solution.determined, solution.energy, len(by_block))
        if best and solution.fit.error > (WORTHWHILE - CHANCE_GAIN / samples) * best[1].fit.error:
            break
        best = sums, solution, by_block
    assert best is not None
    sums, solution, by_block = best
    own, is_wave = blocks[sums.used], sums.used >= sizes[0]
    # Only a few waves lie along what matters in the data, so each gets a penalty of its own.
    for updates_left in reversed(range(WAVE_UPDATES if is_wave.any() else 1)):
        penalties = block_penalties(own, solution.determined, solution.energy, len(by_block))[own]
        single = (solution.determined + WAVE_PRIOR) / (solution.energy + WAVE_PRIOR / penalties)
        solution = sums.solve(np.where(is_wave, single, penalties), is_final=not updates_left)
    return sums.with_unused_features(solution.fit)


def block_penalties(
    blocks: np.ndarray, determined: np.ndarray, energy: np.ndarray, count: int
) -> np.ndarray:
    """Return the next penalty of each of `count` blocks, given what `_Solution` has."""
    determined, energy = (np.bincount(blocks, each, count) for each in (determined, energy))
    # The constant is left out of the common penalty, as its scale is not that of the others.
    tiny = np.finfo(np.float32).tiny
    common = (determined[1:].sum() + tiny) / (energy[1:].sum() + tiny)
    penalties: np.ndarray = (determined + BLOCK_PRIOR) / (energy + BLOCK_PRIOR / common)
    return penalties


class _UsedSums:
    """These are the sums of the first `size` features, without any that no sample has used."""

    def __init__(self, products: np.ndarray, totals: np.ndarray, samples: int, size: int) -> None:
        upper, _ = lapack.dtpttr(size, products[: size * (size + 1) // 2])
        self.size, self.used = size, np.flatnonzero(upper.diagonal() > 0)
        if not self.used.size:  # a client's invention
            self.used = np.zeros(1, int)
        self._upper = upper if len(self.used) == size else upper.T[np.ix_(self.used, self.used)].T
        self._totals, self._samples = totals[self.used], samples

    @cached_property
    def _rough_upper(self) -> np.ndarray:
        return self._upper.astype(np.float32, order="F")

    def solve(self, penalties: np.ndarray, is_final: bool) -> _Solution:
        """Solve at these penalties, or at larger ones if the sums are indefinite."""
        is_rough, samples = len(self.used) > LARGE and not is_final, self._samples
        upper, least = (self._rough_upper, ROUGH_ROUNDING) if is_rough else (self._upper, ROUNDING)
        potrf, trtri = lapack.get_lapack_funcs(("potrf", "trtri"), [upper])
        penalties = np.maximum(penalties, least * self._upper.diagonal())
        while True:
            matrix = upper.copy(order="F")
            matrix[np.diag_indices(len(matrix))] += penalties
            factor, failed = potrf(matrix, overwrite_a=True)
            if not failed:
                break
            penalties = STEP * penalties
        root, _ = trtri(factor, overwrite_c=True)
        half = root.T @ self._totals.astype(root.dtype)
        weights, half = (root @ half).astype(np.float64), half.astype(np.float64)
        squares = np.square(weights).sum(1)
        determined = (1 - penalties * np.einsum("ij,ij->i", root, root)).clip(0, 1)
        freedom = max(samples - determined.sum(), 1)
        residual = samples - np.square(half).sum() - penalties @ squares
        noise = max(residual / freedom, SMALLEST_NOISE)
        error, leverage = noise * samples / freedom, 1 - freedom / samples
        fit = Fit(weights, float(np.median(penalties)), float(error), float(leverage), root)
        return _Solution(fit, determined, squares / noise)

    def with_unused_features(self, fit: Fit) -> Fit:
        """Return a fit with a row for each of the first `size` features."""
        if len(self.used) == self.size:
            return fit
        weights, root = (np.zeros((self.size, each.shape[1])) for each in (fit.weights, fit.root))
        weights[self.used], root[self.used] = fit.weights, fit.root
        return fit._replace(weights=weights, root=root)
