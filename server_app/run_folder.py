"""Writing a run folder, one whole round at a time, and taking it up again.

A commit appends to the logs, then writes a checkpoint that says how much of them it covers.
The checkpoint is the commit point: a resume cuts the logs back to the newest one that is sound.
"""

import json
import os
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from continual.state import State
from continual.storage import (
    UNFINISHED,
    StateStore,
    Unreadable,
    Writer,
    load_state,
    save_state,
    write_atomically,
)
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from fairness import GROUP_LOG_HEADER, LOG_HEADER, Tracker, format_rows, replay
from fairness.figures import load_metrics
from server_app.records import FORMAT, RunDescription, Status, record_bytes
from server_app.stored_run import (
    LOG_FILE,
    ROUNDS_FILE,
    RUN_FILE,
    STATUS_FILE,
    STEERING_FILE,
    StoredRun,
    last_status,
)
from strategies.federation_state import FederationState
from strategies.round import RoundRecord

LOCK_FILE = ".lock"
CHECKPOINTS, MEMORY = "checkpoints", "memory"
KEPT_CHECKPOINTS = 2
_LOGS = (LOG_FILE, ROUNDS_FILE, STEERING_FILE)
_PACKAGES = ("faircfl", "flwr", "torch", "numpy", "hydra-core")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The system frees the lock when the process dies, however it dies."""
    lock = FileLock(path / LOCK_FILE, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"another process is writing to {path}") from None
    try:
        yield
    finally:
        lock.release()


def require_unused(path: Path) -> None:
    if (path / RUN_FILE).exists():
        raise UserError(f"{path} already holds a run; resume it, or choose another output")
    if path.exists() and not path.is_dir():
        raise UserError(f"output is {path}, which is a file")
    if any(p.name != LOCK_FILE and p.suffix != UNFINISHED for p in path.glob("*")):
        raise UserError(f"{path} is not empty; choose another output")


def create(config: Config, overrides: Sequence[str]) -> None:
    path = Path(config.output)
    require_unused(path)
    path.mkdir(parents=True, exist_ok=True)
    with locked(path):
        require_unused(path)
        description = RunDescription(
            format=FORMAT,
            id=uuid.uuid4().hex,
            packages={name: _version(name) for name in _PACKAGES},
            overrides=tuple(overrides),
            config=config.model_dump(),
        )
        write_atomically(path / RUN_FILE, record_bytes(description, indent=1))


class RunFolder:
    """An existing run, at its last sound round. Hold `locked` while using it."""

    def __init__(self, config: Config, writer: Writer) -> None:
        self.config, self.writer, self.path = config, writer, Path(config.output)
        self.memory = StateStore(self.path / MEMORY, writer)
        self.warnings: list[str] = []
        self.federation = FederationState(run=StoredRun.open(self.path, with_status=False).id)
        self.server: State | None = None
        header = (GROUP_LOG_HEADER if config.has_groups else LOG_HEADER).encode()
        empty_logs = {LOG_FILE: header, ROUNDS_FILE: b""}
        if config.steers_apart:
            empty_logs[STEERING_FILE] = header
        # For each log, the length and checksum of its committed part.
        self._marks = {name: [len(text), zlib.crc32(text)] for name, text in empty_logs.items()}
        self._round, self._notes = 0, self.federation.notes
        self._restore()
        # Readers trust the status, so it must never promise more than the logs hold.
        if not self._round:
            for name, text in empty_logs.items():
                write_atomically(self.path / name, text)
        self.set_status("running")
        self._discard_uncommitted()

    def history(self) -> Tracker:
        stored = StoredRun.open(self.path)
        return replay(stored.log(), stored.thresholds, load_metrics(self.config.metrics))

    def steering(self) -> Tracker | None:
        if not self.config.steers_apart:
            return None
        stored = StoredRun.open(self.path)
        return replay(stored.steering_log(), stored.thresholds, load_metrics(self.config.metrics))

    def commit(self, federation: FederationState, server: State, record: RoundRecord) -> None:
        """Returns at once, unless the commit before is still being written."""
        # "ledger" is the stored formats' key for the federation's state.
        values = {"ledger": federation.model_dump(mode="json"), "server": server.values}

        def write() -> None:
            texts = {
                LOG_FILE: format_rows(record.rows),
                STEERING_FILE: format_rows(record.steering_rows),
                ROUNDS_FILE: json.dumps(record.as_json()) + "\n",
            }
            marks = {name: self._append(name, texts[name]) for name in self._marks}
            save_state(
                self._checkpoint(record.round), State(server.arrays, values | {"logs": marks})
            )
            self._marks, self._round, self._notes = marks, record.round, values["ledger"]["notes"]
            self.set_status("running")
            self._checkpoint(record.round - KEPT_CHECKPOINTS).unlink(missing_ok=True)

        self.writer.submit_after_previous(write)

    def set_status(self, state: str, error: str | None = None) -> None:
        log, rounds, steering = (self._marks.get(name, [0])[0] for name in _LOGS)
        total, notes = self.config.scenario.total_rounds, tuple(self._notes)
        status = Status(state, self._round, total, error, log, rounds, notes, steering)
        write_atomically(self.path / STATUS_FILE, record_bytes(status, indent=1))

    def _append(self, name: str, text: str) -> list[int]:
        data, (length, checksum) = text.encode(), self._marks[name]
        with (self.path / name).open("ab") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        return [length + len(data), zlib.crc32(data, checksum)]

    def _checkpoint(self, round_: int) -> Path:
        return self.path / CHECKPOINTS / f"{round_:06d}.safetensors"

    def _checkpoints(self) -> list[Path]:
        return sorted((self.path / CHECKPOINTS).glob("[0-9]*.safetensors"), reverse=True)

    def _restore(self) -> None:
        for path in self._checkpoints():
            try:
                state = load_state(path)
                federation = FederationState.model_validate(state.values["ledger"])
                self._verify(state.values["logs"], federation)
            except Unreadable as error:
                self.warnings.append(str(error))
                continue
            self.federation, self.server = federation, State(state.arrays, state.values["server"])
            self._marks, self._round, self._notes = (
                state.values["logs"],
                federation.round,
                federation.notes,
            )
            return
        if self.warnings and self._checkpoints() != [self._checkpoint(1)]:
            raise UserError("no checkpoint is sound: " + "; ".join(dict.fromkeys(self.warnings)))
        if not self.warnings and last_status(self.path).round:
            raise UserError(f"{self.path / CHECKPOINTS} is empty, so the run cannot go on")

    def _verify(self, marks: dict[str, Any], federation: FederationState) -> None:
        for name, (length, checksum) in marks.items():
            path = self.path / name
            if not path.exists() or zlib.crc32(path.read_bytes()[:length]) != checksum:
                raise Unreadable(f"{path} is not as it was committed")
        for key, versions in federation.memory.items():
            self.memory.read(key, versions[-1])

    def _discard_uncommitted(self) -> None:
        for path in self._checkpoints():
            if not self._round - KEPT_CHECKPOINTS < int(path.stem) <= self._round:
                path.unlink()
        for path in list(self.path.rglob(f"*{UNFINISHED}")):
            path.unlink(missing_ok=True)
        for name, (length, _) in self._marks.items():
            os.truncate(self.path / name, length)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # under `flwr run`, faircfl itself is not installed
        return None
