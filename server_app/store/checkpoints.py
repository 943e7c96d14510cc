"""A run's commit points: each holds the server's state, and says how much of the logs it covers."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from continual.runtime.storage import StateStore, Unreadable, Writer, load_state, save_state
from continual.state import State
from faircfl.core.errors import UserError
from server_app.store.migrations.checkpoints import migrate_checkpoint
from server_app.store.records import FORMAT
from server_app.store.stored_run import last_status
from strategies.federation_state import FederationState

CHECKPOINTS, MEMORY = "checkpoints", "memory"

# For each log, the length and checksum of its committed part.
Marks = dict[str, list[int]]


@dataclass(frozen=True)
class Checkpoint:
    federation: FederationState
    server: State
    marks: Marks


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.warnings: list[str] = []  # why any were passed over

    def path(self, round_: int) -> Path:
        return self._folder / CHECKPOINTS / f"{round_:06d}.safetensors"

    def paths(self) -> list[Path]:
        """The newest comes first."""
        found = (self._folder / CHECKPOINTS).glob("[0-9]*.safetensors")
        return sorted(found, key=lambda path: (len(path.name), path.name), reverse=True)

    def save(self, federation: dict[str, Any], server: State, marks: Marks) -> None:
        """`federation` is in JSON's form: the object goes on changing while this is written."""
        # "ledger" is the stored formats' key for the federation's state.
        values = {"format": FORMAT, "ledger": federation, "server": server.values, "logs": marks}
        save_state(self.path(federation["round"]), State(server.arrays, values))

    def newest(self) -> Checkpoint | None:
        """The newest one that is sound, or None if the run can only begin again."""
        for path in self.paths():
            try:
                return self._verified(load_state(path))
            except Unreadable as error:
                self.warnings.append(str(error))
        if self.warnings and self.paths() != [self.path(1)]:
            raise UserError("no checkpoint is sound: " + "; ".join(dict.fromkeys(self.warnings)))
        if not self.warnings and last_status(self._folder).round:
            raise UserError(f"{self._folder / CHECKPOINTS} is empty, so the run cannot go on")
        return None

    def undone_withdrawals(self, federation: FederationState) -> list[str]:
        """The sites that going back to an older checkpoint would bring into the model again."""
        sites = last_status(self._folder).sites
        return [name for name in federation.active if name in sites and sites[name].withdrawn]

    def _verified(self, state: State) -> Checkpoint:
        for name, (length, checksum) in state.values["logs"].items():
            path = self._folder / name
            if not path.exists() or zlib.crc32(path.read_bytes()[:length]) != checksum:
                raise Unreadable(f"{path} is not as it was committed")
        values = migrate_checkpoint(state.values, self._folder)
        federation = FederationState.model_validate(values["ledger"])
        memory = StateStore(self._folder / MEMORY, Writer())
        for key, versions in federation.memory.items():
            memory.read(key, versions[-1])
        server = State(state.arrays, state.values["server"])
        return Checkpoint(federation, server, state.values["logs"])
