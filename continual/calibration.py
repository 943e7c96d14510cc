"""Probabilities from any method's scores, fitted to counts of validation samples.

A label's margin is its score minus the best other one. Clients count their samples in bins of
margins, so no sample leaves them, and the server fits a logistic curve to all the counts.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from continual.runtime.optimisers import LBFGS

# Bins are equally wide in the logarithm of the margin, so that they suit scores of any scale.
BINS_PER_DOUBLING, DOUBLINGS = 8, 16
LAST_BIN = 2 * DOUBLINGS * BINS_PER_DOUBLING + 1
LARGEST_MARGIN = 2.0**DOUBLINGS
# Before any evidence, a label's offset is within about this of 0, in log odds.
OFFSET_DEVIATION = 2.0

# For each class and bin: the samples of that class, and those of any other.
MarginCounts = dict[int, dict[int, tuple[int, int]]]


@dataclass(frozen=True)
class Calibration:
    """A class's odds are exp(slope × margin + its offset). The chances are then scaled to sum 1."""

    slope: float
    offsets: dict[int, float]
    samples: int  # that it was fitted to

    def probabilities(self, scores: Tensor, classes: Sequence[int]) -> Tensor:
        """`scores` has a column for each of the `classes`."""
        offsets = scores.new_tensor([self.offsets.get(number, 0.0) for number in classes])
        odds = self.slope * margins(scores) + offsets
        return (-torch.nn.functional.softplus(-odds)).softmax(1)


def margins(scores: Tensor) -> Tensor:
    if scores.shape[1] == 1:
        return torch.zeros_like(scores)
    scores = scores.clamp(-1e30, 1e30)  # a method may rule a class out with -inf
    best, second = scores.topk(2, dim=1).values.split(1, dim=1)
    return (scores - torch.where(scores < best, best, second)).clamp(
        -LARGEST_MARGIN, LARGEST_MARGIN
    )


def count_margins(scores: np.ndarray, labels: np.ndarray, classes: Sequence[int]) -> MarginCounts:
    """`scores` has a column for every output, and `labels` holds each row's class."""
    gaps = np.nan_to_num(margins(torch.from_numpy(scores[:, list(classes)])).numpy())
    sizes = np.log2(np.abs(gaps).clip(min=1 / LARGEST_MARGIN)) + DOUBLINGS
    bins = np.sign(gaps).astype(np.int64) * (1 + (sizes * BINS_PER_DOUBLING).astype(np.int64))
    counts = {}
    for column, number in enumerate(classes):
        used, places, total = np.unique(bins[:, column], return_inverse=True, return_counts=True)
        own = np.bincount(places[labels == number], minlength=len(used))
        pairs = zip(own.tolist(), (total - own).tolist(), strict=True)
        counts[number] = dict(zip(used.tolist(), pairs, strict=True))
    return counts


def fit(
    clients: Iterable[Mapping[int, Mapping[int, tuple[int, int]]]], most_samples: float
) -> Calibration | None:
    """Platt's scaling. Clients may share samples, so theirs count as `most_samples` at most."""
    rows = [
        (number, bin_, *pair)
        for counts in clients
        for number, bins in counts.items()
        for bin_, pair in bins.items()
    ]
    numbers, bins, own, others = np.array(rows, np.float64).reshape(-1, 4).T
    if not own.sum():
        return None
    worth = min(1.0, max(most_samples, 1) / own.sum())
    own, others = worth * own, worth * others
    classes, places = np.unique(numbers.astype(np.int64), return_inverse=True)
    gaps = np.sign(bins) * 2 ** ((np.abs(bins) - 0.5) / BINS_PER_DOUBLING - DOUBLINGS)
    unit = float(np.median(np.abs(gaps[gaps != 0]))) if gaps.any() else 1.0
    # Platt's targets stop short of 0 and 1, so a few flawless answers do not make it certain.
    total = own + others
    wanted = own * (own.sum() + 1) / (own.sum() + 2) + others / (others.sum() + 2)

    slope, offsets = _logistic(*map(torch.from_numpy, (gaps / unit, places, total, wanted)))
    by_class = dict(zip(classes.tolist(), offsets, strict=True))
    return Calibration(slope / unit, by_class, round(own.sum()))


@torch.enable_grad()
def _logistic(
    gaps: Tensor, places: Tensor, total: Tensor, wanted: Tensor
) -> tuple[float, list[float]]:
    """The slope, as a square so that it is never negative, and the offset of each place."""
    root = torch.ones((), dtype=torch.float64, requires_grad=True)
    offsets = torch.zeros(int(places.max()) + 1, dtype=torch.float64, requires_grad=True)
    search = LBFGS([root, offsets], max_iter=500, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        search.zero_grad()
        odds = root**2 * gaps + offsets[places]
        value = total @ torch.logaddexp(odds, torch.zeros(())) - wanted @ odds
        value = value + offsets @ offsets / (2 * OFFSET_DEVIATION**2)
        value.backward()
        return value

    search.step(loss)
    return root.item() ** 2, offsets.tolist()
