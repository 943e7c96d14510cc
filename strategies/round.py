"""A `Round` is what the strategy's steps hand on, and a `RoundRecord` is what is kept of it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import numpy as np

from client_app.protocol.replies import Evaluation, FailureKind
from fairness import Tracker
from fairness.log import AnyRow
from fairness.wording import printable
from strategies.selectors.base import Candidate, Pick

MAX_CAUSE = 500  # characters of a failure's text

Stage = Literal["join", "roll call", "preview", "state", "train", "aggregate", "evaluate"]


class ClientFailure(TypedDict):
    """A failure of one client in one stage of a round. Only `cause` is free text."""

    client: str
    stage: Stage
    cause: str
    kind: FailureKind


@dataclass
class RoundRecord:
    """A round's record says what happened in it. All but the rows is a line of `rounds.jsonl`.

    Attributes:
        round: its number, from 1.
        task: the task that the round is scored under, or None if nobody was evaluated.
        picks: the selector's picks in the last attempt, with their reasons.
        trained: the clients whose updates were used.
        absent: the clients that missed the last roll call.
        failures: who failed, in which stage, and why.
        attempts: how often training was tried.
        daf: the share of pairs of clients that are fair by DAF, where that is defined.
        dff: the same by DFF.
        accuracy: the mean of the clients' pooled accuracies.
        bytes_up: the size of the arrays that the clients sent.
        bytes_down: the size of the arrays that they were sent.
        seconds: the time of each stage, and the `total`.
        rows: the round's rows of the evaluation log.
        steering_rows: its rows of the selector's own log, if the selector has one.
        metrics: the values of the user's per-round metrics.
        losses: the training loss of each client that trained, under a method that has one.
        previews: for each client that began a period, its name and the counts before training.
        model: the number of the model that the round leaves, if it leaves one.
        left_behind: the clients that the round left behind, under "daf" or "dff" if it has any.
    """

    round: int
    task: int | None = None
    picks: list[Pick] = field(default_factory=list)
    trained: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    failures: list[ClientFailure] = field(default_factory=list)
    attempts: int = 0
    daf: float | None = None
    dff: float | None = None
    accuracy: float | None = None
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("total", "train", "aggregate", "evaluate"), 0.0)
    )
    rows: list[AnyRow] = field(default_factory=list)
    steering_rows: list[AnyRow] = field(default_factory=list)
    metrics: dict[str, float | None] = field(default_factory=dict)
    losses: dict[str, float] = field(default_factory=dict)
    previews: dict[str, dict[str, Any]] = field(default_factory=dict)
    model: int | None = None
    left_behind: dict[str, list[str]] = field(default_factory=dict)

    @property
    def skipped(self) -> bool:
        """A round is skipped if it tried to train and could not. Some are meant only to score."""
        return self.attempts > 0 and not self.trained

    def fail(self, client: str, stage: Stage, cause: str, kind: FailureKind = "error") -> None:
        """Record a client's failure. The cause may be a peer's text, so it is made harmless."""
        cause = printable(cause[:MAX_CAUSE])
        self.failures.append({"client": client, "stage": stage, "cause": cause, "kind": kind})

    def score(self, history: Tracker, steering: Tracker) -> None:
        """Give the rows to their trackers, and note the scores."""
        if self.steering_rows:
            steering.update(self.steering_rows)
        if not self.rows:
            return
        score = history.update(self.rows)
        self.task, self.daf, self.dff = int(score.task), score.daf, score.dff
        self.left_behind = {kind: list(names) for kind, names in score.left_behind.items() if names}
        self.accuracy = float(np.mean(score.accuracy))
        self.metrics = {n: history.measure(n) for n, m in history.metrics.items() if m.per_round}

    @property
    def scores(self) -> dict[str, float]:
        """These are the accuracy, DAF, DFF and the user's metrics, where they are defined."""
        scores = {"accuracy": self.accuracy, "daf": self.daf, "dff": self.dff} | self.metrics
        return {name: value for name, value in scores.items() if value is not None}

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        """Add the time of the enclosed block to a stage's seconds."""
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start

    def as_json(self) -> dict[str, Any]:
        """Return the record as its line of `rounds.jsonl` holds it."""
        record = {key: value for key, value in vars(self).items() if not key.endswith("rows")}
        if not self.previews:
            del record["previews"]
        if not self.left_behind:
            del record["left_behind"]
        if self.model is None:
            del record["model"]
        return record | {
            "picks": [pick._asdict() for pick in self.picks],
            "skipped": self.skipped,
            "failures": sorted(self.failures, key=lambda failure: failure["client"]),
            "seconds": {stage: round(seconds, 4) for stage, seconds in self.seconds.items()},
        }


@dataclass
class Round:
    """This is a round that is under way."""

    record: RoundRecord
    present: dict[str, Candidate] = field(default_factory=dict)  # at the last roll call
    # For each pick: the task that it trains on, which for a correction may be an earlier one.
    training: dict[str, Candidate] = field(default_factory=dict)
    correcting: set[str] = field(default_factory=set)  # the picks whose turn is a correction
    selector_state: dict[str, Any] = field(default_factory=dict)  # kept only if the round trains
    uncalibrated: set[str] = field(default_factory=set)  # the clients that failed to send margins
    trains: bool = True  # False only scores the model
    roll_was_called: bool = False
    closes_period: bool = False  # if so, it calibrates the model and leaves a numbered one
    ends_run: bool = False  # whether its model is the last, unless the run is extended
    previewed: set[str] = field(default_factory=set)  # in any attempt so far
    standing: dict[str, Evaluation] = field(default_factory=dict)  # earlier answers that still hold
