"""From scores to answers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from continual.methods.base import Predictor

BATCH = 512
NO_ANSWER = -1


@torch.no_grad()
def class_scores(predictor: Predictor, x: Tensor, task: int) -> np.ndarray:
    return torch.cat([predictor(chunk, task) for chunk in x.split(BATCH)]).float().cpu().numpy()


def answers(scores: np.ndarray, allowed: Sequence[int]) -> np.ndarray:
    """The best of the allowed classes for each row."""
    if not allowed:
        return np.full(len(scores), NO_ANSWER)
    classes = np.sort(allowed)
    return classes[scores[:, classes].argmax(1)]
