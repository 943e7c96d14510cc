"""This module computes sensitivity, precision and AUROC for two labels, from counts in score bins.

Bins are numbered in the order of the scores. A bin's number is positive where the model answered
the second label, and negative where it answered the first.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fairness.metrics import Metric

_AFFIRMATIVE = ("1", "+1", "yes", "y", "true", "positive", "pos")
# With ten noisy bins, fewer samples than this would put a deviation of over 0.1 on AUROC.
LEAST_SAMPLES_PER_NOISE = 10

# One client's bins hold, for each of the two labels, the number of its samples in each bin.
Bins = Sequence[Mapping[int, int]]


class Detection(NamedTuple):
    """A detection says how well a model finds the positive label. An undefined figure is None."""

    sensitivity: float | None
    precision: float | None
    auroc: float | None


DETECTION_METRICS = {
    "sensitivity": Metric("Sensitivity"),
    "precision": Metric("Precision"),
    "auroc": Metric("AUROC", scale=1, decimals=3, unit=""),
}


def detection(clients: Iterable[Bins], positive: int, noise: float = 0.0) -> Detection:
    """Compute the figures of some clients' samples together.

    For AUROC, two samples in one bin count as tied.

    Args:
        clients: each client's bins.
        positive: which of the two labels is the positive one, 0 or 1.
        noise: the deviation of the privacy noise on each bin of all the clients together. If a
            label's samples are lost in it, all figures are undefined.
    """
    pooled: tuple[Counter[int], ...] = (Counter(), Counter())
    for bins in clients:
        for counter, counts in zip(pooled, bins, strict=True):
            counter.update(counts)
    # The bins run from the surest negative answer to the surest positive one.
    numbers = sorted({*pooled[0], *pooled[1]}, reverse=positive == 0)
    positives = np.array([pooled[positive][number] for number in numbers], dtype=np.float64)
    negatives = np.array([pooled[1 - positive][number] for number in numbers], dtype=np.float64)
    if min(positives.sum(), negatives.sum()) < LEAST_SAMPLES_PER_NOISE * noise:
        return Detection(None, None, None)
    answered_second = np.array(numbers) > 0
    answered_positive = answered_second if positive == 1 else ~answered_second
    true_positives = positives[answered_positive].sum()
    false_positives = negatives[answered_positive].sum()
    negatives_below = np.cumsum(negatives) - negatives / 2
    ordered_pairs = float(positives @ negatives_below)
    return Detection(
        sensitivity=_ratio(true_positives, positives.sum()),
        precision=_ratio(true_positives, true_positives + false_positives),
        auroc=_ratio(ordered_pairs, positives.sum() * negatives.sum()),
    )


def usual_positive(labels: Sequence[str], clients: Iterable[Bins]) -> str:
    """Return the label that says yes, such as `1` or `true`, or else the one with fewer samples."""
    samples = dict.fromkeys(labels, 0)
    for bins in clients:
        for label, counts in zip(labels, bins, strict=True):
            samples[label] += sum(counts.values())
    affirmative = [label for label in labels if label.casefold() in _AFFIRMATIVE]
    return min(affirmative or labels, key=lambda label: (samples[label], label))


def _ratio(part: float, whole: float) -> float | None:
    return float(np.clip(part / whole, 0, 1)) if whole > 0 else None
