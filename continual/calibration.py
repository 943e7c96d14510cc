"""This module turns any method's scores into probabilities, by Platt's scaling.

A class's margin is its score minus the best other score. Clients count their validation samples
in bins of margins, so that no sample leaves them, and `calibration_fit` fits a logistic curve to
all the counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # the protocol names a calibration, and a roll call does without torch
    from torch import Tensor

# Bins are equally wide in the logarithm of the margin, so that they suit scores of any scale.
BINS_PER_DOUBLING = 8
DOUBLINGS = 16  # on each side of a margin of 1
LAST_BIN = 2 * DOUBLINGS * BINS_PER_DOUBLING + 1
LARGEST_MARGIN = 2.0**DOUBLINGS
_SMALLEST_SLOPE = 1e-6  # where the probabilities tie, the scores decide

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

    def log_odds(self, scores: "Tensor", classes: Sequence[int]) -> "Tensor":
        """Return the log odds for `scores`, which has a column for each of the `classes`."""
        offsets = scores.new_tensor([self.offsets.get(number, 0.0) for number in classes])
        return max(self.slope, _SMALLEST_SLOPE) * margins(scores) + offsets

    def probabilities(self, scores: "Tensor", classes: Sequence[int]) -> "Tensor":
        """Return the probabilities for `scores`, which has a column for each of the `classes`."""
        from torch.nn.functional import softplus

        return (-softplus(-self.log_odds(scores, classes))).softmax(1)

    def deciding_scores(self, scores: np.ndarray, classes: Sequence[int]) -> np.ndarray:
        """Return all of a model's scores, such that the likeliest of `classes` has the highest."""
        if not self.offsets:
            return scores
        deciding, columns = scores.astype(np.float64), list(classes)
        deciding[:, columns] = self.log_odds(_tensor(deciding[:, columns]), classes).numpy()
        return deciding


def margins(scores: "Tensor") -> "Tensor":
    """Return each score minus the best other score of its row, within ±`LARGEST_MARGIN`."""
    if scores.shape[1] == 1:
        return scores.new_zeros(scores.shape)
    scores = scores.clamp(-1e30, 1e30)  # a method may rule a class out with -inf
    best, second = scores.topk(2, dim=1).values.split(1, dim=1)
    best_other = best.where(scores < best, second)
    return (scores - best_other).clamp(-LARGEST_MARGIN, LARGEST_MARGIN)


def count_margins(scores: np.ndarray, labels: np.ndarray, classes: Sequence[int]) -> MarginCounts:
    """Count one client's samples in the bins of each class's margin.

    Args:
        scores: a row for each sample, and a column for every output of the model.
        labels: each sample's true class.
        classes: the classes that the model chooses among.
    """
    class_margins = margins(_tensor(scores[:, list(classes)])).numpy()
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


def _tensor(array: np.ndarray) -> "Tensor":
    import torch

    return torch.from_numpy(array)


def _bins_of(values: np.ndarray) -> np.ndarray:
    """Return the bin of each margin. It has the margin's sign, so a tie is in bin 0."""
    doublings = np.log2(np.abs(values).clip(min=1 / LARGEST_MARGIN)) + DOUBLINGS
    return np.sign(values).astype(np.int64) * (1 + (doublings * BINS_PER_DOUBLING).astype(np.int64))


def middles_of(bins: np.ndarray) -> np.ndarray:
    """Return the margin in the middle of each bin."""
    return np.sign(bins) * 2 ** ((np.abs(bins) - 0.5) / BINS_PER_DOUBLING - DOUBLINGS)
