"""This module estimates accuracies from counts that hold privacy noise.

A noisy `total` holds noise of the deviation `total_noise`. Its `correct` holds half of that same
noise, and further noise of the deviation `score_noise`. Either count may be negative.
"""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairness.arrays import Floats

SCORE_NOISE, TOTAL_NOISE, FRESH = "score_noise", "total_noise", "fresh"
DEVIATIONS = (SCORE_NOISE, TOTAL_NOISE)
NOISE_COLUMNS = (*DEVIATIONS, FRESH)
TAIL = 0.025  # on each side of an interval
Z_95 = NormalDist().inv_cdf(1 - TAIL)


class Estimate(NamedTuple):
    """An estimate of some accuracies says how far the noise may have moved each.

    Attributes:
        value: the accuracy. It may lie outside 0 to 1, so that a mean of many is not biased.
        deviation: the noise's standard deviation on it.
        bias: the most by which it may lean towards ½, because its total is lost in the noise.
    """

    value: Floats
    deviation: Floats
    bias: Floats

    @property
    def accuracy(self) -> Floats:
        """This is the value, within 0 to 1."""
        return np.clip(self.value, 0, 1)

    def interval(self, z: Any = Z_95) -> tuple[Floats, Floats]:
        """Return the bounds at `z` deviations, within 0 to 1."""
        margin = z * self.deviation + self.bias
        return np.clip(self.value - margin, 0, 1), np.clip(self.value + margin, 0, 1)


def is_noisy(table: Any) -> bool:
    """Return whether a table of counts has the columns that describe their noise."""
    return TOTAL_NOISE in table


def estimate(counts: Any) -> Estimate:
    """Estimate the accuracy of each row of a table with `correct`, `total` and their deviations.

    Dividing by a noisy total t would overshoot on average, and without bound near 0. So the lead,
    `correct` − t / 2, is multiplied by t / (t² + the variance of t) instead.
    """
    correct, total, score_noise, total_noise = (
        np.asarray(counts[column], np.float64) for column in ("correct", "total", *DEVIATIONS)
    )
    rows = np.maximum(total, 0)
    square = np.maximum(rows**2 + total_noise**2, 1.0)
    above_half = (correct - total / 2) * rows / square
    variance = (score_noise**2 + np.minimum(above_half**2, 0.25) * total_noise**2) / square
    return Estimate(0.5 + above_half, np.sqrt(variance), 0.5 * (total_noise**2 / square) ** 2)


def sum_counts(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Sum `correct` and `total` for each value of `by`, with the deviations of any noise."""
    if not is_noisy(rows):
        return rows.groupby(by)[["correct", "total"]].sum()
    variances = rows.assign(**{column: rows[column] ** 2 for column in DEVIATIONS})
    sums = variances.groupby(by)[["correct", "total", *DEVIATIONS]].sum()
    return sums.assign(**{column: np.sqrt(sums[column]) for column in DEVIATIONS})


def mean_estimates(estimates: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Average independent estimates, which have the fields of `Estimate` as their columns."""
    grouped = estimates.assign(variance=estimates["deviation"] ** 2).groupby(by)
    means = grouped[["value", "bias"]].mean()
    return means.assign(deviation=np.sqrt(grouped["variance"].sum()) / grouped.size())
