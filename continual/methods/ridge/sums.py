"""The server's running sums over samples: those of all clients, or of one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from continual.methods.base import Update
from continual.methods.ridge.equalising import GroupSums
from continual.state import Arrays, State, prefixed, under

GROUPS = "groups"


@dataclass
class Sums:
    """Grows in place, since the products are tens of megabytes."""

    arrays: Arrays  # `products`, and for each class its `totals` and `counts`
    groups: GroupSums
    tasks: list[list[int]]  # the classes of each task that was added

    @classmethod
    def empty(cls, features: int, classes: int) -> Self:
        shape = (0, features, classes)
        groups = GroupSums(np.zeros(shape), np.zeros(shape[::2], np.int64))
        return cls(no_sums(features, classes, np.float64), groups, [])

    def add_update(self, update: Update) -> None:
        self._add(update.state, list(update.classes))
        self.tasks.append(list(update.classes))

    def add_packed(self, other: State) -> None:
        if other.arrays:
            self._add(other, list(range(len(self.arrays["counts"]))))
            self.tasks += other.values["tasks"]

    def pack(self) -> State:
        groups = self.groups.pack()
        arrays = self.arrays | prefixed(GROUPS, groups.arrays)
        return State(arrays, groups.values | {"tasks": self.tasks})

    def _add(self, more: State, classes: list[int]) -> None:
        self.arrays["products"] += more.arrays["products"]
        self.arrays["totals"][:, classes] += more.arrays["totals"]
        self.arrays["counts"][classes] += more.arrays["counts"]
        if under(GROUPS, more.arrays):
            self.groups = self.groups.adding(group_sums(more), classes)


def no_sums(features: int, classes: int, dtype: type) -> Arrays:
    return {
        "products": np.zeros(features * (features + 1) // 2, dtype),
        "totals": np.zeros((features, classes), dtype),
        "counts": np.zeros(classes, np.int64),
    }


def group_sums(state: State) -> GroupSums:
    return GroupSums.of(State(under(GROUPS, state.arrays), state.values))
