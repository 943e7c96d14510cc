"""A method's memory on disk, in versions that follow the rounds which were committed."""

from continual.state import State
from continual.storage import StateStore

# The commit on disk may be two rounds behind the clients, and a damaged one yields to a third.
ROLLBACK_ROUNDS = 3


def with_version(versions: list[int], round_: int) -> list[int]:
    """Add a round to those whose state is final, and forget those that no resume can need."""
    horizon = round_ + 1 - ROLLBACK_ROUNDS
    settled = [version for version in versions if version <= horizon]
    return [*settled[-1:], *versions[len(settled) :], round_]


class RoundMemory:
    """The method's memory for one attempt at a round. Nothing is stored before `keep`.

    `prefix` keeps apart the keys of several memories on one store.
    """

    def __init__(self, store: StateStore, versions: dict[str, list[int]], prefix: str = "") -> None:
        self._store, self._versions, self._prefix = store, versions, prefix
        self._staged: dict[str, State] = {}

    def get(self, key: str) -> State:
        if key in self._staged:
            return self._staged[key]
        if key not in self._versions:
            return State()
        return self._store.read(self._prefix + key, self._versions[key][-1])

    def put(self, key: str, state: State) -> None:
        self._staged[key] = state

    def keep(self, round_: int) -> None:
        for key, state in self._staged.items():
            versions = self._versions.get(key, [])
            self._store.write(self._prefix + key, round_, state, versions)
            self._versions[key] = with_version(versions, round_)
