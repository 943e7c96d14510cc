"""This module holds the server's running sums over samples, of all clients or of one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from continual.methods.base import Update
from continual.methods.ridge.equalising import GroupSums
from continual.state import Arrays, State, prefixed, under

GROUPS = "groups"  # the prefix of the groups' arrays, and their key in the memory


@dataclass
class Sums:
    """These sums grow in place, since the products take tens of megabytes.

    Attributes:
        arrays: the `products`, `totals` and `counts`, as `zero_sums` describes them.
        groups: the sums by group, if the clients send any.
        tasks: the classes of each task that was added.
    """

    arrays: Arrays
    groups: GroupSums
    tasks: list[list[int]]

    @classmethod
    def empty(cls, features: int, classes: int) -> Self:
        groups = GroupSums(np.zeros((0, features, classes)), np.zeros((0, classes), np.int64))
        return cls(zero_sums(features, classes, np.float64), groups, [])

    def add_update(self, update: Update) -> None:
        """Add the sums of one task of one client."""
        self._add(update.state, list(update.classes))
        self.tasks.append(list(update.classes))

    def add_packed(self, other: State) -> None:
        """Add the sums that `pack` gave. An empty state adds nothing."""
        if other.arrays:
            self._add(other, list(range(len(self.arrays["counts"]))))
            self.tasks += other.values["tasks"]

    def pack(self) -> State:
        groups = self.groups.pack()
        arrays = self.arrays | prefixed(GROUPS, groups.arrays)
        return State(arrays, groups.values | {"tasks": self.tasks})

    def _add(self, more: State, classes: list[int]) -> None:
        """Add sums whose columns stand for these `classes`."""
        self.arrays["products"] += more.arrays["products"]
        self.arrays["totals"][:, classes] += more.arrays["totals"]
        self.arrays["counts"][classes] += more.arrays["counts"]
        if under(GROUPS, more.arrays):
            self.groups = self.groups.adding(group_sums(more), classes)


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


def group_sums(state: State) -> GroupSums:
    """Return the sums by group that are in a client's update or in packed `Sums`."""
    return GroupSums.of(State(under(GROUPS, state.arrays), state.values))
