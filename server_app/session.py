"""A session is one stretch of a run, from opening its folder to its end or an interruption."""

import shlex
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from flwr.serverapp import Grid

from client_app.out_of_memory import explaining_memory
from client_app.protocol.replies import PartitionRow
from client_app.protocol.requests import SiteTask
from continual.building import method_of
from continual.data.scenario.parts import held_out_of
from continual.data.types import HeldOutClient
from continual.runtime.numbered_models import model_numbers
from continual.runtime.storage import Writer
from continual.state import State
from faircfl.config.digests import code_digests
from faircfl.core.errors import Diverged, UserError
from server_app.display import Display, waiting_line
from server_app.opening import OpenedRun
from server_app.results.final import final_results
from server_app.results.held_out import score_held_out
from server_app.results.run_results import Results
from server_app.store.code_record import record_code
from server_app.store.data_record import save_data_record, stored_data_record
from server_app.store.models import MODEL_FILE, newest_model, publish, read_model
from server_app.store.partition import partition_rows
from server_app.store.pruning import prune
from server_app.store.records import Final, RunDescription, read_record
from server_app.store.run_folder import RunFolder, locked
from server_app.store.status_file import site_health
from server_app.store.stored_run import RUN_FILE, ImagesByLabel, StoredRun, is_finished
from server_app.store.write_failures import (
    clear_write_failure,
    mark_write_failure,
    marking_write_failure,
)
from server_app.withdrawal.leaving import let_leave
from server_app.withdrawal.receipts import settle_withdrawals
from strategies.callbacks import CallbackLike, Callbacks, RunStart, load_callbacks
from strategies.evaluation_logs import EvaluationLogs
from strategies.exchange import Stopped
from strategies.roster.departures import NoSiteRemains, SitesLeft
from strategies.roster.health import Health
from strategies.round import RoundRecord
from strategies.strategy import FairStrategy

SAMPLES_PER_CLASS = 8


class Interrupted(KeyboardInterrupt):
    """The run was stopped on request. The text says how to go on."""


class Session:
    """A session runs the strategy, and is the `Observer` that stores and shows what it does.

    Attributes:
        stop: set this, from any thread, to end the run at its next exchange with the nodes.
    """

    def __init__(
        self,
        folder: RunFolder,
        task: SiteTask,
        display: Display,
        callbacks: Callbacks,
        held_out: Sequence[HeldOutClient] = (),
    ) -> None:
        self._held_out = held_out  # they are on no node, and the strategy never hears of them
        self.stop = threading.Event()
        self._folder, self._task, self._display, self._callbacks = folder, task, display, callbacks
        self._config, self._federation = folder.config, folder.federation
        self._saved_partition: list[PartitionRow] = []
        self._is_waiting = self._began_past_plan = False
        self._newest_model: State | None = None

    def run(self, grid: Grid) -> None:
        """Play the rounds that are left on these nodes, and finish the run."""
        self._introduce()
        self._take_up()
        strategy, federation = self._strategy(), self._federation
        settings = self._config.model_dump()
        self._callbacks.start(
            RunStart(federation.run, self._folder.path, settings, federation.round + 1)
        )
        while True:
            try:
                return self._play(strategy, grid)
            except SitesLeft as news:
                self._withdraw(news.nodes)
                strategy = self._strategy(connected=news.staying)
            except NoSiteRemains:
                return self._finish_without_sites(strategy)

    @property
    def folder(self) -> RunFolder:
        """This is the run's folder, which is opened anew whenever a site has left."""
        return self._folder

    def _play(self, strategy: FairStrategy, grid: Grid) -> None:
        with explaining_memory():
            strategy.start(grid)
        metric_errors = self._finish(strategy)
        self._show_results(strategy)
        if metric_errors:
            advice = (
                "The run is finished. Mend the metric, and give it to the report with --metric."
            )
            raise UserError("\n".join([*metric_errors, advice]))

    def _withdraw(self, nodes: Mapping[str, int]) -> None:
        """Go back to the last committed round, and withdraw these sites from it."""
        writer = self._folder.writer
        writer.wait()
        self._folder.set_state("running")
        with explaining_memory():
            for site, node in sorted(nodes.items()):
                self.tell(f"{site} has left, and is withdrawn")
                let_leave(self._config, site, node)
        self._folder = RunFolder(self._config, writer, real_sites=self._task.simulation is None)
        self._federation = self._folder.federation
        self._is_waiting, self._newest_model = False, None
        self._take_up()

    # Before the rounds

    def _take_up(self) -> None:
        """Complete whatever was left undone after the folder's last checkpoint."""
        self._record_code()
        self._extend_plan()
        self._republish_model()
        if self._task.simulation is None:
            settle_withdrawals(self._folder.path, self._federation)
        self._federation.free_states(model_numbers(self._folder.path))

    def _introduce(self) -> None:
        for fault in self._folder.faults:
            self.tell(f"going back a round, because {fault}")
        resumed = f", after round {self._federation.round}" if self._federation.round else ""
        self.tell(f"run folder: {self._folder.path}{resumed}")

    def _record_code(self) -> None:
        digests = code_digests(self._config)
        for note in record_code(self._folder.path, digests, self._federation.round):
            self._federation.note(note)

    def _extend_plan(self) -> None:
        """Make the rounds open-ended if there is, or may come, more data than was planned for."""
        federation = self._federation
        is_over = federation.is_past(self._config.scenario)
        if self._task.simulation is None:
            description = read_record(RunDescription, self._folder.path / RUN_FILE)
            federation.open_ended |= is_over or self._config.service or description.open_ended
        elif record := stored_data_record(self._folder.path):
            federation.open_ended |= record.pending
            for note in record.notes:
                federation.note(note)
        self._began_past_plan = is_over

    def _republish_model(self) -> None:
        """Write the last round's model again, in case a kill came between it and the checkpoint."""
        server, federation = self._folder.server, self._federation
        if server is not None and _has_learnt(self._folder) and self._last_round_left_model:
            publish(self._folder.path, newest_model(method_of(self._config), server, federation))

    def _strategy(self, connected: int | None = None) -> FairStrategy:
        folder = self._folder
        sites = folder.status.sites.items()
        contacts = {name: site.last_contact for name, site in sites if site.last_contact}
        return FairStrategy(
            self._config,
            self._task,
            federation=self._federation,
            server=folder.server,
            logs=EvaluationLogs(self._config, folder.replay_log(), folder.replay_steering_log()),
            store=folder.memory,
            health=Health(contacts, connected),
            observer=self,
            stop=self.stop,
        )

    # What the strategy calls; see `Observer`

    def tell(self, news: str) -> None:
        self._display.tell(news)

    def joined(self, strategy: FairStrategy) -> None:
        notices = StoredRun.open(self._folder.path, with_status=False).notices
        for line in (*notices, *self._federation.all_notes):
            self.tell(str(line))

    def commit(self, strategy: FairStrategy, record: RoundRecord) -> None:
        folder, server = self._folder, strategy.server
        scenario, federation = self._config.scenario, self._federation
        ends_task = federation.tick(record.round) % scenario.rounds_per_task == 0 or record.model
        if ends_task and record.task is not None and (images := _generated_images(strategy)):
            folder.save_samples(record.task, images)
        self._save_partition(strategy)
        for member in federation.members.values():
            member.record_scores()
        model = newest_model(strategy.method, server, self._federation) if record.model else None
        folder.commit(server, record, site_health(federation, strategy.health), model)
        has_known_end = not (self._began_past_plan or strategy.schedule.skips_idle_rounds)
        self._display.round(record, federation.planned_rounds(scenario) if has_known_end else None)
        if self._callbacks:  # they are promised a round that is on disk
            folder.writer.wait()
            self._callbacks.round(record)
        self._deliver_model(strategy, model)  # last, since it may find that a site has left

    def working(self, strategy: FairStrategy) -> None:
        if self._is_waiting:  # meanwhile, the user may have deleted old models
            self._federation.free_states(model_numbers(self._folder.path))
        self._is_waiting = False
        self._report("running", strategy)

    def waiting(self, strategy: FairStrategy) -> None:
        if not self._is_waiting:
            final, metric_errors = self._final_results(strategy)
            self._folder.save_final(final)
            self.tell("\n".join([*metric_errors, waiting_line(self._config)]))
        self._is_waiting = True
        self._deliver_model(strategy)
        self._report("waiting", strategy)

    def _deliver_model(self, strategy: FairStrategy, new: State | None = None) -> None:
        """Give real sites a `new` model, or the newest if they were away when it was made."""
        federation = self._federation
        if self._task.simulation is not None or not federation.models or federation.awaits_scoring:
            return
        self._folder.writer.wait()  # a site must not get a model that a crash could take back
        path = self._folder.path
        if new is None and self._newest_model is None and (path / MODEL_FILE).exists():
            new = read_model(path, path / MODEL_FILE)
        self._newest_model = new or self._newest_model
        if self._newest_model:
            strategy.roster.deliver(self._newest_model)

    def _save_partition(self, strategy: FairStrategy) -> None:
        """Store the partition, which grows when a real site starts a task, if it has changed."""
        rows = strategy.roster.partition()
        if rows == self._saved_partition:
            return
        self._saved_partition, present = rows, {(row.client, row.task) for row in rows}
        stored = StoredRun.open(self._folder.path, with_status=False).partition()
        begun = {name: member.task for name, member in self._federation.members.items()}
        deleted = [
            row
            for row in map(PartitionRow._make, partition_rows(stored))
            if (row.client, row.task) not in present and row.task <= begun.get(row.client, 0)
        ]
        self._folder.save_partition(sorted([*deleted, *rows], key=lambda row: row[:2]))

    def _report(self, state: str, strategy: FairStrategy) -> None:
        self._folder.report(state, site_health(self._federation, strategy.health))

    # After the rounds

    def _final_results(self, strategy: FairStrategy) -> tuple[Final, list[str]]:
        final, metric_errors = final_results(self._federation, strategy.logs.history)
        if self._held_out:
            final = replace(final, held_out=score_held_out(strategy, self._held_out))
        return final, metric_errors

    def _finish(self, strategy: FairStrategy) -> list[str]:
        """Store the results, mark the run as finished, and return why any user's metric failed."""
        folder, federation = self._folder, self._federation
        final, metric_errors = self._final_results(strategy)
        if federation.unpublished and not self._last_round_left_model:  # sites left in mid-period
            federation.number_model(federation.round, strategy.method.personal)
            folder.amend(strategy.server)
            self._newest_model = newest_model(strategy.method, strategy.server, federation)
            publish(folder.path, self._newest_model)
        self._deliver_model(strategy)
        folder.save_final(final)
        self._report("finished", strategy)
        if (record := stored_data_record(folder.path)) and record.pending:
            save_data_record(folder.path, record.model_copy(update={"pending": False}))
        prune(folder.path, federation)
        return metric_errors

    def _finish_without_sites(self, strategy: FairStrategy) -> None:
        final, metric_errors = self._final_results(strategy)
        self._folder.save_final(final)
        self._report("finished", strategy)
        self.tell("\n".join([*metric_errors, "every site has left, so the run is finished"]))

    def _show_results(self, strategy: FairStrategy) -> None:
        """Print the closing table, and give its figures to the callbacks."""
        if choices := strategy.method.choices_made(strategy.setup, strategy.server):
            self.tell(choices)
        if self._display.quiet and not self._callbacks:
            return
        stored = StoredRun.open(self._folder.path)
        # The user's metrics are read back as they were stored, and not computed again.
        audit = replace(strategy.logs.history.audit(), metrics={}, design=stored.design)
        results = Results(audit, stored)
        self._display.closing_table(self._config.scenario.kind, results)
        self.tell(f"next: faircfl report {shlex.quote(str(stored.path))}")
        self._callbacks.end(results.figures)

    @property
    def _last_round_left_model(self) -> bool:
        return self._federation.round in self._federation.models


@contextmanager
def session(
    run: OpenedRun,
    writer: Writer,
    resume: str,
    quiet: bool = False,
    callbacks: Sequence[CallbackLike] = (),
) -> Iterator[Session]:
    """Lock and open a run's folder, and record there any error that ends the session.

    Args:
        run: the run.
        writer: does the folder's writes. Clients in this process share it.
        resume: the command that resumes the run, for the advice after an error.
        quiet: whether to print nothing.
        callbacks: these are called after the ones that the configuration names.

    Raises:
        Interrupted: if the run was stopped on request.
        UserError: with the cause and some advice, for bad input or a failure of the system.
    """
    config = run.config
    all_callbacks = Callbacks([*load_callbacks(config.callbacks), *callbacks])
    with locked(Path(config.output)):
        with marking_write_failure(Path(config.output)):
            folder = RunFolder(config, writer, real_sites=run.task.simulation is None)
            display = Display(quiet)
        clear_write_failure(folder.path)
        held_out = held_out_of(run.clients.unguarded) if run.clients else ()
        current = Session(folder, run.task, display, all_callbacks, held_out)
        try:
            yield current
        except BaseException as error:
            current.stop.set()
            folder = current.folder
            display.close()
            all_callbacks.abandon()
            if is_finished(folder.path):
                raise
            if isinstance(error, KeyboardInterrupt | SystemExit | Stopped):
                _record_end(folder, "interrupted")
                raise Interrupted(_advice_to_resume(resume)) from None
            if isinstance(error, UserError | OSError):
                _record_end(folder, "failed", str(error))
                advice = _advice_after(error, folder, run, resume)
                raise UserError(f"{error}\n{advice}") from error.__cause__
            _record_end(folder, "failed", repr(error))
            raise


def _record_end(folder: RunFolder, state: str, cause: str | None = None) -> None:
    """Write the last status if that is possible. The disk may be why the run has ended."""
    with suppress(OSError):
        folder.writer.wait()
    try:
        folder.set_state(state, cause)
    except OSError as error:
        mark_write_failure(folder.path, error)


def _advice_to_resume(command: str) -> str:
    return f"Committed rounds are safe. To go on: {command}"


def _advice_after(error: Exception, folder: RunFolder, run: OpenedRun, resume: str) -> str:
    """Return what to do about a failed run. A resume is advised only if it could succeed."""
    if not isinstance(error, UserError):
        return _advice_to_resume(resume)
    # A real site can be mended, but a simulation that could never train would fail again.
    has_rounds_left = (
        folder.federation.planned_rounds(run.config.scenario) != folder.federation.round
    )
    may_yet_learn = run.task.simulation is None and has_rounds_left
    if not _has_learnt(folder) and not may_yet_learn:
        return "Nothing was learnt. Mend that, and start a new run."
    if isinstance(error, Diverged):
        return "A resume would keep that setting, so start a new run."
    return (
        "Committed rounds are safe. A resume keeps the method's settings, so if one of them is the "
        f"cause, start a new run. To go on after mending any other: {resume}"
    )


def _has_learnt(folder: RunFolder) -> bool:
    agreement = folder.federation.agreement
    return bool(agreement and agreement.known)


def _generated_images(strategy: FairStrategy) -> ImagesByLabel:
    """Return a few of the method's synthetic images of each class, if it can make any."""
    method, setup = strategy.method, strategy.setup
    if setup.spec.kind != "image":
        return {}
    with method.seeded(setup, "illustration"):
        samples = method.illustrate(setup, strategy.server, SAMPLES_PER_CLASS)
    images = {}
    for index, x in samples.items():
        pixels = np.rint(127.5 * (x + 1)).clip(0, 255)  # from [-1, 1]
        images[strategy.agreement.labels[index]] = np.ascontiguousarray(pixels, dtype=np.uint8)
    images.pop("__metadata__", None)  # safetensors keeps this key for itself
    return images
