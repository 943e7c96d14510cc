"""This module makes room for more classes in arrays that were made for fewer."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from continual.state import Arrays
from faircfl.core.errors import UserError

HEAD = ("head.weight", "head.bias")  # a classifier's only arrays that have a row for each class
NEVER_LEARNT = -1e9  # the score of a class that a client's own model has never met


def widened_arrays(
    old: Mapping[str, np.ndarray], fresh: Mapping[str, np.ndarray], before: int, capacity: int
) -> Arrays:
    """Return the `old` arrays, each copied into the leading corner of its `fresh` namesake.

    Args:
        old: arrays that were made for `before` classes. One without a namesake stays as it is.
        fresh: the same arrays as they begin with `capacity` classes.
        before: the earlier number of classes.
        capacity: the new number of classes.

    Raises:
        UserError: if an array differs in more than the axes that have an entry for each class.
    """
    widened = {}
    for name, array in old.items():
        wide = fresh.get(name, array).copy()
        if array.ndim != wide.ndim or any(
            lengths[0] != lengths[1] and lengths != (before, capacity)
            for lengths in zip(array.shape, wide.shape, strict=True)
        ):
            raise UserError(
                f"the method's array {name!r} would go from the shape {array.shape} to "
                f"{wide.shape}, which is not one more entry for each new class. Define `widened`"
            )
        wide[tuple(slice(length) for length in array.shape)] = array
        widened[name] = wide
    return widened


def widened_head(weights: Mapping[str, np.ndarray], capacity: int, spare: int = 0) -> Arrays:
    """Return a classifier's weights with rows of zeros for any classes that its head lacks.

    Args:
        weights: the classifier's arrays by name, or none.
        capacity: the number of classes that it must have.
        spare: the number of its last outputs that are not classes. They stay last.
    """
    widened = dict(weights)
    for name in widened.keys() & HEAD:
        classes = len(weights[name]) - spare
        if classes < capacity:
            widened[name] = np.insert(weights[name], [classes] * (capacity - classes), 0, axis=0)
    return widened


class FlatGrowth(NamedTuple):
    """This says how a classifier's flat vector grows. It ends with the head's rows and biases.

    Attributes:
        before: the earlier number of classes.
        capacity: the new number of classes.
        row: the number of the vector's entries in one class's row.
    """

    before: int
    capacity: int
    row: int

    def vector(self, old: np.ndarray, fill: float = 0) -> np.ndarray:
        """Return a vector with `fill` in the new classes' rows and biases."""
        added, biases = self.capacity - self.before, len(old) - self.before
        return np.insert(old, [biases] * (added * self.row) + [len(old)] * added, fill)

    def indices(self, old: np.ndarray, size: int) -> np.ndarray:
        """Return where these entries of the earlier vector lie in the new one of that `size`."""
        shift = (self.capacity - self.before) * self.row
        is_bias = old >= size - self.capacity - shift
        return np.where(is_bias, old + shift, old)
