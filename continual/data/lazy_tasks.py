"""This module holds the base of task sequences that read a task only when it is needed."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import overload

from continual.data.types import Task


class LazyTasks(Sequence[Task]):
    """These tasks are built once each and in order, as earlier ones settle later ones' names."""

    def __init__(self) -> None:
        self._built: list[Task] = []

    @abstractmethod
    def _build(self, position: int) -> Task:
        """Return the task at this position, once all those before it have been built."""

    @overload
    def __getitem__(self, index: int) -> Task: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Task]: ...

    def __getitem__(self, index: int | slice) -> Task | Sequence[Task]:
        positions = range(len(self))  # resolves negative indices, and raises IndexError
        if isinstance(index, slice):
            return [self[position] for position in positions[index]]
        for position in range(len(self._built), positions[index] + 1):
            self._built.append(self._build(position))
        return self._built[positions[index]]
