"""Compares groups of runs. One run is one observation: its rounds are not independent."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from fairness.arrays import Floats

Seed = TypeVar("Seed", bound=Hashable)

# The levels that Noor (2024) marks in its tables.
STAR_LEVELS = ((0.001, "***"), (0.005, "**"), (0.05, "*"))
# Scores lie between -1 and 1, so a deviation below this is rounding error.
NO_SPREAD = 1e-12
MANY_SEEDS = 8


@dataclass(frozen=True)
class Difference:
    """A mean difference over `pairs` seeds, with its interval and p-value; NaN where undefined."""

    pairs: int
    mean: float
    low: float
    high: float
    p: float

    @property
    def has_spread(self) -> bool:
        """False if every seed gave the same difference, which leaves no noise to test against."""
        return self.high - self.low > NO_SPREAD


def mean_and_sd(values: ArrayLike) -> tuple[float, float]:
    """The mean and sample standard deviation (n - 1), skipping NaN; NaN with too few values."""
    kept = _defined(values)
    mean = float(kept.mean()) if len(kept) else np.nan
    return mean, float(kept.std(ddof=1)) if len(kept) > 1 else np.nan


def t_test(treated: ArrayLike, baseline: ArrayLike) -> float:
    """The two-sided p-value of Student's unpaired t-test, as `scipy.stats.ttest_ind` gives it.

    NaN values are skipped. With no variance, p is 0 if the means differ and NaN if they do not.
    It is NaN if a side is empty or there are fewer than three values in all.
    """
    first, second = _defined(treated), _defined(baseline)
    freedom = len(first) + len(second) - 2
    if not len(first) or not len(second) or freedom < 1:
        return np.nan
    pooled = (len(first) * first.var() + len(second) * second.var()) / freedom
    error = np.sqrt(pooled * (1 / len(first) + 1 / len(second)))
    return _two_sided(float(first.mean() - second.mean()), float(error), freedom)


def paired_difference(
    treated: Mapping[Seed, float], baseline: Mapping[Seed, float], confidence: float = 0.95
) -> Difference:
    """Treated minus baseline over the seeds that both have, as `scipy.stats.ttest_rel` gives it.

    The interval is mean +- t * SD / sqrt(n). With one pair only the mean is defined. With no
    variance the interval is a point, and p is 0, or NaN if the difference is 0 too.
    """
    gaps = _defined([value - baseline[seed] for seed, value in treated.items() if seed in baseline])
    mean, deviation = mean_and_sd(gaps)
    if len(gaps) < 2:
        return Difference(len(gaps), mean, np.nan, np.nan, np.nan)
    error, freedom = deviation / np.sqrt(len(gaps)), len(gaps) - 1
    margin = float(stdtrit(freedom, (1 + confidence) / 2) * error)
    return Difference(
        len(gaps), mean, mean - margin, mean + margin, _two_sided(mean, error, freedom)
    )


def resampled_mean(values: ArrayLike, overlap: float, variance: float) -> Difference:
    """The mean of a figure over seeds that split the same data again, with a 95% interval.

    Such seeds are not independent. From `MANY_SEEDS` on, the variance of the mean is
    SD² × (1 / seeds + `overlap`), where `overlap` is test samples for each training sample (Nadeau
    and Bengio's correction). Fewer seeds say too little about the SD, and so do seeds that all
    agree. It is then `variance`, that of one test set, plus SD² / seeds, with Satterthwaite's
    degrees of freedom.
    """
    seeds = len(_defined(values))
    mean, deviation = mean_and_sd(values)
    freedom = np.inf
    if seeds >= MANY_SEEDS and deviation > NO_SPREAD:
        variance, freedom = deviation**2 * (1 / seeds + overlap), seeds - 1
    elif deviation > NO_SPREAD:
        between = deviation**2 / seeds
        variance += between
        freedom = (seeds - 1) * (variance / between) ** 2
    error = float(np.sqrt(variance))
    margin = float(stdtrit(freedom, 0.975) * error)
    return Difference(seeds, mean, mean - margin, mean + margin, _two_sided(mean, error, freedom))


def holm(p_values: ArrayLike) -> Floats:
    """Holm's step-down correction: the k-th smallest of m is multiplied by m - k + 1.

    The results are made non-decreasing and capped at 1. NaN stays NaN and does not count in m.
    """
    values = np.asarray(p_values, dtype=np.float64)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    corrected = np.full(values.shape, np.nan)
    scaled = values[order] * np.arange(len(order), 0, -1)
    corrected[order] = np.minimum(np.maximum.accumulate(scaled), 1.0)
    return corrected


def stars(p: float) -> str:
    """`***` for p < 0.001, `**` for p < 0.005, `*` for p < 0.05, and otherwise nothing."""
    return next((mark for level, mark in STAR_LEVELS if p < level), "")


def _defined(values: ArrayLike) -> Floats:
    array = np.asarray(values, dtype=np.float64)
    return array[~np.isnan(array)]


def _two_sided(difference: float, error: float, freedom: float) -> float:
    if error < NO_SPREAD:
        return 0.0 if abs(difference) > NO_SPREAD else np.nan
    return float(2 * stdtr(freedom, -abs(difference) / error))
