"""This module holds a site's summary: its sums over the first few features, which are cheap to fit.

Sites are compared by their summaries alone, so comparing them takes no more time as rows come.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from continual.methods.ridge.tuning import Fit, best_fit

SUMMARY_FEATURES = 256
# Sums are sent in float32, so a direction with less than this share of the largest is rounding.
ROUNDING = 1e-7
MOSTLY_EXPLAINED, LITTLE_CHANCE = 0.6, 0.25  # shares of the labels' variation
SMALLEST_VARIANCE = 1e-3  # keeps a ratio near 1 where the labels do not vary at all


class Spread(NamedTuple):
    """A spread is a site's sums about its own means, in which its shares of labels play no part.

    Attributes:
        features: ΦᵀΦ, for centred Φ.
        cross: ΦᵀY, likewise.
        labels: YᵀY, likewise.
    """

    features: np.ndarray
    cross: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Summary:
    """A summary holds the `products`, `totals` and `counts` that `sums.zero_sums` describes."""

    products: np.ndarray
    totals: np.ndarray
    counts: np.ndarray

    @classmethod
    def pooled(cls, summaries: Iterable[Self]) -> Self:
        """Return the summary of all these sites' samples together."""
        total, *rest = summaries
        for summary in rest:
            total = total.plus(summary)
        return total

    @property
    def samples(self) -> int:
        return int(self.counts.sum())

    def plus(self, other: Self, times: int = 1) -> Self:
        """Return these sums plus so many `times` the other's. -1 takes them out."""
        return type(self)(
            self.products + times * other.products,
            self.totals + times * other.totals,
            self.counts + times * other.counts,
        )

    def first(self, size: int) -> Self:
        """Return the summary of no more than the first `size` features."""
        return type(self)(self.products[: size * (size + 1) // 2], self.totals[:size], self.counts)

    def gram(self) -> np.ndarray:
        """Return the whole of ΦᵀΦ."""
        upper, _ = lapack.dtpttr(len(self.totals), self.products)
        whole: np.ndarray = upper + np.triu(upper, 1).T
        return whole

    def fit(self, penalty: float | None = None) -> Fit:
        """Return the ridge regression of these sums. By default they choose its penalty."""
        return best_fit(self.products, self.totals, self.samples, [len(self.totals)], penalty)

    def spread(self) -> Spread:
        # Each sample has one label, so the totals of all classes add up to the features' sums.
        means, shares = self.totals.sum(1) / self.samples, self.counts / self.samples
        return Spread(
            self.gram() - self.samples * np.outer(means, means),
            self.totals - np.outer(means, self.counts),
            np.diag(self.counts) - np.outer(shares, self.counts),
        )

    def repetition(self) -> float:
        """Estimate how many times each sample is in these sums.

        The weakest directions of the features explain labels mostly by chance. Among distinct
        samples, each of them then explains as much as one sample leaves unexplained. If every
        sample is counted c times, it explains c times as much. This returns that ratio.
        """
        spread = self.spread()
        strengths, directions = np.linalg.eigh(spread.features)
        is_real = strengths > ROUNDING * self.gram().trace()
        freedom = self.samples - 1 - is_real.sum()
        if is_real.sum() < 4 or freedom < is_real.sum():  # too few samples to tell
            return 1.0
        explained = np.square(directions[:, is_real].T @ spread.cross).sum(1) / strengths[is_real]
        unexplained = max(spread.labels.trace() - explained.sum(), 0) / freedom
        # Chance explains as much in every direction, but a real pattern favours some.
        by_chance = min(quarter.mean() for quarter in np.array_split(explained, 4))
        # Labels that follow a sharp rule leave a trace of it in every direction, and little noise.
        # A few rows that are repeated fit well too, but then chance does much of the explaining.
        variation = spread.labels.trace()
        fits_well = explained.sum() > MOSTLY_EXPLAINED * variation
        if fits_well and by_chance * len(explained) < LITTLE_CHANCE * variation:
            return 1.0
        return float((by_chance + SMALLEST_VARIANCE) / (unexplained + SMALLEST_VARIANCE))
