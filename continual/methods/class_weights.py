"""This module weighs the classes so that every task of every client counts alike."""

from collections.abc import Iterable, Sequence

import numpy as np


def class_weights(tasks: Iterable[Sequence[int]], counts: np.ndarray) -> np.ndarray:
    """Return what one right answer in each class is worth, if all tasks count alike.

    A task's accuracy is pooled over its classes, so each of its samples is worth 1 / (its size),
    and a class collects that from every task that holds it.

    Args:
        tasks: the classes of each task of each client.
        counts: the number of samples of each class.

    Returns:
        A weight for each class. Those of the tasks' classes average 1, and all others are 1.
    """
    weights = np.zeros(len(counts))
    for classes in tasks:
        weights[list(classes)] += 1 / max(counts[list(classes)].sum(), 1)
    held = weights > 0
    return np.where(held, weights / weights[held].mean(), 1.0)
