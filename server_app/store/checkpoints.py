"""This module writes and verifies checkpoints, which are a run's commit points."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from continual.runtime.memory import ROLLBACK_ROUNDS
from continual.runtime.storage import StateStore, UnreadableState, Writer, load_state, save_state
from continual.state import State
from faircfl.core.errors import UserError
from server_app.store.migrations.checkpoints import migrate_checkpoint
from server_app.store.records import FORMAT
from server_app.store.stored_run import last_status
from strategies.federation_state import FederationState

CHECKPOINTS_FOLDER = "checkpoints"
MEMORY_FOLDER = "memory"  # what the method's server half keeps on disk

# For each log's file name, the length and the CRC-32 of its committed part.
LogMarks = dict[str, list[int]]


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint is the server's whole state after one round.

    Attributes:
        federation: what the strategy remembers.
        server: the state of the method's server half.
        marks: how much of each log belongs to the rounds up to this one.
    """

    federation: FederationState
    server: State
    marks: LogMarks


class Checkpoints:
    """These are the checkpoints in one run folder.

    Attributes:
        faults: why `newest` passed over any of them.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.faults: list[str] = []

    def path(self, round_: int) -> Path:
        return self._folder / CHECKPOINTS_FOLDER / f"{round_:06d}.safetensors"

    def paths(self) -> list[Path]:
        """Return the files of all checkpoints, newest first."""
        found = (self._folder / CHECKPOINTS_FOLDER).glob("[0-9]*.safetensors")
        return sorted(found, key=lambda path: (len(path.name), path.name), reverse=True)

    def save(self, federation: dict[str, Any], server: State, marks: LogMarks) -> None:
        """Write a round's checkpoint.

        Args:
            federation: the dump of a `FederationState`. The object itself may have moved on to
                the next round by the time that this runs.
            server: the state of the method's server half.
            marks: the committed part of each log.
        """
        values = {"format": FORMAT, "ledger": federation, "server": server.values, "logs": marks}
        save_state(self.path(federation["round"]), State(server.arrays, values))

    def newest(self) -> Checkpoint | None:
        """Return the newest sound checkpoint, or None if the run must start from round 1.

        Raises:
            UserError: if there is none, and starting again would lose more than one round.
        """
        for path in self.paths():
            try:
                return self._load(path)
            except UnreadableState as error:
                self.faults.append(str(error))
        if self.faults and self.paths() != [self.path(1)]:
            raise UserError("no checkpoint is sound: " + "; ".join(dict.fromkeys(self.faults)))
        if not self.faults and last_status(self._folder).round:
            folder = self._folder / CHECKPOINTS_FOLDER
            raise UserError(f"{folder} is empty, so the run cannot go on")
        return None

    def undone_withdrawals(self, federation: FederationState) -> list[str]:
        """Return the withdrawn sites that going back to this state would bring in again."""
        withdrawn = last_status(self._folder).withdrawn
        return [name for name in federation.active if name in withdrawn]

    def _load(self, path: Path) -> Checkpoint:
        """Read a checkpoint. Raise `UnreadableState` unless its logs and new files are intact."""
        state = load_state(path)
        for name, (length, checksum) in state.values["logs"].items():
            log = self._folder / name
            if not log.exists() or zlib.crc32(log.read_bytes()[:length]) != checksum:
                raise UnreadableState(f"{log} is not as it was committed")
        values = migrate_checkpoint(state.values, self._folder)
        federation = FederationState.model_validate(values["ledger"])
        memory = StateStore(self._folder / MEMORY_FOLDER, Writer())
        for key, versions in federation.memory.items():
            # Going back a round would not mend an older file, and there may be thousands of them.
            if versions[-1] > federation.round - ROLLBACK_ROUNDS:
                memory.read(key, versions[-1])
        return Checkpoint(federation, State(state.arrays, values["server"]), values["logs"])
