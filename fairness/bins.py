"""Sensitivity, precision and AUROC for two labels, from counts of samples in score bins.

Bins are numbered in the order of the scores. A bin's number is positive where the model answered
the second label, and negative where it answered the first.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fairness.metrics import Metric

_AFFIRMATIVE = ("1", "+1", "yes", "y", "true", "positive", "pos")

# For each of the two labels, its samples in each bin.
Bins = Sequence[Mapping[int, int]]


class Detection(NamedTuple):
    """How well a model finds the positive label. A figure that is undefined is None."""

    sensitivity: float | None
    precision: float | None
    auroc: float | None


DETECTION_METRICS = {
    "sensitivity": Metric("Sensitivity"),
    "precision": Metric("Precision"),
    "auroc": Metric("AUROC", scale=1, decimals=3, unit=""),
}


def detection(clients: Iterable[Bins], positive: int) -> Detection:
    """The figures of these clients' samples together. `positive` is 0 or 1.

    For AUROC, two samples in one bin count as tied.
    """
    pooled: tuple[Counter[int], ...] = (Counter(), Counter())
    for bins in clients:
        for counter, own in zip(pooled, bins, strict=True):
            counter.update(own)
    numbers = sorted(pooled[0] | pooled[1], reverse=not positive)
    positives, negatives = (
        np.array([pooled[label][number] for number in numbers], dtype=np.float64)
        for label in (positive, 1 - positive)
    )
    flagged = (np.array(numbers) > 0) == bool(positive)
    found, false_alarms = positives[flagged].sum(), negatives[flagged].sum()
    ordered_pairs = float(positives @ (np.cumsum(negatives) - negatives / 2))
    return Detection(
        sensitivity=_ratio(found, positives.sum()),
        precision=_ratio(found, found + false_alarms),
        auroc=_ratio(ordered_pairs, positives.sum() * negatives.sum()),
    )


def usual_positive(labels: Sequence[str], clients: Iterable[Bins]) -> str:
    """The label that says yes, such as `1` or `true`, or else the one with fewer test samples."""
    samples = np.sum([[sum(own.values()) for own in bins] for bins in clients], axis=0).tolist()
    says_no = [label.casefold() not in _AFFIRMATIVE for label in labels]
    return min(zip(says_no, samples, labels, strict=True))[-1]


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
