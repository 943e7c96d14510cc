"""The Flower strategy plays each round: it selects, trains, aggregates, evaluates and scores."""

import threading
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from client_app.protocol.replies import Evaluation
from client_app.protocol.requests import (
    Agreement,
    SiteTask,
)
from client_app.wire import record_of
from continual.building import make_setup, method_of
from continual.data.names import printable
from continual.methods.base import BadUpdate, Setup, Update
from continual.runtime import fallbacks
from continual.runtime.devices import limit_threads
from continual.runtime.memory import RoundMemory
from continual.runtime.storage import StateStore
from continual.state import State, first_non_finite
from faircfl.config.schema import Config
from faircfl.core.errors import Diverged, UserError
from faircfl.core.notes import warning
from strategies import screening
from strategies.arrivals import Arrivals
from strategies.bugs import stop_at_bug
from strategies.evaluation_logs import EvaluationLogs
from strategies.exchange import Delivery, Exchange, Requests
from strategies.federation_state import FederationState, LastEvaluation
from strategies.requests import RequestWriter
from strategies.room import with_room
from strategies.roster.base import Roster
from strategies.roster.health import Health
from strategies.roster.simulated import SimulatedRoster
from strategies.roster.sites import SiteRoster
from strategies.round import Round, RoundRecord
from strategies.schedule import Schedule
from strategies.scoring import Scoring
from strategies.standing_evaluations import StandingEvaluations
from strategies.turns import Turns

SMALLEST_WAVE = 4  # of clients whose updates are in memory together
MOST_EVENTS = 1000  # in the run's notes, which a site's fallbacks must not swell without end


class Observer(Protocol):
    """The observer stores a run's rounds, and keeps the user and the status informed."""

    def tell(self, news: str) -> None:
        """Show the user a line."""

    def joined(self, strategy: "FairStrategy") -> None:
        """The clients have joined, and the first round is about to start."""

    def commit(self, strategy: "FairStrategy", record: RoundRecord) -> None:
        """A round has been played, and must be stored."""

    def working(self, strategy: "FairStrategy") -> None:
        """Some node has failed to join, or a waiting service has found new data."""

    def waiting(self, strategy: "FairStrategy") -> None:
        """A service has looked for new data, and found none."""


class Aggregate(NamedTuple):
    """An aggregate is the outcome of one attempt at training, which is yet to be accepted."""

    server: State | None  # the method's next state, or None if too few updates were usable
    memory: RoundMemory  # what the method has put on disk with it
    updates: list[Update]  # the usable ones, without their arrays
    fallbacks: list[tuple[str, str]]  # a client of each node that took a slower path, and why


class FairStrategy(Strategy):
    """This strategy runs any method with any selector, and never asks which they are.

    It replaces Flower's `start`, which can neither resume nor retry. So the four hooks that it
    calls take a `Round` and the protocol's types, in place of a number and bare messages.

    Args:
        config: the run's configuration.
        task: what the nodes are told of it.
        federation: the server's state after the last committed round. It is kept up to date.
        server: the method's state after that round, or None for a new run.
        logs: the evaluation logs up to that round.
        store: the method's memory on disk.
        health: where contacts, absences and failures are noted.
        observer: stores the rounds, and hears of all else that happens.
        stop: once this is set, the run ends by raising `Stopped`.
    """

    # These exist once the clients have joined.
    roster: Roster
    agreement: Agreement
    setup: Setup
    _exchange: Exchange
    _requests: RequestWriter
    _scoring: Scoring

    def __init__(
        self,
        config: Config,
        task: SiteTask,
        *,
        federation: FederationState,
        server: State | None,
        logs: EvaluationLogs,
        store: StateStore,
        health: Health,
        observer: Observer,
        stop: threading.Event,
    ) -> None:
        self.config, self.federation, self.server = config, federation, server or State()
        self.logs, self.health = logs, health
        self.method = method_of(config)
        self._task, self._store, self._observer, self._stop = task, store, observer, stop
        self._real_sites = task.simulation is None
        self._standing = StandingEvaluations()
        self.learns_in_one_turn = self.method.learns_in_one_turn
        self.schedule = Schedule(config, federation, self._real_sites, self.learns_in_one_turn)
        self._turns = Turns(config, federation, self.schedule, logs.steering)

    def start(self, grid: Grid) -> Result:  # type: ignore[override]
        """Play the rounds that are left, and return the final model's arrays."""
        record = RoundRecord(self.federation.round + 1)
        self._join(grid, record)
        last_tried, skipped = record, 0
        while round_ := self._next_round(record):
            last = round_.record
            with last.timing("total"):
                self._play(round_)
            self._commit(round_)
            if round_.trains:
                last_tried = last
                skipped = skipped + 1 if last.skipped else 0
            if skipped >= self.config.faults.max_skipped:
                what = f"stopped after {skipped} rounds in a row with too few usable updates"
                raise _failure_of_run(f"{what} (faults.max_skipped).", last)
            record = RoundRecord(last.round + 1)
        if not self.agreement.known:
            raise _failure_of_run("no round had enough usable updates.", last_tried)
        return Result(arrays=record_of(self.method.release(self.server).arrays))

    def configure_train(self, round_: Round) -> list[Requests]:  # type: ignore[override]
        """Let the selector pick, and return the requests to its picks, in waves."""
        method, number = self.method, round_.record.round
        self._turns.assign(round_)
        memory, instructions = self._memory(), {}
        with method.seeded(self.setup, "instructions", number):
            for client, turn in round_.training.items():
                instruct = method.instructions
                if client in round_.correcting:
                    instruct = method.instructions_to_correct
                instructions[client] = instruct(self.setup, self.server, memory, client, turn.task)
        shared = method.broadcast(self.server)
        return [
            self._requests.training(round_, shared, {name: instructions[name] for name in wave})
            for wave in self._waves(round_, sorted(instructions))
        ]

    def aggregate_train(  # type: ignore[override]
        self, round_: Round, waves: Iterable[list[Delivery]]
    ) -> Aggregate:
        """Let the method merge the usable updates. Only the round's record is changed."""
        record, method, faults = round_.record, self.method, self.config.faults
        check = partial(method.check_update, self.setup, self.server)
        arrivals = Arrivals(round_, waves, self.agreement.labels, faults.max_reply_mb, check)
        memory = RoundMemory(self._store, self.federation.memory, round_=record.round)
        updates: Any = arrivals if method.aggregates_in_turn else list(arrivals)
        server = None
        if method.aggregates_in_turn or len(updates) >= faults.min_replies:
            training_before = record.seconds["train"]
            with record.timing("aggregate"), method.seeded(self.setup, "aggregate", record.round):
                server = method.aggregate(self.setup, self.server, memory, updates, record.round)
            # A method that takes its updates in turn spends some of that time waiting for them.
            record.seconds["aggregate"] -= record.seconds["train"] - training_before
        if len(arrivals.received) < faults.min_replies:
            server = None
        return Aggregate(server, memory, arrivals.received, arrivals.fallbacks)

    def configure_evaluate(self, round_: Round) -> Requests:  # type: ignore[override]
        """Return the requests to evaluate, for each present client whose answer may be new."""
        model = self.method.release(self.server)
        known, labels = tuple(self.agreement.known), len(self.agreement.labels)
        self._standing.use_model(
            (model.digest(), known, labels, repr(self.federation.deciding_calibrations))
        )
        for client in round_.present:
            answer = self._standing.get(client, self._situation(round_, client))
            if answer and not self.config.faults.accept_changed_data:
                round_.standing[client] = answer
        asked = round_.present.keys() - round_.standing.keys() - round_.uncalibrated
        return self._requests.evaluation(round_, model, asked)

    def aggregate_evaluate(  # type: ignore[override]
        self, round_: Round, deliveries: Iterable[Delivery]
    ) -> dict[str, Evaluation]:
        """Turn the clients' counts into the round's rows, and return the usable evaluations."""
        fresh = screening.answers(deliveries, Evaluation, round_.record, "evaluate")
        answers = {client: answer for client, answer, _ in fresh} | round_.standing
        usable = {}
        for client, answer in sorted(answers.items()):
            may_be_empty = "scores" in self.federation.members[client].held_back
            try:
                self.logs.add_rows(round_, client, answer, self.setup.capacity, may_be_empty)
            except BadUpdate as error:
                round_.record.fail(client, "evaluate", str(error))
            else:
                usable[client] = answer
        return usable

    def summary(self) -> None:
        """Tell the user in one line what this run is."""
        config, scenario = self.config, self.config.scenario
        how = f"with {config.strategy['name']} selection"
        if config.train_alone:
            how = "at each client alone"
        rounds = f"{scenario.total_rounds} rounds"
        if self.federation.open_ended or self.schedule.skips_idle_rounds:
            rounds = "rounds while there is something to learn"
        elif not scenario.learn_every_task:
            how += ", which may leave a task unlearnt (scenario.learn_every_task=false),"
        self._observer.tell(
            f"{config.method['name']} {how} on {config.data['name']}, {scenario.kind}-incremental: "
            f"{len(self.federation.active)} clients, {rounds}, on {self.setup.device.type}"
        )

    def make_room(self, classes: int) -> None:
        """Let the model have at least so many classes, or raise `UserError` and change nothing."""
        if classes > self.agreement.capacity:
            grown = with_room(self.method, self.setup, self.server, self._memory(), classes)
            (self.setup, self.server), self.agreement.capacity = grown, classes

    def can_correct(self, client: str, task: int) -> bool:
        """Return whether what the model has learnt from this task can be replaced."""
        return self.method.can_correct(self.setup, self.server, client, task)

    def _memory(self) -> RoundMemory:
        """Return the method's memory as of the last accepted round, for reading."""
        return RoundMemory(self._store, self.federation.memory)

    def _join(self, grid: Grid, record: RoundRecord) -> None:
        config, federation, observer = self.config, self.federation, self._observer
        limit_threads(config.threads)
        self.schedule.retry_stuck_clients()
        self._exchange = Exchange(grid, self._stop, self._real_sites)
        if not self._real_sites:  # a real site must not be able to stop the run
            self._exchange.watch(stop_at_bug)
        kind = SiteRoster if self._real_sites else SimulatedRoster
        self.roster = kind(
            config, self._task, federation, self._exchange, self.health, self.schedule, self
        )
        self.agreement = self.roster.gather(record, observer.tell, partial(observer.working, self))
        # The schema comes from the server's side, and may have grown since the last session.
        self.agreement.spec = replace(self.agreement.spec, table=self._task.tables.layout)
        self._requests = RequestWriter(
            federation, self.agreement, self.roster, self.logs, self.schedule
        )
        self._scoring = Scoring(self, self._requests, self._exchange, self._real_sites)
        setup = make_setup(config, self.agreement.spec, self.agreement.capacity)
        self.setup = replace(setup, real_sites=self._real_sites)
        if not federation.round:
            with self.method.seeded(self.setup, "initial"):
                self.server = self.method.initial(self.setup)
        self.summary()
        observer.joined(self)

    def _next_round(self, record: RoundRecord) -> Round | None:
        """Return the round to play, or None if the run is over. A real service waits for one."""
        if self.schedule.follows_plan:
            round_ = Round(record)
            if self.schedule.skips_idle_rounds:
                self._call_roll(round_)
                round_.trains = self.schedule.has_work(round_)
            return round_
        federation, has_waited = self.federation, False
        while federation.open_ended or federation.unpublished:
            round_ = Round(record)
            self._call_roll(round_)
            round_.trains = self.schedule.has_work(round_)
            if round_.trains and has_waited:
                self.schedule.retry_stuck_clients()
            must_publish = federation.unpublished and round_.present
            if round_.trains or must_publish or self.schedule.expects_work(round_):
                if has_waited:
                    self._observer.working(self)
                return round_
            self.roster.review(round_)
            if not (self._real_sites and self.config.service):
                break
            self._observer.waiting(self)
            self._exchange.pause(self.config.poll_seconds)
            record, has_waited = RoundRecord(record.round), True
        return None

    def _play(self, round_: Round) -> None:
        """Play one round. Training is tried again, with new picks, until it yields a model."""
        record, faults = round_.record, self.config.faults
        while round_.trains and not record.trained and record.attempts <= faults.retries:
            is_retry = record.attempts > 0
            if is_retry and self._real_sites:
                self._exchange.pause(faults.retry_pause)
            record.attempts += 1
            if is_retry or not round_.roll_was_called:
                self._call_roll(round_)
            self._scoring.preview(round_)
            if len(self.schedule.candidates(round_)) >= faults.min_replies:
                waves = self._exchange.ask_in_waves(self.configure_train(round_), faults.timeout)
                self._accept_training(round_, self.aggregate_train(round_, waves))

        self.schedule.pace(round_)
        round_.closes_period = self.schedule.closes_period(round_)
        round_.ends_run = self.schedule.ends_run(round_)
        if round_.closes_period:  # so that the round's scores are of the model that it leaves
            self._scoring.calibrate(round_)
        self._evaluate(round_)
        record.score(self.logs.history, self.logs.steering)
        self._turns.tell_outcome(round_)

    def _evaluate(self, round_: Round) -> None:
        """Fill the round's rows. A private simulation has both noisy and exact ones."""
        answers = {}
        if self.config.epsilon:
            self._scoring.evaluate_noisily(round_)
        if not self._scoring.is_only_noisy:
            deliveries = self._scoring.ask(round_, self.configure_evaluate(round_))
            self.roster.keep_early_answers(deliveries, round_.record.round)
            answers = self.aggregate_evaluate(round_, deliveries)
        self._accept_evaluations(round_, answers)

    def _call_roll(self, round_: Round) -> None:
        present = self.roster.roll_call(self.agreement, round_.record)
        round_.present, round_.roll_was_called = {each.name: each for each in present}, True

    def _accept_training(self, round_: Round, aggregate: Aggregate) -> None:
        """Make the aggregate the server's state if it is sound, and bench those who failed."""
        record, federation = round_.record, self.federation
        self._note_fallbacks(aggregate.fallbacks)
        answered = {update.client for update in aggregate.updates}
        self.schedule.bench([c for c, _ in record.picks if c not in answered], record.round)
        if aggregate.server is None:
            return
        if name := first_non_finite(aggregate.server.arrays):
            record.fail("server", "aggregate", f"the updates made {name!r} NaN or infinite")
            self.schedule.bench(answered, record.round)
            return
        aggregate.memory.commit(record.round)
        self.server, federation.selector = aggregate.server, round_.selector_state
        federation.record_training(aggregate.updates, record.round)
        federation.contributions = self.method.contributions(self.server)
        record.trained = sorted(answered)
        record.losses = {u.client: u.loss for u in aggregate.updates if u.loss is not None}

    def _accept_evaluations(self, round_: Round, answers: dict[str, Evaluation]) -> None:
        record, members = round_.record, self.federation.members
        for client, answer in answers.items():
            self._standing.keep(client, answer)
            if answer.counts:
                members[client].last = LastEvaluation.of(answer, members[client].last)
        # A selector sees only its log, and would pick again and again a client that is not in it.
        seen = record.steering_rows if self.config.steers_apart else record.rows
        evaluated = {row.client for row in seen}
        self.schedule.bench(set(record.trained) - evaluated, record.round)
        for client in evaluated.intersection(record.trained):
            members[client].failures = 0

    def _commit(self, round_: Round) -> None:
        record, federation = round_.record, self.federation
        federation.round = record.round
        if round_.closes_period and self.agreement.known:
            record.model = federation.number_model(record.round, self.method.personal)
            federation.unpublished = False
        self.roster.review(round_)
        self._observer.commit(self, record)

    def _situation(self, round_: Round, client: str) -> Hashable:
        """Return everything of the client's own that its evaluation depends on."""
        member = self.federation.members[client]
        own_state = tuple(member.versions[-1:]) if self.method.personal else ()
        earlier_tasks = tuple(self.logs.earlier_tasks(round_, client))
        changes = (*member.gone, *((each.task, each.number) for each in member.revisions))
        return round_.present[client], earlier_tasks, own_state, member.min_count, changes

    def _waves(self, round_: Round, picks: list[str]) -> list[list[str]]:
        """Divide the picks into waves that keep every worker of every simulated node busy."""
        if not self.method.aggregates_in_turn:
            return [picks]
        nodes = 1 if self._real_sites else len(self.roster.by_node(round_.present))
        size = max(SMALLEST_WAVE, self.setup.workers, 2 * nodes)
        return [picks[start : start + size] for start in range(0, len(picks), size)]

    def _note_fallbacks(self, at_nodes: list[tuple[str, str]]) -> None:
        found = [(site if self._real_sites else "the clients", line) for site, line in at_nodes]
        found += [("the server", line) for line in fallbacks.drain()]
        room = max(0, MOST_EVENTS - len(self.federation.events))
        for where, line in found[:room]:
            self.federation.note(warning(f"A slower path ran at {where}. {printable(line[:300])}"))


def _failure_of_run(what: str, last: RoundRecord) -> UserError:
    """Return the error that ends a run, with the last cause that its `last` round recorded."""
    if not last.failures:
        return UserError(f"{what} Too few clients were reachable.")
    failure = last.failures[-1]
    error = Diverged if failure["kind"] == "diverged" else UserError
    return error(f"{what} In round {last.round}, {failure['client']} failed: {failure['cause']}")
