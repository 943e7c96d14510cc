"""This module keeps sums by client and task, so that any of them can be replaced or left out.

The memory holds a part for each task of each client, a summary for each client, and the total of
the unflagged clients' parts. A new part is added to its summary and to the total, and no earlier
part is read. After any other change they are added up afresh, since subtracting a part would leave
a trace of it in the rounding.
"""

from collections.abc import Iterable

from continual.methods.base import Contribution, Update
from continual.methods.ridge.harm import contributions_of
from continual.methods.ridge.server_state import ServerState
from continual.methods.ridge.summary import SUMMARY_FEATURES, Summary
from continual.methods.ridge.sums import Sums, first_features, part_of
from continual.state import Memory


class Ledger:
    """A ledger is opened for one round or withdrawal. No change is whole before `close`.

    Args:
        state: the server's state before the changes.
        memory: the method's memory.
        capacity: the number of classes. What was stored for fewer is padded as it is read.

    Attributes:
        parts: for each client, its tasks that have a part.
    """

    def __init__(self, state: ServerState, memory: Memory, capacity: int) -> None:
        self.parts = dict(state.parts)
        self._memory, self._features, self._capacity = memory, len(state.weights), capacity
        self._flagged, self._withdrawals = state.flagged, state.withdrawals
        self._total: Sums | None = None  # it is large, so it is read only when it is needed
        self._is_total_outdated = False

    def enter(self, update: Update) -> None:
        """Keep an update's sums as the part of its client and task, in place of any earlier one."""
        client, part = update.client, part_of(update)
        self._memory.put(_part_key(client, update.task), part)
        summary = self._empty_summary()
        if update.task in self.parts.get(client, ()):
            self._is_total_outdated = True
            for task in self.parts[client]:
                each = self._memory.get(_part_key(client, task))
                summary.add_part(first_features(each, SUMMARY_FEATURES))
        else:
            self.parts[client] = sorted([*self.parts.get(client, ()), update.task])
            summary.add_packed(self._memory.get(_summary_key(client)))
            summary.add_part(first_features(part, SUMMARY_FEATURES))
            if client not in self._flagged and not self._is_total_outdated:
                self._running_total().add_part(part)
        self._memory.put(_summary_key(client), summary.pack())

    def remove(self, client: str) -> list[str]:
        """Take a client out, and return the memory's keys that hold any of its sums."""
        keys = [_part_key(client, task) for task in self.parts.pop(client, ())]
        keys += [_summary_key(client), _total_key(self._withdrawals)]
        self._withdrawals += 1
        self._is_total_outdated = True
        return keys

    def close(self) -> tuple[Sums, dict[str, Contribution]]:
        """Judge the clients, and store the total of those that are not flagged.

        Returns:
            That total, which must not be changed, and each client's contribution.
        """
        summaries = {client: Summary(**self._summary(client).arrays) for client in self.parts}
        contributions = contributions_of(summaries)
        flagged = {client for client, each in contributions.items() if each.harm}
        if self._is_total_outdated or flagged != self._flagged:
            self._total = self.sums_of(
                (client, task)
                for client in sorted(self.parts.keys() - flagged)
                for task in self.parts[client]
            )
        total = self._running_total()
        self._memory.put(_total_key(self._withdrawals), total.pack())
        return total, contributions

    def sums_of(self, parts: Iterable[tuple[str, int]]) -> Sums:
        """Return the total of some parts, each of which is named by its client and its task."""
        sums = Sums.empty(self._features, self._capacity)
        for client, task in parts:
            sums.add_part(self._memory.get(_part_key(client, task)))
        return sums

    def classes(self) -> set[int]:
        """Return the classes of all parts, whether or not their clients are flagged."""
        tasks = (task for client in self.parts for task in self._summary(client).tasks)
        return {number for task in tasks for number in task}

    def _running_total(self) -> Sums:
        if self._total is None:
            self._total = Sums.empty(self._features, self._capacity)
            self._total.add_packed(self._memory.get(_total_key(self._withdrawals)))
        return self._total

    def _summary(self, client: str) -> Sums:
        summary = self._empty_summary()
        summary.add_packed(self._memory.get(_summary_key(client)))
        return summary

    def _empty_summary(self) -> Sums:
        return Sums.empty(min(self._features, SUMMARY_FEATURES), self._capacity)


def _part_key(client: str, task: int) -> str:
    return f"part {task} {client}"


def _summary_key(client: str) -> str:
    return f"summary {client}"


def _total_key(withdrawals: int) -> str:
    """Return the memory's key for the total. A withdrawal needs a new one."""
    return f"total {withdrawals}"
