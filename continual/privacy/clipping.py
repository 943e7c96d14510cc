"""This module bounds what one row or one person can add to a sum.

Each row is clipped to a radius, and the weights of one person's rows add up to 1. By the triangle
inequality, a person's total over all rows and labels is then no longer than one row's may be.
"""

import numpy as np


def unit_weights(rows: int, persons: np.ndarray | None) -> np.ndarray:
    """Return each row's weight, which is 1 over the number of its person's rows.

    Args:
        rows: the number of rows.
        persons: a number for each row, equal for one person's. With None, each row stands alone.
    """
    if persons is None:
        return np.ones(rows)
    _, person_of_row, sizes = np.unique(persons, return_inverse=True, return_counts=True)
    weights: np.ndarray = 1 / sizes[person_of_row]
    return weights


def clipped(rows: np.ndarray, radius: float) -> np.ndarray:
    """Return the rows, with any that is longer than `radius` shrunk to that length."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    shrunk: np.ndarray = rows * (radius / np.maximum(lengths, radius))
    return shrunk
