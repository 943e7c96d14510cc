"""This module keeps the clients' releases, so that any of them can be replaced or left out.

The memory holds each release as it came, and the moments of all of each client's. A new task is
added to those, and no earlier one is read. After a correction they are added up afresh.
"""

from collections.abc import Iterator, Mapping

from continual.methods.base import Update
from continual.privacy.coordinates import Coordinates
from continual.privacy.moments import Moments
from continual.privacy.sums import NoisySums
from continual.state import Memory

# For each client, the classes that each of its tasks holds, by the task's number as a string.
Tasks = dict[str, dict[str, list[int]]]


class Ledger(Mapping[str, Moments]):
    """A ledger gives each client's moments, which it reads from the memory when they are asked for.

    Args:
        tasks: the tasks that the memory holds.
        memory: the method's memory.
        coordinates: those of the sums.

    Attributes:
        tasks: the tasks that it holds now.
    """

    def __init__(self, tasks: Tasks, memory: Memory, coordinates: Coordinates) -> None:
        self.tasks = dict(tasks)
        self._memory, self._coordinates = memory, coordinates

    def __getitem__(self, client: str) -> Moments:
        if client not in self.tasks:
            raise KeyError(client)
        return Moments.of(self._memory.get(_moments_key(client)))

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.tasks))

    def __len__(self) -> int:
        return len(self.tasks)

    def enter(self, update: Update) -> None:
        """Keep an update's release, in place of any earlier one of its client and task."""
        client, task, sums = update.client, str(update.task), NoisySums.of(update.state)
        earlier = self.tasks.get(client, {})
        self._memory.put(_release_key(client, task), sums.pack())
        if task in earlier:
            # The order of a stored mapping is not kept, and rounding depends on it.
            keys = (_release_key(client, each) for each in sorted(earlier, key=int))
            stored = map(self._memory.get, keys)
            parts = (Moments.of_release(NoisySums.of(each)) for each in stored)
            moments = Moments.pooled(parts, self._coordinates)
        elif earlier:
            moments = Moments.pooled([self[client], Moments.of_release(sums)], self._coordinates)
        else:
            moments = Moments.of_release(sums)
        self._memory.put(_moments_key(client), moments.pack())
        self.tasks[client] = earlier | {task: list(sums.held)}

    def remove(self, client: str) -> list[str]:
        """Take a client out, and return the memory's keys that hold any of its sums."""
        releases = [_release_key(client, task) for task in self.tasks.pop(client, {})]
        return [*releases, _moments_key(client)]


def _release_key(client: str, task: str) -> str:
    return f"release {task} {client}"


def _moments_key(client: str) -> str:
    return f"moments {client}"
