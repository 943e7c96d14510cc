"""This module compares sets of runs. A run is one observation: its rounds are not independent."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import scipy  # `scipy.stats` takes long to load, which this leaves to its first use
from numpy.typing import ArrayLike

from fairness.arrays import Floats

Seed = TypeVar("Seed", bound=Hashable)

# These are the levels that Noor (2024) marks in its tables.
STAR_LEVELS = ((0.001, "***"), (0.005, "**"), (0.05, "*"))
# Scores lie between -1 and 1, so a deviation below this is rounding error.
NO_SPREAD = 1e-12
# From this many seeds on, their SD is trusted by itself.
MANY_SEEDS = 8


@dataclass(frozen=True)
class Difference:
    """A difference is a mean over seeds, with its uncertainty. What is undefined is NaN.

    Attributes:
        pairs: the number of seeds.
        mean: the mean over them.
        low, high: the bounds of its interval.
        p: the two-sided p-value against a mean of 0.
    """

    pairs: int
    mean: float
    low: float
    high: float
    p: float

    @property
    def has_spread(self) -> bool:
        """This is false if every seed gave the same difference, which leaves no noise to test."""
        return self.high - self.low > NO_SPREAD


def mean_and_sd(values: ArrayLike) -> tuple[float, float]:
    """Return the mean and the sample SD (n - 1), skipping NaN. Each is NaN with too few values."""
    defined = _defined(values)
    mean = float(defined.mean()) if len(defined) > 0 else np.nan
    deviation = float(defined.std(ddof=1)) if len(defined) > 1 else np.nan
    return mean, deviation


def t_test(treated: ArrayLike, baseline: ArrayLike) -> float:
    """Return the two-sided p-value of Student's unpaired t-test.

    NaN values are skipped. The result is NaN if a side is empty, if there are fewer than three
    values in all, or if neither side varies, which leaves no noise to test against.
    """
    first, second = _defined(treated), _defined(baseline)
    if len(first) == 0 or len(second) == 0 or len(first) + len(second) < 3:
        return np.nan
    if _all_agree(first) and _all_agree(second):
        return np.nan
    # Unlike `ttest_ind`, this form does not warn when the values of one side all agree.
    test = scipy.stats.ttest_ind_from_stats(
        *mean_and_sd(first), len(first), *mean_and_sd(second), len(second)
    )
    return float(test.pvalue)


def paired_difference(
    treated: Mapping[Seed, float], baseline: Mapping[Seed, float], confidence: float = 0.95
) -> Difference:
    """Test treated minus baseline by the paired t-test, over the seeds that both have.

    With one pair only the mean is defined. With no variance the interval is a point, and p is NaN:
    coarse figures can agree by chance, so p = 0 would mislead.

    Args:
        treated: one variant's figure, by seed. A seed whose figure is NaN is dropped.
        baseline: the same for the variant that it is compared with.
        confidence: the level of the interval.
    """
    gaps = _defined([value - baseline[seed] for seed, value in treated.items() if seed in baseline])
    mean, _ = mean_and_sd(gaps)
    if len(gaps) < 2:
        return Difference(len(gaps), mean, np.nan, np.nan, np.nan)
    if _all_agree(gaps):
        return Difference(len(gaps), mean, mean, mean, np.nan)
    test = scipy.stats.ttest_1samp(gaps, 0.0)
    low, high = test.confidence_interval(confidence)
    return Difference(len(gaps), mean, float(low), float(high), float(test.pvalue))


def resampled_mean(values: ArrayLike, overlap: float, variance: float) -> Difference:
    """Estimate the mean of a figure over seeds that split the same data again, with a 95% interval.

    Such seeds are not independent. From `MANY_SEEDS` on, the variance of the mean is
    SD² × (1 / seeds + `overlap`), which is Nadeau and Bengio's correction. Fewer seeds say too
    little about the SD, and so do seeds that all agree. It is then `variance` plus SD² / seeds,
    with Satterthwaite's degrees of freedom. SciPy has no test for either, only the distribution.

    Args:
        values: the figure under each seed. NaN is skipped.
        overlap: the test samples for each training sample.
        variance: the figure's variance over the samples of one test set.
    """
    seeds = len(_defined(values))
    mean, deviation = mean_and_sd(values)
    if seeds == 0:
        return Difference(seeds, mean, np.nan, np.nan, np.nan)
    freedom = np.inf
    if seeds >= MANY_SEEDS and deviation > NO_SPREAD:
        variance = deviation**2 * (1 / seeds + overlap)
        freedom = seeds - 1
    elif deviation > NO_SPREAD:
        between_seeds = deviation**2 / seeds
        variance += between_seeds
        freedom = (seeds - 1) * (variance / between_seeds) ** 2
    error = float(np.sqrt(variance))
    if error < NO_SPREAD:
        return Difference(seeds, mean, mean, mean, np.nan)
    margin = float(scipy.stats.t.ppf(0.975, freedom) * error)
    p = float(2 * scipy.stats.t.sf(abs(mean) / error, freedom))
    return Difference(seeds, mean, mean - margin, mean + margin, p)


def holm(p_values: ArrayLike) -> Floats:
    """Apply Holm's step-down correction: the k-th smallest of m is multiplied by m - k + 1.

    The results are made non-decreasing and capped at 1. NaN stays NaN and does not count in m.
    """
    values = np.asarray(p_values, dtype=np.float64)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    corrected = np.full(values.shape, np.nan)
    scaled = values[order] * np.arange(len(order), 0, -1)
    corrected[order] = np.minimum(np.maximum.accumulate(scaled), 1.0)
    return corrected


def stars(p: float) -> str:
    """Return `***` for p < 0.001, `**` for p < 0.005, `*` for p < 0.05, and otherwise nothing."""
    return next((mark for level, mark in STAR_LEVELS if p < level), "")


def _defined(values: ArrayLike) -> Floats:
    array = np.asarray(values, dtype=np.float64)
    return array[~np.isnan(array)]


def _all_agree(values: Floats) -> bool:
    return bool(np.ptp(values) < NO_SPREAD)
