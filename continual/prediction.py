"""From scores to answers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from continual.methods.base import Predictor

BATCH = 512
NO_ANSWER = -1
BINS_PER_DOUBLING, DOUBLINGS = 64, 16
LAST_BIN = 2 * DOUBLINGS * BINS_PER_DOUBLING + 1


@torch.no_grad()
def class_scores(predictor: Predictor, x: Tensor, task: int) -> np.ndarray:
    return torch.cat([predictor(chunk, task) for chunk in x.split(BATCH)]).float().cpu().numpy()


def answers(scores: np.ndarray, allowed: Sequence[int]) -> np.ndarray:
    """The best of the allowed classes for each row."""
    if not allowed:
        return np.full(len(scores), NO_ANSWER)
    classes = np.sort(allowed)
    return classes[scores[:, classes].argmax(1)]


def score_bins(scores: np.ndarray, allowed: Sequence[int]) -> np.ndarray:
    """For a choice between the classes 0 and 1, the bin of each row; see `fairness.bins`.

    Bins are equally wide in the logarithm of the gap between the two scores, so that they suit
    scores of any scale.
    """
    margins = np.abs(scores[:, 1] - scores[:, 0]) if len(allowed) == 2 else np.inf
    sizes = np.nan_to_num(np.float64(margins)).clip(2.0**-DOUBLINGS, 2.0**DOUBLINGS)
    bins = 1 + ((np.log2(sizes) + DOUBLINGS) * BINS_PER_DOUBLING).astype(np.int64)
    return np.where(answers(scores, allowed) == 1, bins, -bins)
