"""The Flower strategy: select, train, aggregate, evaluate, score, commit."""

import threading
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from client_app import messages
from client_app.joined_arrays import joined
from client_app.messages import Agreement, ClientRequest, record_of
from continual import fallbacks
from continual.data.names import printable
from continual.data.types import WARNING
from continual.devices import limit_threads, make_setup
from continual.memory import RoundMemory
from continual.methods.alone import method_of
from continual.methods.base import BadUpdate, Setup
from continual.seeding import numpy_generator
from continual.state import State, first_non_finite
from continual.storage import StateStore
from faircfl.config import plugins
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from fairness import Tracker
from strategies import previews, screening
from strategies.arrivals import Arrivals
from strategies.calibrating import calibrations, whom_to_ask
from strategies.evaluations import StandingEvaluations
from strategies.federation_state import FederationState, LastEvaluation
from strategies.messaging import Messenger, Requests
from strategies.roster import Roster
from strategies.round import Round, RoundRecord
from strategies.schedule import Schedule
from strategies.scoreboard import Scoreboard
from strategies.selectors.base import SelectionContext, Selector, checked_picks

SMALLEST_WAVE = 4
MOST_EVENTS = 1000  # in the run's notes, which a site's fallbacks must not swell without end


class Recorder(Protocol):
    def tell(self, news: str) -> None: ...

    def commit(self, strategy: "FairStrategy", record: RoundRecord) -> None: ...


class Monitor(Protocol):
    """Told of what happens between rounds."""

    def working(self, strategy: "FairStrategy") -> None:
        """Some node has failed to join, or a waiting service has found new data."""

    def waiting(self, strategy: "FairStrategy") -> None:
        """A service has looked for new data, and found none."""


class FairStrategy(Strategy):
    """Runs any method with any selector. Its state is `federation`, `server` and the logs.

    Flower's four hooks take only a round's number, so they find the rest of it in `round`.
    """

    setup: Setup
    agreement: Agreement

    def __init__(
        self,
        config: Config,
        federation: FederationState,
        server: State | None,
        history: Tracker,
        store: StateStore,
        recorder: Recorder,
        simulated: bool,
        stop: threading.Event | None = None,
        steering: Tracker | None = None,
        monitor: Monitor | None = None,
    ) -> None:
        self.config, self.federation, self.server = config, federation, server or State()
        self.history, self._scoreboard = history, Scoreboard(config, history, steering)
        self.method = method_of(config)
        self.selector: Selector = plugins.load(config, "strategy")
        self._store, self._recorder, self._simulated = store, recorder, simulated
        self._messenger = Messenger(stop or threading.Event())
        self.roster = Roster(config, federation, self._messenger, simulated)
        self.round = Round(RoundRecord(federation.round + 1))
        self._standing = StandingEvaluations()
        self._schedule, self._monitor = Schedule(config, federation), monitor

    def start(self, grid: Grid) -> Result:  # type: ignore[override]
        """Run the rounds that are left. Unlike Flower's, this loop can resume, retry and skip."""
        self._join(grid)
        skipped, record = 0, self.round.record
        while self._schedule.follows_plan or self._finds_work(grid):
            record = self.round.record
            with record.timing("total"):
                self._play(grid, self.round)
            self.federation.round = record.round
            if self.round.closes_period and self.agreement.known:
                record.model = self.federation.number_model(record.round, self.method.personal)
                self.federation.unpublished = False
            self.roster.review(grid, self.round)
            self._recorder.commit(self, record)
            self.round = Round(RoundRecord(record.round + 1))
            skipped = skipped + 1 if record.skipped else 0
            if skipped >= self.config.faults.max_skipped:
                raise UserError(
                    f"stopped after {skipped} rounds in a row with too few usable updates "
                    f"(faults.max_skipped). {_last_failure(record)}"
                )
        if not self.agreement.known:
            raise UserError(f"no round had enough usable updates. {_last_failure(record)}")
        return Result(arrays=record_of(self.method.release(self.server).arrays))

    def _finds_work(self, grid: Grid) -> bool:
        """Beyond the plan. A real service returns only when there is some."""
        federation, has_waited = self.federation, False
        while federation.open_ended or federation.unpublished:
            self._call_roll(grid, self.round)
            self.round.trains = self._schedule.has_work(self.round)
            if self.round.trains and has_waited:
                self._schedule.forgive()
            if self.round.trains or (federation.unpublished and self.round.present):
                if self._monitor and has_waited:
                    self._monitor.working(self)
                return True
            self.roster.review(grid, self.round)
            if self._simulated or not self.config.service:
                break
            if self._monitor:
                self._monitor.waiting(self)
            self._messenger.pause(self.config.poll_seconds)
            self.round, has_waited = Round(RoundRecord(federation.round + 1)), True
        return False

    def _call_roll(self, grid: Grid, round_: Round) -> None:
        present = self.roster.roll_call(grid, self.agreement, round_.record)
        round_.present, round_.is_called = {each.name: each for each in present}, True

    def _play(self, grid: Grid, round_: Round) -> None:
        """One round. Training is tried again, with new picks, until enough updates are usable."""
        record, faults = round_.record, self.config.faults
        while round_.trains and not record.trained and record.attempts <= faults.retries:
            if record.attempts and not self._simulated:
                self._messenger.pause(faults.retry_pause)
            record.attempts += 1
            if not round_.is_called:
                self._call_roll(grid, round_)
            round_.is_called = False
            self._preview(grid, round_)
            if len(round_.present) < faults.min_replies:
                continue
            arrays = record_of(self.method.broadcast(self.server).arrays)
            self.configure_train(record.round, arrays, ConfigRecord(), grid)
            updates = self._messenger.exchange_waves(grid, faults.timeout, not self._simulated)
            self.aggregate_train(record.round, updates)

        arrays = record_of(self.method.release(self.server).arrays)
        requests = self.configure_evaluate(record.round, arrays, ConfigRecord(), grid)
        with record.timing("evaluate"):
            replies = self._messenger.exchange(grid, requests, faults.timeout)
        self.aggregate_evaluate(record.round, replies)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Let the selector pick, and send each pick what the method has for it."""
        round_, method, members = self.round, self.method, self.federation.members
        rested = self.roster.rested(round_)
        context = SelectionContext(
            round=server_round,
            history=self._scoreboard.steering,
            candidates=self._schedule.overdue(round_, rested) or rested,
            count=self.config.scenario.clients_per_round,
            rng=numpy_generator(
                self.config.seed, "selection", server_round, round_.record.attempts
            ),
            losses={name: m.loss for name, m in members.items() if m.loss is not None},
        )
        state = self.federation.selector
        picks, round_.selector_state = checked_picks(self.selector, context, state, round_.present)
        round_.record.picks, memory = picks, RoundMemory(self._store, self.federation.memory)
        with method.seeded(self.setup, "instructions", server_round):
            instructions = {
                c: method.instructions(self.setup, self.server, memory, c, round_.present[c].task)
                for c, _ in picks
            }
        shared, names = method.broadcast(self.server), sorted(instructions)
        size = self._wave_size() if method.aggregates_in_turn else len(names) + 1
        waves = [
            self._requests(
                round_, shared, arrays, {c: instructions[c] for c in names[at : at + size]}
            )
            for at in range(0, len(names), size)
        ]
        return self._messenger.address_waves(messages.TRAIN, waves, self.config.faults.timeout)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message | None]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Merge the usable updates. The model is more than arrays, so it stays in `server`."""
        record, fewest = self.round.record, self.config.faults.min_replies
        waves, limit = self._messenger.sort_waves(replies), self.config.faults.max_reply_mb
        check = partial(self.method.check_update, self.setup, self.server)
        arrivals = Arrivals(self.round, waves, self.agreement.labels, limit, check)
        memory = RoundMemory(self._store, self.federation.memory, round_=server_round)
        in_turn, server = self.method.aggregates_in_turn, self.server
        given: Any = arrivals if in_turn else list(arrivals)
        if in_turn or len(given) >= fewest:
            seeded = self.method.seeded(self.setup, "aggregate", server_round)
            with record.timing("aggregate"), seeded:
                server = self.method.aggregate(self.setup, server, memory, given, server_round)
            record.seconds["aggregate"] -= arrivals.seconds * in_turn
        self._note_fallbacks(arrivals.fallbacks)
        updates, answered = arrivals.outlines, {each.client for each in arrivals.outlines}
        self.roster.bench((c for c, _ in record.picks if c not in answered), server_round)
        if len(updates) < fewest:
            return None, None
        if name := first_non_finite(server.arrays):
            record.fail("server", "aggregate", f"the updates made {name!r} NaN or infinite")
            self.roster.bench(answered, server_round)
            return None, None
        memory.keep(server_round)
        self.server, self.federation.selector = server, self.round.selector_state
        for update in updates:
            self.federation.members[update.client].trained(server_round, update.loss)
            self.agreement.known = sorted({*self.agreement.known, *update.classes})
        periods = {self.federation.members[client].period or "" for client in answered}
        self.federation.periods = sorted(periods.union(self.federation.periods) - {""})
        record.trained, self.federation.unpublished = sorted(answered), True
        record.losses = {u.client: u.loss for u in updates if u.loss is not None}
        return None, MetricRecord({"updates": len(updates)})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Every client that is present evaluates the model, unless its last answer stands."""
        round_, model = self.round, self.method.release(self.server)
        round_.closes_period = self._schedule.closes_period(round_)
        if round_.closes_period:
            round_.calibrating = whom_to_ask(round_.present, self.setup.capacity, self.config.seed)
        self._standing.use(
            (model.digest(), tuple(self.agreement.known), len(self.agreement.labels))
        )
        for client in round_.present:
            answer = self._standing.get(client, self._situation(round_, client))
            may_differ = self.config.faults.accept_changed_data or client in round_.calibrating
            round_.standing |= {client: answer} if answer and not may_differ else {}
        asked = dict.fromkeys(round_.present.keys() - round_.standing.keys(), State())
        requests = self._requests(round_, model, arrays, asked, with_roll_call=True)
        return self._messenger.address(messages.EVALUATE, requests, self.config.faults.timeout)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Turn the counts into rows of the logs, and score them."""
        record, members, scoreboard = self.round.record, self.federation.members, self._scoreboard
        deliveries, margins = list(self._messenger.sort(replies)), dict[str, messages.Evaluation]()
        self.roster.take_early_answers(deliveries, server_round)
        fresh = screening.answers(deliveries, messages.Evaluation, record, "evaluate")
        answers = {client: answer for client, answer, _ in fresh} | self.round.standing
        for client, answer in sorted(answers.items()):
            try:
                may_be_empty = "scores" in members[client].held_back
                scoreboard.take(self.round, client, answer, self.setup.capacity, may_be_empty)
                if answer.counts:
                    members[client].last = LastEvaluation.of(answer)
            except BadUpdate as error:
                record.fail(client, "evaluate", str(error))
            else:
                self._standing.keep(client, answer)
                margins |= {client: answer} if client in self.round.calibrating else {}
        self.federation.calibrations = calibrations(margins, members)
        # Selectors see only their log, and would pick again and again a client that is not in it.
        seen = record.steering_rows if self.config.steers_apart else record.rows
        evaluated = {row.client for row in seen}
        self.roster.bench(set(record.trained) - evaluated, server_round)
        for client in evaluated.intersection(record.trained):
            members[client].failures = 0
        return record.score(scoreboard.history, scoreboard.steering)

    def summary(self) -> None:
        config, scenario = self.config, self.config.scenario
        how = f"with {config.strategy['name']} selection"
        if config.train_alone:
            how = "at each client alone"
        rounds = "rounds while there is new data"
        if not self.federation.open_ended:
            rounds = f"{scenario.total_rounds} rounds"
        self._recorder.tell(
            f"{config.method['name']} {how} on {config.data['name']}, {scenario.kind}-incremental: "
            f"{len(self.federation.active)} clients, {rounds}, "
            f"on {self.setup.device.type}"
        )
        for note in (*config.notices, *self.federation.all_notes):
            self._recorder.tell(note)

    def _join(self, grid: Grid) -> None:
        limit_threads(self.config.threads)
        self._schedule.forgive()
        joining = partial(self._monitor.working, self) if self._monitor else lambda: None
        self.agreement = self.roster.gather(grid, self.round.record, self._recorder.tell, joining)
        setup = make_setup(self.config, self.agreement.spec, self.agreement.capacity)
        self.setup = replace(setup, real_sites=not self._simulated)
        if not self.federation.round:
            with self.method.seeded(self.setup, "initial"):
                self.server = self.method.initial(self.setup)
        self.summary()

    def _preview(self, grid: Grid, round_: Round) -> None:
        asked = dict.fromkeys(previews.due(round_, self.federation), State())
        if not (asked and self.agreement.known):
            return
        model, timeout = self.method.release(self.server), self.config.faults.timeout
        requests = self._requests(round_, model, record_of(model.arrays), asked, preview=True)
        outgoing = self._messenger.address(messages.EVALUATE, requests, timeout)
        with round_.record.timing("evaluate"):
            replies = self._messenger.exchange(grid, outgoing, timeout)
        previews.take(round_, self.federation, self._messenger.sort(replies), self.setup.capacity)

    def _situation(self, round_: Round, client: str) -> Hashable:
        member = self.federation.members[client]
        own = tuple(member.versions[-1:]) if self.method.personal else ()
        met = tuple(self._scoreboard.earlier_tasks(round_, client))
        return round_.present[client], met, own, member.min_count

    def _wave_size(self) -> int:
        """Enough to keep every worker of every simulated node busy."""
        nodes = len(self.roster.by_node(self.round.present)) if self._simulated else 1
        return max(SMALLEST_WAVE, self.setup.workers, 2 * nodes)

    def _note_fallbacks(self, of_nodes: list[tuple[str, str]]) -> None:
        found = [("the clients" if self._simulated else site, line) for site, line in of_nodes]
        found += [("the server", line) for line in fallbacks.drain()]
        for where, line in found[: max(0, MOST_EVENTS - len(self.federation.events))]:
            self.federation.note(f"{WARNING}A slower path ran at {where}. {printable(line[:300])}")

    def _requests(
        self,
        round_: Round,
        shared: State,
        arrays: ArrayRecord,
        own: Mapping[str, State],
        preview: bool = False,
        with_roll_call: bool = False,
    ) -> Requests:
        """A request for each node, with `shared` once and each of its clients' `own`."""
        # Counted for each client, as if it had its own node, so that engines agree.
        round_.record.bytes_down += len(own) * shared.nbytes + sum(s.nbytes for s in own.values())
        requests, carried = {}, (lambda record: record) if self._simulated else joined
        arrays = carried(arrays) if own else arrays
        for node, names in self.roster.by_node(own).items():
            clients = {
                name: ClientRequest(
                    task=round_.present[name].task,
                    met=self._scoreboard.earlier_tasks(round_, name),
                    versions=self.federation.members[name].kept_versions,
                    instructions=own[name].values,
                    calibrate=name in round_.calibrating,
                )
                for name in names
            }
            request = self.roster.request(
                round_.record,
                agreement=self.agreement,
                shared=shared.values,
                clients=clients,
                preview=preview,
                roll_call=self.roster.next_roll_call(names * with_roll_call, round_.record.round),
            )
            records = {messages.own_record(c): carried(record_of(own[c].arrays)) for c in names}
            requests[node] = (request, {messages.SHARED: arrays} | records)
        return requests


def _last_failure(record: RoundRecord) -> str:
    if not record.failures:
        return "Too few clients were reachable."
    return "In round {}, {client} failed: {cause}".format(record.round, **record.failures[-1])
