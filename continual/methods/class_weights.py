"""How much the clients have at stake in each class."""

from collections.abc import Iterable, Sequence

import numpy as np


def class_weights(tasks: Iterable[Sequence[int]], counts: np.ndarray) -> np.ndarray:
    """What one right answer in each class is worth, if every task of every client counts alike.

    A task's accuracy is pooled over its classes, so each of its samples is worth 1 / (its size),
    and a class collects that from every task that holds it. Classes with samples average 1.
    """
    weights = np.zeros(len(counts))
    for classes in tasks:
        weights[list(classes)] += 1 / max(counts[list(classes)].sum(), 1)
    held = weights > 0
    return np.where(held, weights / weights[held].mean(), 1.0)
