"""A method's memory on disk, in versions that follow the rounds which were committed."""

from continual.runtime.storage import StateStore
from continual.state import State

# The commit on disk may be two rounds behind the clients, and a damaged one yields to a third.
ROLLBACK_ROUNDS = 3
MOST_HELD_BYTES = 128 * 2**20


def with_version(versions: list[int], round_: int) -> list[int]:
    """Add a round to those whose state is final, and forget those that no resume can need."""
    horizon = round_ + 1 - ROLLBACK_ROUNDS
    settled = [version for version in versions if version <= horizon]
    return [*settled[-1:], *versions[len(settled) :], round_]


class RoundMemory:
    """The method's memory for one attempt at a round. Nothing counts before `keep`.

    `prefix` keeps apart the keys of several memories on one store. Told its `round_`, it moves
    what is too large to hold into that round's files, which count only after `keep`.
    """

    def __init__(
        self, store: StateStore, versions: dict[str, list[int]], prefix: str = "", round_: int = 0
    ) -> None:
        self._store, self._versions, self._prefix, self._round = store, versions, prefix, round_
        self._staged: dict[str, State] = {}
        self._moved: set[str] = set()
        self._held = 0

    def get(self, key: str) -> State:
        if key in self._staged:
            return self._staged[key]
        if key in self._moved:
            return self._store.read(self._prefix + key, self._round)
        if key not in self._versions:
            return State()
        return self._store.read(self._prefix + key, self._versions[key][-1])

    def put(self, key: str, state: State) -> None:
        if self._round and self._held > MOST_HELD_BYTES:
            self._write(self._round)
            self._store.wait()
            self._moved, self._staged, self._held = self._moved | self._staged.keys(), {}, 0
        self._staged[key], self._held = state, self._held + state.nbytes

    def keep(self, round_: int) -> None:
        self._write(round_)
        for key in (*sorted(self._moved - self._staged.keys()), *self._staged):
            self._versions[key] = with_version(self._versions.get(key, []), round_)

    def _write(self, round_: int) -> None:
        for key, state in self._staged.items():
            self._store.write(self._prefix + key, round_, state, self._versions.get(key, []))
