"""This module turns a model's scores into answers, and into the bins that AUROC is found from."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from continual.methods.base import Predictor

BATCH = 512
NO_ANSWER = -1
BINS_PER_DOUBLING = 64
DOUBLINGS = 16  # on each side of a margin of 1
LAST_BIN = 2 * DOUBLINGS * BINS_PER_DOUBLING + 1


@torch.no_grad()
def class_scores(predictor: Predictor, x: Tensor, task: int) -> np.ndarray:
    """Return float32 scores, with a row for each sample and a column for each output."""
    return torch.cat([predictor(batch, task) for batch in x.split(BATCH)]).float().cpu().numpy()


def best_classes(scores: np.ndarray, allowed: Sequence[int]) -> np.ndarray:
    """Return each row's best class among the allowed ones, or `NO_ANSWER` if none is allowed."""
    if not allowed:
        return np.full(len(scores), NO_ANSWER)
    classes = np.sort(allowed)
    return classes[scores[:, classes].argmax(1)]


def score_bins(scores: np.ndarray, allowed: Sequence[int]) -> np.ndarray:
    """Return each row's bin in a choice between the classes 0 and 1; see `fairness.bins`.

    A bin is positive where the answer is 1, and otherwise negative. Bins are equally wide in the
    logarithm of the margin between the two scores, so that they suit scores of any scale. Unless
    both classes are allowed, the margin is infinite.
    """
    margins = np.abs(scores[:, 1] - scores[:, 0]) if len(allowed) == 2 else np.inf
    bounded = np.nan_to_num(np.float64(margins)).clip(2.0**-DOUBLINGS, 2.0**DOUBLINGS)
    bins = 1 + ((np.log2(bounded) + DOUBLINGS) * BINS_PER_DOUBLING).astype(np.int64)
    return np.where(best_classes(scores, allowed) == 1, bins, -bins)
