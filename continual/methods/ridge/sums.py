"""This module holds the server's running sums over samples, of all clients or of one."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.linalg import blas, lapack

from continual.methods.base import Update
from continual.methods.ridge.equalising import GroupSums
from continual.state import Arrays, State, prefixed, under

GROUPS = "groups"  # the prefix of the groups' arrays, and their key in the memory
ROWS_AT_ONCE = 2048  # of factors. Each product is slow to make, however few its rows.


@dataclass
class Sums:
    """These sums grow in place, since the products take tens of megabytes.

    Attributes:
        groups: the sums by group, if the clients send any.
        tasks: the classes of each task that was added.
    """

    _arrays: Arrays
    groups: GroupSums
    tasks: list[list[int]]
    _factors: list[np.ndarray] = field(default_factory=list)  # that the products still lack

    @classmethod
    def empty(cls, features: int, classes: int) -> Self:
        groups = GroupSums(np.zeros((0, features, classes)), np.zeros((0, classes), np.int64))
        return cls(zero_sums(features, classes, np.float64), groups, [])

    @property
    def arrays(self) -> Arrays:
        """These are the `products`, `totals` and `counts`, as `zero_sums` describes them."""
        self._multiply_factors()
        return self._arrays

    def add_update(self, update: Update) -> None:
        """Add the sums of one task of one client."""
        self.add_part(part_of(update))

    def add_part(self, part: State) -> None:
        """Add the sums that `part_of` gave."""
        self._add(part, part.values["classes"])
        self.tasks.append(part.values["classes"])

    def add_packed(self, other: State) -> None:
        """Add the sums that `pack` gave, which may have fewer classes. An empty state adds none."""
        if other.arrays:
            self._add(other, list(range(len(other.arrays["counts"]))))
            self.tasks += other.values["tasks"]

    def pack(self) -> State:
        groups = self.groups.pack()
        arrays = self.arrays | prefixed(GROUPS, groups.arrays)
        return State(arrays, groups.values | {"tasks": self.tasks})

    def gram_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return some rows of the whole of ΦᵀΦ."""
        columns = np.arange(len(self.arrays["totals"]))
        low, high = np.minimum.outer(rows, columns), np.maximum.outer(rows, columns)
        found: np.ndarray = self.arrays["products"][high * (high + 1) // 2 + low]
        return found

    def _add(self, more: State, classes: list[int]) -> None:
        """Add sums whose columns stand for these `classes`."""
        if "factor" in more.arrays:
            self._factors.append(more.arrays["factor"])
            if sum(map(len, self._factors)) >= ROWS_AT_ONCE:
                self._multiply_factors()
        else:
            self._arrays["products"] += more.arrays["products"]
        self._arrays["totals"][:, classes] += more.arrays["totals"]
        self._arrays["counts"][classes] += more.arrays["counts"]
        if under(GROUPS, more.arrays):
            self.groups = self.groups.adding(group_sums(more), classes)

    def _multiply_factors(self) -> None:
        if any(map(len, self._factors)):
            rows = np.concatenate(self._factors, dtype=np.float64)
            triangle, _ = lapack.dtrttp(blas.dsyrk(1.0, rows.T))
            self._arrays["products"] += triangle
        self._factors = []


def part_of(update: Update) -> State:
    """Return an update's sums as a part, which names the classes that its columns stand for.

    Like the update, a part has either the `products` or their `factor`.
    """
    values = {"classes": list(update.classes)}
    if under(GROUPS, update.state.arrays):
        values["names"] = update.state.values["names"]
    return State(update.state.arrays, values)


def first_features(part: State, size: int) -> State:
    """Return a part with no more than its first `size` features, and without its groups."""
    arrays = {"totals": part.arrays["totals"][:size], "counts": part.arrays["counts"]}
    if "factor" in part.arrays:
        arrays["factor"] = part.arrays["factor"][:, :size]
    else:
        arrays["products"] = part.arrays["products"][: size * (size + 1) // 2]
    return State(arrays, part.values)


def zero_sums(features: int, classes: int, dtype: type) -> Arrays:
    """Return the sums of no samples.

    `products` is the packed upper triangle of ΦᵀΦ, `totals` is ΦᵀY, and `counts` has the number of
    samples of each class.
    """
    return {
        "products": np.zeros(features * (features + 1) // 2, dtype),
        "totals": np.zeros((features, classes), dtype),
        "counts": np.zeros(classes, np.int64),
    }


def with_classes(array: np.ndarray, count: int) -> np.ndarray:
    """Return a matrix with a column for each of `count` classes. Any new column holds zeros."""
    return np.pad(array[:, :count], ((0, 0), (0, max(count - array.shape[1], 0))))


def group_sums(state: State) -> GroupSums:
    """Return the sums by group that are in a client's update or in packed `Sums`."""
    return GroupSums.of(State(under(GROUPS, state.arrays), state.values))
