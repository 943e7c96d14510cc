"""One stretch of a run, from opening its folder to its end or an interruption."""

import shlex
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from flwr.serverapp import Grid

from client_app.hosted import CLIENTS_FOLDER
from client_app.out_of_memory import explaining_memory
from client_app.protocol import PartitionRow, SiteTask
from continual.building import method_of
from continual.methods.alone import MEMORY_FOLDER
from continual.methods.base import Method
from continual.runtime.storage import StateStore, Writer, write_atomically
from continual.state import State
from faircfl.config.schema import Config
from faircfl.core.errors import Diverged, UserError
from fairness import Audit, Metric, Tracker
from fairness.metrics import MetricError
from server_app.display import Display
from server_app.opening import OpenedRun
from server_app.results.figures import Results
from server_app.store.data_record import save_record, stored_record
from server_app.store.models import newest_model, publish
from server_app.store.partition import format_partition
from server_app.store.records import Final, record_bytes
from server_app.store.run_folder import RunFolder, locked
from server_app.store.status_file import Sites, progress, sightings
from server_app.store.stored_run import (
    FINAL_FILE,
    PARTITION_FILE,
    SAMPLES_FOLDER,
    StoredRun,
    is_finished,
)
from strategies.callbacks import CallbackLike, Callbacks, RunStart, load_callbacks
from strategies.evaluation_logs import EvaluationLogs
from strategies.exchange import Stopped
from strategies.roster.health import Health
from strategies.round import RoundRecord
from strategies.strategy import FairStrategy

SAMPLES_PER_CLASS = 8

Measured = dict[str, tuple[Metric, float | None]]


class Session:
    def __init__(
        self, folder: RunFolder, task: SiteTask, display: Display, callbacks: Callbacks
    ) -> None:
        self._folder, self._task, self._display, self.callbacks = folder, task, display, callbacks
        self.stop, self.simulated = threading.Event(), task.simulation is not None
        self._partition: list[PartitionRow] = []
        self._is_waiting = False

    def run(self, grid: Grid) -> None:
        folder, config = self._folder, self._folder.config
        for warning in folder.warnings:
            self.tell(f"going back a round, because {warning}")
        resumed = f", after round {folder.federation.round}" if folder.federation.round else ""
        self.tell(f"run folder: {folder.path}{resumed}")
        self._take_up()
        sites = folder.status.sites.items()
        strategy = FairStrategy(
            config,
            self._task,
            federation=folder.federation,
            server=folder.server,
            logs=EvaluationLogs(config, folder.history(), folder.steering()),
            store=folder.memory,
            health=Health({name: site.last_contact for name, site in sites if site.last_contact}),
            observer=self,
            stop=self.stop,
        )
        federation = folder.federation
        start = RunStart(federation.run, folder.path, config.model_dump(), federation.round + 1)
        self.callbacks.start(start)
        with explaining_memory():
            strategy.start(grid)
        metrics, errors = _measured(strategy.logs.history)
        self._finish(strategy, metrics)
        if choices := strategy.method.choices_made(strategy.setup, strategy.server):
            self.tell(choices)
        if self.callbacks or not self._display.quiet:
            self._close(strategy.logs.history.audit())
        if errors:
            advice = (
                "The run is finished. Mend the metric, and give it to the report with --metric."
            )
            raise UserError("\n".join([*errors, advice]))

    def _close(self, result: Audit) -> None:
        stored = StoredRun.open(self._folder.path)
        # The user's metrics are read back as they were stored, and not computed again.
        results = Results(replace(result, metrics={}, design=stored.design), stored)
        self._display.closing_table(self._folder.config.scenario.kind, results)
        self.tell(f"next: faircfl report {shlex.quote(str(stored.path))}")
        self.callbacks.end(results.figures)

    def tell(self, news: str) -> None:
        self._display.tell(news)

    def joined(self, strategy: FairStrategy) -> None:
        notices = StoredRun.open(self._folder.path, with_status=False).notices
        for line in (*notices, *map(str, strategy.federation.all_notes)):
            self.tell(line)

    def commit(self, strategy: FairStrategy, record: RoundRecord) -> None:
        if record.round % strategy.config.scenario.rounds_per_task == 0 or record.model:
            self._illustrate(strategy, record)
        self._record_partition(strategy)
        federation, server = strategy.federation, strategy.server
        model = newest_model(strategy.method, server, federation) if record.model else None
        self._folder.commit(federation, server, record, self._seen(strategy), model)
        self._display.round(record)
        if self.callbacks:
            self._folder.writer.wait()
            self.callbacks.round(record)

    def working(self, strategy: FairStrategy) -> None:
        self._is_waiting = False
        self._report(strategy, "running")

    def waiting(self, strategy: FairStrategy) -> None:
        if not self._is_waiting:
            metrics, errors = _measured(strategy.logs.history)
            self._settle(strategy, metrics)
            self.tell("\n".join([*errors, waiting_line(strategy.config)]))
        self._is_waiting = True
        self._report(strategy, "waiting")

    def _record_partition(self, strategy: FairStrategy) -> None:
        """It grows when a real site starts a task."""
        if (rows := strategy.roster.partition()) != self._partition:
            self._partition, data = rows, format_partition(rows)
            path = self._folder.path / PARTITION_FILE
            self._folder.writer.submit(lambda: write_atomically(path, data))

    def _illustrate(self, strategy: FairStrategy, record: RoundRecord) -> None:
        if strategy.setup.spec.kind != "image" or record.task is None:
            return
        with strategy.method.seeded(strategy.setup, "illustration"):
            samples = strategy.method.illustrate(strategy.setup, strategy.server, SAMPLES_PER_CLASS)
        pixels = {
            strategy.agreement.labels[label]: np.ascontiguousarray(
                np.rint(127.5 * (x + 1)).clip(0, 255), dtype=np.uint8
            )
            for label, x in samples.items()
            if strategy.agreement.labels[label] != "__metadata__"  # safetensors' own key
        }
        if pixels:
            path = self._folder.path / SAMPLES_FOLDER / f"task-{record.task}.safetensors"
            self._folder.writer.submit(
                lambda: write_atomically(path, safetensors.numpy.save(pixels))
            )

    def _take_up(self) -> None:
        """Decide whether the plan still holds, and mend what a kill left undone."""
        folder, config, federation = self._folder, self._folder.config, self._folder.federation
        is_over = federation.round >= config.scenario.total_rounds
        if not self.simulated:
            federation.open_ended |= is_over or config.service
        elif record := stored_record(folder.path):
            federation.open_ended |= record.pending
            for note in record.notes:
                federation.note(note)
        if federation.open_ended or is_over:
            self._display.open_end()
        if folder.server is None or not (federation.agreement and federation.agreement.known):
            return
        if federation.models[-1:] == [federation.round]:
            publish(folder.path, newest_model(method_of(config), folder.server, federation))

    def _leave_model(self, method: Method, server: State) -> None:
        folder, federation = self._folder, self._folder.federation
        federation.number_model(federation.round, method.personal)
        folder.amend(federation, server)
        publish(folder.path, newest_model(method, server, federation))

    def _report(self, strategy: FairStrategy, state: str) -> None:
        folder = self._folder
        folder.writer.wait()
        folder.status = progress(folder.config, strategy.federation, self._seen(strategy))
        folder.set_status(state)

    def _seen(self, strategy: FairStrategy) -> Sites:
        return sightings(strategy.federation, strategy.health)

    def _settle(self, strategy: FairStrategy, metrics: Measured) -> None:
        folder = self._folder
        folder.writer.wait()
        write_atomically(folder.path / FINAL_FILE, record_bytes(_final(strategy, metrics)))
        folder.final_round = strategy.federation.round

    def _finish(self, strategy: FairStrategy, metrics: Measured) -> None:
        folder, federation = self._folder, strategy.federation
        if federation.unpublished and federation.models[-1:] != [federation.round]:
            self._leave_model(strategy.method, strategy.server)  # the sites left in mid-period
        self._settle(strategy, metrics)
        self._report(strategy, "finished")
        if (record := stored_record(folder.path)) and record.pending:
            save_record(folder.path, record.model_copy(update={"pending": False}))
        # Nothing will go back a round now.
        clients = StateStore(folder.path / CLIENTS_FOLDER, folder.writer)
        for name, member in federation.members.items():
            clients.prune(name, [*member.published, *member.versions[-1:]])
        for key, versions in federation.memory.items():
            folder.memory.prune(key, versions[-1:])
        # Only training needs it, and under ridge it is tens of MB for each client.
        shutil.rmtree(folder.path / CLIENTS_FOLDER / MEMORY_FOLDER, ignore_errors=True)


def waiting_line(config: Config) -> str:
    return f"waiting for new data, and looking every {config.poll_seconds:g} s"


def _measured(history: Tracker) -> tuple[Measured, list[str]]:
    """The user's metrics, and why any failed. That must not cost them the trained model."""
    if not history.metrics:
        return {}, []
    result, metrics, errors = history.audit(), {}, []
    for name, metric in result.metrics.items():
        try:
            value = result.figure(name)
        except MetricError as error:
            value = None
            errors.append(str(error))
        metrics[name] = (replace(metric, function=None), value)
    return metrics, errors


def _final(strategy: FairStrategy, metrics: Measured) -> Final:
    members, labels = sorted(strategy.federation.members.items()), strategy.agreement.labels
    last = {name: member.last for name, member in members if member.last}
    return Final(
        labels=labels,
        own={name: each.own for name, each in last.items()},
        bins={name: each.bins for name, each in last.items() if each.bins and len(labels) == 2},
        metrics=metrics,
    )


def _advice_after_failure(folder: RunFolder, simulated: bool, error: UserError, resume: str) -> str:
    """A real site can be mended, but a simulation that could never train would fail again."""
    agreement = folder.federation.agreement
    is_spent = folder.federation.round == folder.config.scenario.total_rounds
    if (simulated or is_spent) and not (agreement and agreement.known):
        return "Nothing was learnt. Mend that, and start a new run."
    if isinstance(error, Diverged):
        return "A resume would keep that setting, so start a new run."
    return (
        "Committed rounds are safe. A resume keeps the method's settings, so if one of them is the "
        f"cause, start a new run. To go on after mending any other: {resume}"
    )


class Interrupted(KeyboardInterrupt):
    """Its text says how to go on."""


@contextmanager
def session(
    run: OpenedRun,
    writer: Writer,
    resume: str,
    quiet: bool = False,
    callbacks: Sequence[CallbackLike] = (),
) -> Iterator[Session]:
    """Opens a run's folder, and records there how this stretch ends. `resume` is the command."""
    config = run.config
    followers = Callbacks([*load_callbacks(config.callbacks), *callbacks])
    with locked(Path(config.output)):
        folder, display = RunFolder(config, writer), Display(config.scenario.total_rounds, quiet)
        current = Session(folder, run.task, display, followers)
        try:
            yield current
        except BaseException as error:
            current.stop.set()
            display.close()
            followers.abandon()
            if is_finished(folder.path):
                raise
            stopped = isinstance(error, KeyboardInterrupt | SystemExit | Stopped)
            cause = str(error) if isinstance(error, UserError | OSError) else repr(error)
            with suppress(OSError):
                writer.wait()
            with suppress(OSError):  # the disk may be why it ended
                folder.set_status(*(("interrupted",) if stopped else ("failed", cause)))
            advice = f"Committed rounds are safe. To go on: {resume}"
            if stopped:
                raise Interrupted(advice) from None
            if isinstance(error, UserError):
                advice = _advice_after_failure(folder, current.simulated, error, resume)
            if isinstance(error, UserError | OSError):
                raise UserError(f"{cause}\n{advice}") from error.__cause__
            raise
