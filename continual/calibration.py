"""This module turns any method's scores into probabilities, by Platt's scaling.

A class's margin is its score minus the best other score. Clients count their validation samples
in bins of margins, so that no sample leaves them, and the server fits a logistic curve to all the
counts.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from continual.runtime.optimisers import LBFGS

# Bins are equally wide in the logarithm of the margin, so that they suit scores of any scale.
BINS_PER_DOUBLING = 8
DOUBLINGS = 16  # on each side of a margin of 1
LAST_BIN = 2 * DOUBLINGS * BINS_PER_DOUBLING + 1
LARGEST_MARGIN = 2.0**DOUBLINGS
# The standard deviation of the prior on a class's offset, in log odds.
OFFSET_DEVIATION = 2.0

# By class and then by bin of its margin: the samples of that class, and those of any other.
MarginCounts = dict[int, dict[int, tuple[int, int]]]


@dataclass(frozen=True)
class Calibration:
    """A calibration gives each class the odds exp(slope × margin + offset).

    The probabilities that these odds stand for are then scaled to sum to 1.

    Attributes:
        slope: the slope that all classes share. It is never negative.
        offsets: each class's offset. A class that is not listed has 0.
        samples: the number of samples that it was fitted to.
    """

    slope: float
    offsets: dict[int, float]
    samples: int

    def probabilities(self, scores: Tensor, classes: Sequence[int]) -> Tensor:
        """Return the probabilities for `scores`, which has a column for each of the `classes`."""
        offsets = scores.new_tensor([self.offsets.get(number, 0.0) for number in classes])
        log_odds = self.slope * margins(scores) + offsets
        log_probabilities = -torch.nn.functional.softplus(-log_odds)
        return log_probabilities.softmax(1)


def margins(scores: Tensor) -> Tensor:
    """Return each score minus the best other score of its row, within ±`LARGEST_MARGIN`."""
    if scores.shape[1] == 1:
        return torch.zeros_like(scores)
    scores = scores.clamp(-1e30, 1e30)  # a method may rule a class out with -inf
    best, second = scores.topk(2, dim=1).values.split(1, dim=1)
    best_other = torch.where(scores < best, best, second)
    return (scores - best_other).clamp(-LARGEST_MARGIN, LARGEST_MARGIN)


def count_margins(scores: np.ndarray, labels: np.ndarray, classes: Sequence[int]) -> MarginCounts:
    """Count one client's samples in the bins of each class's margin.

    Args:
        scores: a row for each sample, and a column for every output of the model.
        labels: each sample's true class.
        classes: the classes that the model chooses among.
    """
    class_margins = margins(torch.from_numpy(scores[:, list(classes)])).numpy()
    bins = _bins_of(np.nan_to_num(class_margins))
    counts = {}
    for column, number in enumerate(classes):
        used, bin_of_row, total = np.unique(
            bins[:, column], return_inverse=True, return_counts=True
        )
        positives = np.bincount(bin_of_row[labels == number], minlength=len(used))
        pairs = zip(positives.tolist(), (total - positives).tolist(), strict=True)
        counts[number] = dict(zip(used.tolist(), pairs, strict=True))
    return counts


def _bins_of(values: np.ndarray) -> np.ndarray:
    """Return the bin of each margin. It has the margin's sign, so a tie is in bin 0."""
    doublings = np.log2(np.abs(values).clip(min=1 / LARGEST_MARGIN)) + DOUBLINGS
    return np.sign(values).astype(np.int64) * (1 + (doublings * BINS_PER_DOUBLING).astype(np.int64))


def _middles_of(bins: np.ndarray) -> np.ndarray:
    """Return the margin in the middle of each bin."""
    return np.sign(bins) * 2 ** ((np.abs(bins) - 0.5) / BINS_PER_DOUBLING - DOUBLINGS)


def fit_calibration(
    clients: Iterable[Mapping[int, Mapping[int, tuple[int, int]]]], most_samples: float
) -> Calibration | None:
    """Return the calibration that fits all clients' counts, or None if they hold no sample.

    Args:
        clients: each client's `MarginCounts`.
        most_samples: how many different samples there can be. Clients may share samples, so
            counts that come to more are scaled down to this.
    """
    rows = []
    for counts in clients:
        for number, by_bin in counts.items():
            rows += [(number, bin_, *pair) for bin_, pair in by_bin.items()]
    numbers, bins, positives, negatives = np.array(rows, np.float64).reshape(-1, 4).T
    if not positives.sum():
        return None
    weight = min(1.0, max(most_samples, 1) / positives.sum())
    positives, negatives = weight * positives, weight * negatives
    classes, class_of_row = np.unique(numbers.astype(np.int64), return_inverse=True)
    middles = _middles_of(bins)
    # The search works best on margins of about 1.
    scale = float(np.median(np.abs(middles[middles != 0]))) if middles.any() else 1.0
    # Platt's targets stop short of 0 and 1, so a few flawless answers do not make it certain.
    targets = positives * (positives.sum() + 1) / (positives.sum() + 2)
    targets += negatives / (negatives.sum() + 2)

    columns = (middles / scale, class_of_row, positives + negatives, targets)
    slope, offsets = _fit_logistic(*map(torch.from_numpy, columns))
    offset_by_class = dict(zip(classes.tolist(), offsets, strict=True))
    return Calibration(slope / scale, offset_by_class, round(positives.sum()))


@torch.enable_grad()
def _fit_logistic(
    margin: Tensor, class_index: Tensor, samples: Tensor, targets: Tensor
) -> tuple[float, list[float]]:
    """Return the slope, and each class's offset, of a logistic regression on rows of counts.

    Args:
        margin: each row's margin.
        class_index: each row's class, numbered from 0 without gaps.
        samples: how many samples each row stands for.
        targets: the sum of those samples' target probabilities.
    """
    # The slope is a square, so that it is never negative.
    root = torch.ones((), dtype=torch.float64, requires_grad=True)
    offsets = torch.zeros(int(class_index.max()) + 1, dtype=torch.float64, requires_grad=True)
    search = LBFGS([root, offsets], max_iter=500, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        search.zero_grad()
        log_odds = root**2 * margin + offsets[class_index]
        cross_entropy = samples @ torch.logaddexp(log_odds, torch.zeros(())) - targets @ log_odds
        total = cross_entropy + offsets @ offsets / (2 * OFFSET_DEVIATION**2)
        total.backward()
        return total

    search.step(loss)
    return root.item() ** 2, offsets.tolist()
