"""Writing a run folder, one whole round at a time, and taking it up again.

A commit appends to the logs, then writes a checkpoint that says how much of them it covers.
The checkpoint is the commit point: a resume cuts the logs back to the newest one that is sound.
"""

import json
import os
import shlex
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from filelock import FileLock, Timeout

from continual.data.names import listed
from continual.runtime.storage import (
    UNFINISHED,
    StateStore,
    Writer,
    write_atomically,
)
from continual.state import State
from faircfl.config.plan import RunPlan
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from fairness import GROUP_LOG_HEADER, LOG_HEADER, Tracker, format_rows, replay
from fairness.figures import load_metrics
from server_app.store.checkpoints import MEMORY, Checkpoints
from server_app.store.migrations.folders import upgrade
from server_app.store.models import publish
from server_app.store.records import FORMAT, RunDescription, Status, record_bytes
from server_app.store.status_file import Sites, covering, patience, progress, write_status
from server_app.store.stored_run import (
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
KEPT_CHECKPOINTS = 2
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
    # A status alone is that of a run which failed before it had a folder.
    ours = (LOCK_FILE, STATUS_FILE) if last_status(path).state == "failed" else (LOCK_FILE,)
    if any(p.name not in ours and p.suffix != UNFINISHED for p in path.glob("*")):
        raise UserError(f"{path} is not empty; choose another output")


def create(plan: RunPlan) -> None:
    path = Path(plan.config.output)
    require_unused(path)
    path.mkdir(parents=True, exist_ok=True)
    with locked(path):
        require_unused(path)
        (path / STATUS_FILE).unlink(missing_ok=True)
        description = RunDescription(
            format=FORMAT,
            id=uuid.uuid4().hex,
            packages={name: _version(name) for name in _PACKAGES},
            overrides=plan.overrides,
            notices=plan.notices,
            config=plan.config.model_dump(),
        )
        write_atomically(path / RUN_FILE, record_bytes(description, indent=1))


def record_early_failure(path: Path, cause: str) -> None:
    """For a run that nobody may be watching. A folder that is in use is left alone."""
    with suppress(UserError, OSError):
        require_unused(path)
        write_status(path, Status("failed", error=cause))


class RunFolder:
    """An existing run, at its last sound round. Hold `locked` while using it."""

    def __init__(self, config: Config, writer: Writer) -> None:
        self.config, self.writer, self.path = config, writer, Path(config.output)
        self.memory = StateStore(self.path / MEMORY, writer)
        self.federation = FederationState(run=StoredRun.open(self.path, with_status=False).id)
        self.server: State | None = None
        header = (GROUP_LOG_HEADER if config.has_groups else LOG_HEADER).encode()
        empty_logs = {LOG_FILE: header, ROUNDS_FILE: b""}
        if config.steers_apart:
            empty_logs[STEERING_FILE] = header
        self._marks = {name: [len(text), zlib.crc32(text)] for name, text in empty_logs.items()}
        self._checkpoints, before = Checkpoints(self.path), last_status(self.path)
        self.warnings = self._checkpoints.warnings
        self._restore()
        upgrade(self.path)
        # Readers trust the status, so it must never promise more than the logs hold.
        if not self.federation.round:
            for name, text in empty_logs.items():
                write_atomically(self.path / name, text)
        self.final_round = before.round if before.is_settled else 0
        self.status = progress(config, self.federation, before.sites)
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

    def commit(
        self,
        federation: FederationState,
        server: State,
        record: RoundRecord,
        seen: Sites | None = None,
        model: State | None = None,
    ) -> None:
        """Returns at once, unless the commit before is still being written.

        `model` is the numbered one that the round leaves, if it leaves one.
        """
        state = federation.model_dump(mode="json")
        status = progress(self.config, federation, seen or {})

        def write() -> None:
            texts = {
                LOG_FILE: format_rows(record.rows),
                STEERING_FILE: format_rows(record.steering_rows),
                ROUNDS_FILE: json.dumps(record.as_json()) + "\n",
            }
            marks = {name: self._append(name, texts[name]) for name in self._marks}
            self._checkpoints.save(state, server, marks)
            if model:
                publish(self.path, model)
            self._marks, self.status = marks, status
            self.set_status("running")
            self._checkpoints.path(record.round - KEPT_CHECKPOINTS).unlink(missing_ok=True)

        self.writer.submit_after_previous(write)

    def amend(self, federation: FederationState, server: State) -> None:
        """Replace the last round's checkpoint."""
        self.writer.wait()
        self._checkpoints.save(federation.model_dump(mode="json"), server, self._marks)

    def set_status(self, state: str, error: str | None = None) -> None:
        status = replace(
            covering(self.status, self._marks),
            state=state,
            error=error,
            final_round=self.final_round,
            patience=patience(self.config, state),
        )
        write_status(self.path, status)

    def _append(self, name: str, text: str) -> list[int]:
        data, (length, checksum) = text.encode(), self._marks[name]
        with (self.path / name).open("ab") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        return [length + len(data), zlib.crc32(data, checksum)]

    def _restore(self) -> None:
        if (found := self._checkpoints.newest()) is None:
            return
        if undone := self._checkpoints.undone_withdrawals(found.federation):
            command = shlex.join(["faircfl", "withdraw", str(self.path), undone[0]])
            raise UserError(
                f"the newest sound checkpoint is from before {listed(undone)} was withdrawn. "
                f"Withdraw it again, and then resume: {command}"
            )
        self.federation, self.server, self._marks = found.federation, found.server, found.marks

    def _discard_uncommitted(self) -> None:
        last = self.federation.round
        for path in self._checkpoints.paths():
            if not last - KEPT_CHECKPOINTS < int(path.stem) <= last:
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
