"""This module keeps a method's memory on disk, in versions that follow the committed rounds.

A version is the number of the round that wrote a state.
"""

from continual.runtime.storage import StateStore
from continual.state import State

# How far back a resume may go: the last commit on disk can be two rounds behind the clients,
# and if it is damaged, the one before it is used.
ROLLBACK_ROUNDS = 3
MAX_HELD_BYTES = 128 * 2**20  # of uncommitted states in RAM


def with_version(versions: list[int], round_: int) -> list[int]:
    """Return the rising `versions` with `round_` added, and without those that no resume needs."""
    earliest_resume = round_ + 1 - ROLLBACK_ROUNDS
    earlier = [version for version in versions if version <= earliest_resume]
    later = versions[len(earlier) :]
    return [*earlier[-1:], *later, round_]


class RoundMemory:
    """This is a method's `Memory` for one attempt at a round. No change counts before `commit`.

    Args:
        store: where the states are kept.
        versions: each key's committed versions, of which the last is current. `commit` updates it.
        prefix: what keeps the keys apart from those of other memories in the same store.
        round_: the round that is being played. If it is given, changes that are too large to
            hold in RAM are written to that round's files early.
    """

    def __init__(
        self, store: StateStore, versions: dict[str, list[int]], prefix: str = "", round_: int = 0
    ) -> None:
        self._store = store
        self._versions = versions
        self._prefix = prefix
        self._round = round_
        self._held: dict[str, State] = {}  # changes that are only in RAM
        self._held_bytes = 0
        self._spilled: set[str] = set()  # the keys of changes that were written early

    def get(self, key: str) -> State:
        """Return the latest state under `key`, committed or not, or else an empty one."""
        if key in self._held:
            return self._held[key]
        if key in self._spilled:
            return self._store.read(self._prefix + key, self._round)
        if key not in self._versions:
            return State()
        return self._store.read(self._prefix + key, self._versions[key][-1])

    def put(self, key: str, state: State) -> None:
        """Replace the state under `key`."""
        if self._round and self._held_bytes > MAX_HELD_BYTES:
            self._spill()
        self._held[key] = state
        self._held_bytes += state.nbytes

    def commit(self, round_: int) -> None:
        """Commit every change as the version `round_` of its key."""
        self._write_held(round_)
        for key in (*sorted(self._spilled - self._held.keys()), *self._held):
            self._versions[key] = with_version(self._versions.get(key, []), round_)

    def _spill(self) -> None:
        self._write_held(self._round)
        self._store.wait()
        self._spilled.update(self._held)
        self._held, self._held_bytes = {}, 0

    def _write_held(self, round_: int) -> None:
        for key, state in self._held.items():
            self._store.write(self._prefix + key, round_, state, self._versions.get(key, []))
