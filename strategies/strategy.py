"""The Flower strategy: select, train, aggregate, evaluate, score, commit."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from client_app import messages
from client_app.messages import Agreement, Order, record_of
from conf import plugins
from conf.errors import UserError
from conf.schema import Config
from continual.devices import limit_threads, make_setup
from continual.memory import RoundMemory, with_version
from continual.methods.alone import method_of
from continual.methods.base import BadUpdate, Setup, Update
from continual.seeding import numpy_generator
from continual.state import State
from continual.storage import Shelf
from fairness import GroupRow, Row, Tracker
from strategies import screening
from strategies.ledger import LastEvaluation, Ledger, RoundRecord
from strategies.post import Post
from strategies.roster import Roster
from strategies.selectors.base import Ballot, Candidate, Selector


class Journal(Protocol):
    def tell(self, news: str) -> None: ...

    def commit(self, strategy: "FairStrategy", record: RoundRecord) -> None: ...


class FairStrategy(Strategy):
    """Runs any method with any selector. Its state is `ledger`, `server` and two trackers.

    `history` holds the log that is scored, and `steering` the one that the selector sees. They are
    one and the same unless `config.steers_apart`.
    """

    setup: Setup
    agreement: Agreement

    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        server: State | None,
        history: Tracker,
        shelf: Shelf,
        journal: Journal,
        simulated: bool,
        stop: threading.Event | None = None,
        steering: Tracker | None = None,
    ) -> None:
        self.config, self.ledger, self.history = config, ledger, history
        self.server = server or State()
        self.steering = history
        if config.steers_apart:
            self.steering = steering or Tracker(history.thresholds, history.metrics.values())
        self.method = method_of(config)
        self.selector: Selector = plugins.build("strategy", config.strategy)
        self._shelf, self._journal, self._simulated = shelf, journal, simulated
        self._post = Post(stop or threading.Event())
        self._roster = Roster(config, ledger, self._post, simulated)
        self._record = RoundRecord(ledger.round + 1)
        self._present: dict[str, Candidate] = {}
        self._selector_state = ledger.selector

    def partition(self) -> list[Any]:
        return self._roster.partition()

    def summary(self) -> None:
        config, scenario = self.config, self.config.scenario
        how = f"with {config.strategy['name']} selection"
        if config.train_alone:
            how = "at each client alone"
        self._journal.tell(
            f"{config.method['name']} {how} on {config.data['name']}, {scenario.kind}-incremental: "
            f"{len(self.ledger.members)} clients, {scenario.total_rounds} rounds, "
            f"on {self.setup.device.type}"
        )
        for note in self.ledger.notes:
            self._journal.tell(note)

    def start(self, grid: Grid) -> Result:  # type: ignore[override]
        """Run the rounds that are left. Unlike Flower's, this loop can resume, retry and skip."""
        limit_threads(self.config.threads)
        self.agreement = self._roster.gather(grid, self._record, self._journal.tell)
        self.setup = make_setup(self.config, self.agreement.spec, self.agreement.capacity)
        if not self.ledger.round:
            self.server = self.method.initial(self.setup)
        self.summary()
        skipped, record = 0, self._record
        while self.ledger.round < self.config.scenario.total_rounds:
            record = self._record
            with self._timing("total"):
                self._train(grid)
                self._evaluate(grid)
            self.ledger.round, self._record = record.round, RoundRecord(record.round + 1)
            self._journal.commit(self, record)
            skipped = 0 if record.trained else skipped + 1
            if skipped >= self.config.faults.max_skipped:
                raise UserError(
                    f"stopped after {skipped} rounds in a row with too few usable updates "
                    f"(faults.max_skipped). {_last_failure(record)}"
                )
        if not self.agreement.known:
            raise UserError(f"no round had enough usable updates. {_last_failure(record)}")
        return Result(arrays=record_of(self.method.release(self.server).arrays))

    def _train(self, grid: Grid) -> None:
        faults, record = self.config.faults, self._record
        while not record.trained and record.attempts <= faults.retries:
            if record.attempts and not self._simulated:
                self._post.pause(faults.retry_pause)
            record.attempts += 1
            present = self._roster.roll_call(grid, self.agreement, record)
            self._present = {candidate.name: candidate for candidate in present}
            if len(present) >= faults.min_replies:
                arrays = record_of(self.method.broadcast(self.server).arrays)
                outgoing = self.configure_train(record.round, arrays, ConfigRecord(), grid)
                with self._timing("train"):
                    replies = self._post.exchange(grid, outgoing, faults.timeout)
                self.aggregate_train(record.round, replies)

    def _evaluate(self, grid: Grid) -> None:
        arrays = record_of(self.method.release(self.server).arrays)
        outgoing = self.configure_evaluate(self._record.round, arrays, ConfigRecord(), grid)
        with self._timing("evaluate"):
            replies = self._post.exchange(grid, outgoing, self.config.faults.timeout)
        self.aggregate_evaluate(self._record.round, replies)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        record, members, present = self._record, self.ledger.members, self._present
        rested = [c for c in present.values() if members[c.name].benched_until < server_round]
        # Better to try a client that failed than to lose the round.
        enough = len(rested) >= self.config.faults.min_replies
        ballot = Ballot(
            round=server_round,
            history=self.steering,
            candidates=rested if enough else list(present.values()),
            count=self.config.scenario.clients_per_round,
            rng=numpy_generator(self.config.seed, "selection", server_round, record.attempts),
        )
        record.picks, self._selector_state = self.selector.select(ballot, self.ledger.selector)
        memory = RoundMemory(self._shelf, self.ledger.memory)
        briefs = {
            client: self.method.brief(self.setup, self.server, memory, client, present[client].task)
            for client, _ in record.picks
        }
        return self._address(messages.TRAIN, self.method.broadcast(self.server), arrays, briefs)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        record, faults = self._record, self.config.faults
        updates = list(self._usable_updates(replies))
        answered = {update.client for update in updates}
        self._bench(client for client, _ in record.picks if client not in answered)
        if len(updates) < faults.min_replies:
            return None, None
        memory = RoundMemory(self._shelf, self.ledger.memory)
        with self._timing("aggregate"):
            server = self.method.aggregate(self.setup, self.server, memory, updates, server_round)
        if name := screening.first_non_finite(server.arrays):
            record.fail("server", "aggregate", f"the updates made {name!r} NaN or infinite")
            self._bench(answered)
            return None, None
        memory.keep(server_round)
        self.server, self.ledger.selector = server, self._selector_state
        for update in updates:
            member = self.ledger.members[update.client]
            member.versions = with_version(member.versions, server_round)
            self.agreement.known = sorted({*self.agreement.known, *update.classes})
        record.trained = sorted(answered)
        # The model is more than arrays, so it stays in `server`.
        return None, MetricRecord({"updates": len(updates)})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        briefs = dict.fromkeys(self._present, State())
        return self._address(messages.EVALUATE, self.method.release(self.server), arrays, briefs)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        record, trained = self._record, set(self._record.trained)
        deliveries = self._post.sort(replies)
        for client, answer, _ in screening.answers(
            deliveries, messages.Evaluation, record, "evaluate"
        ):
            try:
                self._take_evaluation(client, answer)
            except BadUpdate as error:
                record.fail(client, "evaluate", str(error))
        # Selectors see only their log, and would pick again and again a client that is not in it.
        seen = record.steering_rows if self.config.steers_apart else record.rows
        evaluated = {row.client for row in seen}
        self._bench(trained - evaluated)
        for client in trained & evaluated:
            self.ledger.members[client].failures = 0
        if record.steering_rows:
            self.steering.update(record.steering_rows)
        if not record.rows:
            return None
        score = self.history.update(record.rows)
        record.task, record.daf, record.dff = int(score.task), score.daf, score.dff
        record.accuracy = float(np.mean(score.accuracy))
        own = self.history.metrics.items()
        record.metrics = {name: self.history.measure(name) for name, m in own if m.per_round}
        metrics = {"accuracy": record.accuracy, "daf": score.daf, "dff": score.dff} | record.metrics
        return MetricRecord({key: value for key, value in metrics.items() if value is not None})

    def _take_evaluation(self, client: str, answer: messages.Evaluation) -> None:
        """The steering counts come first: not even a lack of test samples may sway the picks."""
        if self.config.steers_apart:
            steering = answer.steering or messages.Counts(counts={})
            self._record.steering_rows += self._rows(client, steering, self.steering)
        rows = self._rows(client, answer, self.history)
        screening.check_details(answer)
        self._record.rows += rows
        self.ledger.members[client].last = LastEvaluation(own=answer.own, bins=answer.bins)

    def _rows(self, client: str, answer: messages.Counts, log: Tracker) -> list[Row | GroupRow]:
        record, standing = self._record, log.standing(client)
        most = (len(self._met(client)) + 1) * self.setup.capacity
        screening.check_counts(answer, standing.class_accuracy if standing else (), most)
        turn = (record.round, client, self._present[client].task, client in record.trained)
        if not self.config.has_groups:
            return [
                Row(*turn, name, *counts) for name, counts in answer.counts.items() if counts[1]
            ]
        screening.check_groups(answer)
        return [
            GroupRow(*turn, name, *counts, group)
            for name in answer.counts
            for group, counts in answer.groups.get(name, {}).items()
            if counts[1]
        ]

    def _bench(self, clients: Iterable[str]) -> None:
        for client in clients:
            member = self.ledger.members[client]
            rest = min(2**member.failures, self.config.faults.max_backoff)
            member.failures, member.benched_until = member.failures + 1, self._record.round + rest

    def _usable_updates(self, replies: Iterable[Message]) -> Iterator[Update]:
        record, deliveries = self._record, self._post.sort(replies)
        for client, answer, content in screening.answers(
            deliveries, messages.Training, record, "train"
        ):
            _, task, labels, samples = self._present[client]
            classes = tuple(sorted({self.agreement.labels.index(label) for label in labels}))
            try:
                arrays = screening.update_arrays(
                    content, client, samples, self.config.faults.max_reply_mb
                )
                update = Update(client, task, classes, samples, State(arrays, answer.values))
                record.bytes_up += update.state.nbytes
                self.method.check_update(self.setup, self.server, update)
            except BadUpdate as error:
                record.fail(client, "train", f"rejected: {error}")
            else:
                yield update

    def _address(
        self, message_type: str, shared: State, arrays: ArrayRecord, briefs: Mapping[str, State]
    ) -> list[Message]:
        # Counted for each client, as if it had its own node, so that engines agree.
        size = shared.nbytes
        self._record.bytes_down += sum(size + brief.nbytes for brief in briefs.values())
        requests = {}
        for node, clients in self._roster.by_node(briefs).items():
            orders = {
                client: Order(
                    task=self._present[client].task,
                    met=self._met(client),
                    versions=self.ledger.members[client].versions,
                    brief=briefs[client].values,
                )
                for client in clients
            }
            request = self._roster.request(
                self._record, agreement=self.agreement, shared=shared.values, orders=orders
            )
            own = {
                messages.own_record(client): record_of(briefs[client].arrays)
                for client in clients
                if briefs[client].arrays
            }
            requests[node] = (request, {messages.SHARED: arrays} | own)
        return self._post.address(message_type, requests, self.config.faults.timeout)

    def _met(self, client: str) -> list[int]:
        standings = filter(None, (log.standing(client) for log in (self.history, self.steering)))
        current = self._present[client].task
        return sorted({task for standing in standings for task in standing.tasks if task < current})

    @contextmanager
    def _timing(self, stage: str) -> Iterator[None]:
        record, start = self._record, time.perf_counter()
        yield
        record.seconds[stage] += time.perf_counter() - start


def _last_failure(record: RoundRecord) -> str:
    if not record.failures:
        return "Too few clients were reachable."
    return "In round {}, {client} failed: {cause}".format(record.round, **record.failures[-1])
