"""This module writes a run's folder, one whole round at a time, and takes it up again.

A commit appends to the logs, and then writes a checkpoint that says how much of them it covers.
The checkpoint is the commit point: a resume cuts the logs back to the newest one that is sound.
"""

import json
import os
import shlex
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import safetensors.numpy
from filelock import FileLock, Timeout

from continual.data.names import listed
from continual.runtime.storage import StateStore, Writer, delete_file, write_atomically
from continual.state import State
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.core.private import FILE_MODE, make_private
from fairness import Tracker, format_rows, replay
from fairness.figures import load_metrics
from fairness.log import log_header
from server_app.store.checkpoints import MEMORY_FOLDER, Checkpoints
from server_app.store.drafts import drafts
from server_app.store.migrations.folders import upgrade_format
from server_app.store.models import publish
from server_app.store.partition import format_partition
from server_app.store.records import Final, record_bytes
from server_app.store.status_file import (
    SiteStatuses,
    patience,
    status_of,
    with_log_lengths,
    write_status,
)
from server_app.store.stored_run import (
    FINAL_FILE,
    LOG_FILE,
    PARTITION_FILE,
    ROUNDS_FILE,
    STEERING_FILE,
    ImagesByLabel,
    StoredRun,
    last_status,
    samples_path,
)
from strategies.federation_state import FederationState
from strategies.round import RoundRecord

LOCK_FILE = ".lock"
KEPT_CHECKPOINTS = 2


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be a folder's only writer. The system frees the lock when the process dies in any way."""
    make_private(path)  # older releases left a run open to other accounts
    lock = FileLock(path / LOCK_FILE, mode=FILE_MODE, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"another process is writing to {path}") from None
    try:
        yield
    finally:
        lock.release()


class RunFolder:
    """This is a run's folder, open for writing. Hold `locked` while it is in use.

    Opening it goes back to its last sound round, discards all that came later, and marks the run
    as running.

    Attributes:
        config: the run's configuration.
        path: the folder.
        writer: does the writes in order, beside the next round's work.
        federation: the strategy's state, which the strategy goes on changing.
        server: the method's state when the folder was opened, or None before the first round.
        memory: what the method keeps on disk.
        status: the status as of the last commit or report.
        faults: why any checkpoints were passed over.
    """

    def __init__(self, config: Config, writer: Writer, real_sites: bool = False) -> None:
        self.config, self.path, self.writer = config, Path(config.output), writer
        self.federation = FederationState(run=StoredRun.open(self.path, with_status=False).id)
        self.server: State | None = None
        self.memory = StateStore(self.path / MEMORY_FOLDER, writer)
        self._checkpoints = Checkpoints(self.path)
        self.faults = self._checkpoints.faults
        empty_logs, before = _empty_logs(config, real_sites), last_status(self.path)
        self._marks = {name: [len(text), zlib.crc32(text)] for name, text in empty_logs.items()}
        self._final_round = before.round if before.is_settled else 0
        self._restore()

        upgrade_format(self.path)
        # Readers trust the status, so it must never promise more than the logs hold.
        if not self.federation.round:
            for name, text in empty_logs.items():
                write_atomically(self.path / name, text)
        self.status = status_of(config, self.federation, before.sites)
        self.set_state("running")
        self._discard_uncommitted()

    def replay_log(self) -> Tracker:
        """Return a tracker that has seen the committed rounds of the evaluation log."""
        stored = StoredRun.open(self.path)
        return replay(stored.log(), stored.thresholds, load_metrics(self.config.metrics))

    def replay_steering_log(self) -> Tracker | None:
        """Return a tracker that has seen the selector's own log, or None if it has none."""
        if not self.config.steers_apart:
            return None
        stored = StoredRun.open(self.path)
        return replay(stored.steering_log(), stored.thresholds, load_metrics(self.config.metrics))

    def commit(
        self, server: State, record: RoundRecord, sites: SiteStatuses, model: State | None
    ) -> None:
        """Store a round. This returns at once, unless the round before is still being written.

        Args:
            server: the method's state after the round.
            record: what happened in it.
            sites: the sites' contacts, absences and problems.
            model: the numbered model that the round leaves, if it leaves one.
        """
        federation = self.federation.model_dump(mode="json")
        status = status_of(self.config, self.federation, sites)

        def write() -> None:
            texts = {
                LOG_FILE: format_rows(record.rows),
                STEERING_FILE: format_rows(record.steering_rows),
                ROUNDS_FILE: json.dumps(record.as_json()) + "\n",
            }
            marks = {name: self._append(name, texts[name]) for name in self._marks}
            self._checkpoints.save(federation, server, marks)
            if model:
                publish(self.path, model)
            self._marks, self.status = marks, status
            self.set_state("running")
            delete_file(self._checkpoints.path(record.round - KEPT_CHECKPOINTS))

        self.writer.submit_after_previous(write)

    def amend(self, server: State) -> None:
        """Replace the last round's checkpoint, after a change to `federation` between rounds."""
        self.writer.wait()
        self._checkpoints.save(self.federation.model_dump(mode="json"), server, self._marks)

    def save_partition(self, rows: Sequence[Sequence[object]]) -> None:
        self._save_later(self.path / PARTITION_FILE, format_partition(rows))

    def save_samples(self, task: int, images: ImagesByLabel) -> None:
        self._save_later(samples_path(self.path, task), safetensors.numpy.save(images))

    def save_final(self, final: Final) -> None:
        """Store the results after the last round. The next status says that they are valid."""
        self.writer.wait()
        write_atomically(self.path / FINAL_FILE, record_bytes(final))
        self._final_round = self.federation.round

    def report(self, state: str, sites: SiteStatuses) -> None:
        """Write a status between two rounds, with the latest on the federation and its sites."""
        self.writer.wait()
        self.status = status_of(self.config, self.federation, sites)
        self.set_state(state)

    def set_state(self, state: str, error: str | None = None) -> None:
        """Write `status` with a new state, and with the cause if the run has failed."""
        status = replace(
            with_log_lengths(self.status, self._marks),
            state=state,
            error=error,
            final_round=self._final_round,
            patience=patience(self.config, state),
        )
        write_status(self.path, status)

    def _save_later(self, file: Path, data: bytes) -> None:
        self.writer.submit(lambda: write_atomically(file, data))

    def _append(self, name: str, text: str) -> list[int]:
        """Append to a log, and return its new length and checksum once that is on disk."""
        data, (length, checksum) = text.encode(), self._marks[name]
        with (self.path / name).open("ab") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        return [length + len(data), zlib.crc32(data, checksum)]

    def _restore(self) -> None:
        """Load the newest sound checkpoint, if there is one."""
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
            if int(path.stem) <= last - KEPT_CHECKPOINTS:
                delete_file(path)
        for path in drafts(self.path, self.federation):
            delete_file(path)
        for name, (length, _) in self._marks.items():
            os.truncate(self.path / name, length)


def _empty_logs(config: Config, real_sites: bool) -> dict[str, bytes]:
    """Return what each of the run's logs holds before the first round, by its file name."""
    grouped, noisy = config.has_groups, config.epsilon is not None
    logs = {LOG_FILE: log_header(grouped, noisy and real_sites).encode(), ROUNDS_FILE: b""}
    if config.steers_apart:
        logs[STEERING_FILE] = log_header(grouped, noisy).encode()
    return logs
