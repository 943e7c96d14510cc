"""This module keeps the undivided sums: one total, from which no single task can be taken.

They suit a simulation that deals out its own tasks, since it can make any update again.
"""

from collections.abc import Iterable

from continual.methods.base import Update
from continual.methods.ridge.equalising import GroupSums
from continual.methods.ridge.server_state import ServerState
from continual.methods.ridge.sums import GROUPS, Sums
from continual.state import Memory, State
from faircfl.core.errors import UserError


def add_stored(sums: Sums, state: ServerState, memory: Memory) -> None:
    """Add the stored undivided sums, if there are any, to `sums`."""
    sums_key, groups_key = _keys(state.withdrawals)
    sums.add_packed(State(memory.get(sums_key).arrays, {"tasks": state.tasks}))
    if (stored := memory.get(groups_key)).arrays:
        groups = GroupSums.of(stored)
        sums.groups = sums.groups.adding(groups, list(range(groups.counts.shape[1])))


def store(sums: Sums, withdrawals: int, memory: Memory) -> None:
    """Put these into the memory, as the undivided sums after so many withdrawals."""
    sums_key, groups_key = _keys(withdrawals)
    memory.put(sums_key, State(sums.arrays))
    if sums.groups.names:
        memory.put(groups_key, sums.groups.pack())


def add_other_updates(sums: Sums, state: ServerState, others: Iterable[Update]) -> None:
    """Add those of the other clients' updates that belong to the undivided sums."""
    for update in others:
        if not state.has_part(update.client, update.task):
            sums.add_update(update)


def add_other_sites(sums: Sums, state: ServerState, memory: Memory, leaving: str) -> None:
    """Add the totals that a real run of format 2 kept for each site, except the one `leaving`."""
    for name in sorted(state.sent.keys() - {leaving}):
        sums.add_packed(memory.get(_site_key(name)))
    own_tasks = memory.get(_site_key(leaving)).values.get("tasks", [])
    if len(sums.tasks) + len(own_tasks) != len(state.tasks):
        raise UserError("the release that began this run kept only the sum of all sites")


def keys_holding(state: ServerState, client: str) -> list[str]:
    """Return the memory's keys that the client's withdrawal leaves outdated."""
    return [*_keys(state.withdrawals), _site_key(client)]


def _keys(withdrawals: int) -> tuple[str, str]:
    """Return the memory's keys for the sums and the groups' sums. A withdrawal needs new ones."""
    ending = f" {withdrawals}" if withdrawals else ""
    return "sums" + ending, GROUPS + ending


def _site_key(client: str) -> str:
    return f"site {client}"
