"""The wrapper gives any strategy of an ordinary Flower app faircfl's scores and selectors."""

import json
import math
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from logging import INFO, WARNING
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from client_app.protocol.fields import MAX_TASK, Name, Tally
from continual.runtime.seeding import numpy_generator
from faircfl.config.validation import unknown_name_error
from faircfl.core.errors import UserError
from faircfl.core.private import create_folders, private_opener
from fairness import LOG_HEADER, Metric, Row, Thresholds, Tracker, format_rows
from fairness.figures import measurable
from fairness.wording import left_behind_phrase
from strategies.callbacks import CallbackLike, Callbacks, RunStart
from strategies.exchange import malformed
from strategies.round import RoundRecord, Stage
from strategies.selectors.base import Candidate, SelectionContext, Selector, checked_picks

SCORED, STEERING = "about", "validation"  # the keys of a reply's two records
LOG_FILE, STEERING_FILE, ROUNDS_FILE = "evaluations.csv", "validation.csv", "rounds.jsonl"


def class_counts(name: str, task: int, labels: ArrayLike, predictions: ArrayLike) -> ConfigRecord:
    """Return the record that a client adds to its evaluation reply for `FairnessWrapper`.

    Args:
        name: the client's name, which must not change during a run.
        task: the number of its current task, from 1.
        labels: the true class of each sample, over all the tasks that it has met.
        predictions: the model's answer for each of those samples.

    Returns:
        The correct answers and the samples of each class.
    """
    truth, given = np.asarray(labels), np.asarray(predictions)
    if truth.ndim != 1 or truth.shape != given.shape:
        raise UserError(f"labels {truth.shape} and predictions {given.shape} must be equal lists")
    total, correct = Counter(truth.tolist()), Counter(truth[truth == given].tolist())
    classes = sorted(total)
    tallies = {"correct": [correct[c] for c in classes], "total": [total[c] for c in classes]}
    about = {"name": str(name), "task": int(task), "classes": [*map(str, classes)]}
    return ConfigRecord({**about, **tallies})  # type: ignore[dict-item]


class _Counts(BaseModel):
    """This is the form of a record from `class_counts`, which the server does not trust."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: Name
    task: int = Field(ge=1, le=MAX_TASK)
    classes: list[Name]
    correct: list[Tally]
    total: list[Tally]

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        pairs = zip(self.correct, self.total, strict=True)
        if not len(set(self.classes)) == len(self.classes) == len(self.total):
            raise ValueError("each class needs one count")
        if not any(self.total) or any(correct > total for correct, total in pairs):
            raise ValueError("it has no samples, or more correct answers than samples")
        return self


class FairnessWrapper(Strategy):
    """This Flower strategy scores every round of another, and can pick who trains in it.

    Args:
        strategy: the strategy that trains and aggregates.
        output: the folder for the logs. It must hold none yet.
        selector: with one, the messages that `strategy` would send go to its picks instead. That
            needs a strategy which sends every node the same, as all of Flower's do.
        steer_on: whether the selector sees the clients' `validation` record, or the scored one.
        thresholds: what counts as similar and as fair.
        metrics: the user's own metrics.
        callbacks: these are told of each round.
        seed: the seed of the selector's random numbers.

    Attributes:
        history: the tracker of the scored log. After a run, `history.audit()` has every figure.
    """

    def __init__(
        self,
        strategy: Strategy,
        output: str | Path,
        *,
        selector: Selector | None = None,
        steer_on: Literal["validation", "test"] = "validation",
        thresholds: Thresholds | None = None,
        metrics: Sequence[Metric] = (),
        callbacks: Sequence[CallbackLike] = (),
        seed: int = 0,
    ) -> None:
        if steer_on not in ("validation", "test"):
            raise UserError(f"steer_on must be validation or test, not {steer_on!r}")
        self.strategy, self.selector, self.output = strategy, selector, Path(output).absolute()
        self.history = self._steering = Tracker(thresholds, metrics)
        self._files = {LOG_FILE: LOG_HEADER, ROUNDS_FILE: ""}
        if selector and steer_on == "validation":
            self._steering, self._files[STEERING_FILE] = Tracker(thresholds, metrics), LOG_HEADER
        known = list(measurable(metrics))
        if strange := set(getattr(selector, "watched_metrics", ())).difference(known):
            raise unknown_name_error("metric", min(strange), known)
        if any((self.output / name).exists() for name in self._files):
            raise UserError(f"{self.output} already holds a log; choose another output")
        self._callbacks, self._seed = Callbacks(callbacks), seed
        self._record = RoundRecord(0)
        self._selector_state: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._reported: dict[int, dict[str, float]] = {}  # by node, when it last trained
        self._trained: set[int] = set()

    def summary(self) -> None:
        log(INFO, "\t├──> Fairness logs: %s, selector: %s", self.output, self.selector)
        if self.selector and self._steering is self.history:
            log(WARNING, "The selector steers on the data that scores it, which flatters it")
        self.strategy.summary()

    def start(self, *arguments: Any, **options: Any) -> Result:
        """Run the federation, with the arguments and the result of Flower's `Strategy.start`."""
        try:
            result = super().start(*arguments, **options)
            if self.history.last is None:
                raise UserError("no client was evaluated, so there is nothing to score")
            self._callbacks.end(self.history.audit().figures)
        finally:
            self._callbacks.abandon()
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if not self._record.round:
            self._begin(server_round)
        self._record, self._trained = RoundRecord(server_round, attempts=1), set()
        planned = list(self.strategy.configure_train(server_round, arrays, config, grid))
        if self.selector is None or not planned:
            return planned
        content, about = planned[0].content, planned[0].metadata
        if any(each.content is not content and each.content != content for each in planned):
            name = type(self.strategy).__name__
            raise UserError(f"{name} sends each node its own message, so it takes no selector")
        nodes = {self._name(node): node for node in grid.get_node_ids()}
        context = SelectionContext(
            round=server_round,
            history=self._steering,
            candidates=self._candidates(nodes),
            count=len(planned),
            rng=numpy_generator(self._seed, "selection", server_round),
            losses=self._last_reported("train_loss", nodes.values()),
        )
        picks, self._selector_state = checked_picks(
            self.selector, context, self._selector_state, nodes
        )
        self._record.picks = picks
        return [
            Message(
                content, nodes[name], about.message_type, ttl=about.ttl, group_id=about.group_id
            )
            for name in dict(picks)
        ]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        replies = list(replies)
        reported = {
            reply.metadata.src_node_id: {
                key: float(value)
                for record in reply.content.metric_records.values()
                for key, value in record.items()
                if isinstance(value, int | float) and math.isfinite(value)
            }
            for reply in self._answered(replies, "train")
        }
        arrays, metrics = self.strategy.aggregate_train(server_round, replies)
        if arrays is not None:
            self._trained, self._reported = set(reported), self._reported | reported
        return arrays, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.strategy.configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        replies, record = list(replies), self._record
        answered = self._answered(replies, "evaluate")
        for reply in sorted(answered, key=lambda each: each.metadata.src_node_id):
            try:
                self._add_rows(reply)
            except ValueError as error:
                cause = malformed(error) if isinstance(error, ValidationError) else str(error)
                record.fail(self._name(reply.metadata.src_node_id), "evaluate", cause)
                log(WARNING, "Not scored: %(client)s: %(cause)s", record.failures[-1])
        if answered and not record.rows:
            raise UserError(f"no reply can be scored: {record.failures[-1]['cause']}")
        for rows in (record.rows, record.steering_rows):
            rows.sort(key=lambda row: row.client)
        record.trained = sorted(map(self._name, self._trained))
        record.losses = self._last_reported("train_loss", self._trained)
        record.score(self.history, self._steering)
        if behind := left_behind_phrase(record.left_behind):
            log(WARNING, "Round %d %s", record.round, behind)
        self._append(LOG_FILE, format_rows(record.rows))
        self._append(STEERING_FILE, format_rows(record.steering_rows))
        self._append(ROUNDS_FILE, json.dumps(record.as_json()) + "\n")
        self._callbacks.round(record)
        theirs = self.strategy.aggregate_evaluate(server_round, replies) or MetricRecord()
        ours = {f"faircfl/{name}": value for name, value in record.scores.items()}
        return MetricRecord({**theirs, **ours}) or None

    def _begin(self, round_: int) -> None:
        create_folders(self.output)
        for name, header in self._files.items():
            self._append(name, header)
        config = {"strategy": type(self.strategy).__name__, "selector": repr(self.selector)}
        self._callbacks.start(RunStart(uuid.uuid4().hex, self.output, config, round_))

    def _answered(self, replies: Sequence[Message], stage: Stage) -> list[Message]:
        """Record the replies that are errors as failures, and return the others."""
        for reply in filter(Message.has_error, replies):
            self._record.fail(
                self._name(reply.metadata.src_node_id), stage, str(reply.error.reason)
            )
        return [reply for reply in replies if not reply.has_error()]

    def _add_rows(self, reply: Message) -> None:
        """Add a reply's counts to the round's rows, or raise `ValueError` and add none."""
        node, record = reply.metadata.src_node_id, self._record
        keys = [SCORED] if self._steering is self.history else [SCORED, STEERING]
        for key in keys:
            if key not in reply.content.config_records:
                raise ValueError(f"its reply lacks the record {key!r}; see faircfl.class_counts")
        counts = [_Counts.model_validate(dict(reply.content[key])) for key in keys]
        name, task = counts[0].name, counts[0].task
        if self._names.get(node, name) != name or any(row.client == name for row in record.rows):
            raise ValueError(f"it has changed its name to {name!r}, or another node has that name")
        if (standing := self.history.standing(name)) and task < standing.task:
            raise ValueError(f"its task went back from {standing.task} to {task}")
        # A node that restarts may come back under another id.
        self._names = {n: old for n, old in self._names.items() if old != name} | {node: name}
        turn = (record.round, name, task, node in self._trained)
        for rows, own in zip((record.rows, record.steering_rows), counts, strict=False):
            tallies = zip(own.classes, own.correct, own.total, strict=True)
            rows.extend(Row(*turn, *tally) for tally in tallies if tally[2])

    def _candidates(self, nodes: dict[str, int]) -> list[Candidate]:
        """Describe each node as it last reported. One that never trained gets the mean size."""
        sizes = self._last_reported("num-examples", nodes.values())
        usual, candidates = fmean(sizes.values() or [1]), []
        for name in sorted(nodes):
            standing = self._steering.standing(name)
            task, labels = (standing.task, standing.current_classes) if standing else (1, ())
            candidates.append(Candidate(name, task, labels, max(1, round(sizes.get(name, usual)))))
        return candidates

    def _last_reported(self, key: str, nodes: Iterable[int]) -> dict[str, float]:
        """Return, by client, the metric `key` of these nodes' last replies from training."""
        reports = ((self._name(node), self._reported.get(node, {})) for node in nodes)
        return dict(sorted((name, report[key]) for name, report in reports if key in report))

    def _name(self, node: int) -> str:
        return self._names.get(node, f"node {node}")

    def _append(self, name: str, text: str) -> None:
        if name in self._files:
            with open(self.output / name, "ab", opener=private_opener) as file:
                file.write(text.encode())
