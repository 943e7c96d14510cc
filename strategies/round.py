"""One round: the value that the strategy's steps hand on, and the record that is kept of it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from flwr.app import MetricRecord

from client_app.messages import Evaluation
from fairness import GroupRow, Row, Tracker
from fairness.wording import printable
from strategies.selectors.base import Candidate, Pick


@dataclass
class RoundRecord:
    """What happened in one round. All but the rows is a line of rounds.jsonl."""

    round: int
    task: int | None = None
    picks: list[Pick] = field(default_factory=list)
    trained: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    failures: list[dict[str, str]] = field(default_factory=list)
    attempts: int = 0
    daf: float | None = None
    dff: float | None = None
    accuracy: float | None = None  # the mean of the clients' pooled accuracies
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("total", "train", "aggregate", "evaluate"), 0.0)
    )
    rows: list[Row | GroupRow] = field(default_factory=list)
    steering_rows: list[Row | GroupRow] = field(default_factory=list)
    metrics: dict[str, float | None] = field(default_factory=dict)  # the user's
    losses: dict[str, float] = field(default_factory=dict)  # of the clients that trained
    # Of the clients that began a period: its name, and their counts before training on it.
    previews: dict[str, dict[str, Any]] = field(default_factory=dict)
    model: int | None = None  # the number of the model that the round leaves, if it leaves one

    @property
    def skipped(self) -> bool:
        """A round without attempts was meant only to score the model."""
        return self.attempts > 0 and not self.trained

    def fail(self, client: str, stage: str, cause: str) -> None:
        # A peer's text goes to terminals and files.
        cause = printable(cause[:500])
        self.failures.append({"client": client, "stage": stage, "cause": cause})

    def score(self, history: Tracker, steering: Tracker) -> MetricRecord | None:
        """Give the rows to their trackers, and note the scores."""
        if self.steering_rows:
            steering.update(self.steering_rows)
        if not self.rows:
            return None
        score = history.update(self.rows)
        self.task, self.daf, self.dff = int(score.task), score.daf, score.dff
        self.accuracy = float(np.mean(score.accuracy))
        self.metrics = {n: history.measure(n) for n, m in history.metrics.items() if m.per_round}
        return MetricRecord(dict(self.scores))

    @property
    def scores(self) -> dict[str, float]:
        """Accuracy, ρ and the user's metrics, where they are defined."""
        scores = {"accuracy": self.accuracy, "daf": self.daf, "dff": self.dff} | self.metrics
        return {name: value for name, value in scores.items() if value is not None}

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start

    def as_json(self) -> dict[str, Any]:
        record = {key: value for key, value in vars(self).items() if not key.endswith("rows")}
        if not self.previews:
            del record["previews"]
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
    """A round under way."""

    record: RoundRecord
    present: dict[str, Candidate] = field(default_factory=dict)  # at the last roll call
    selector_state: dict[str, Any] = field(default_factory=dict)  # kept only if the round trains
    calibrating: set[str] = field(default_factory=set)  # the clients that are asked for margins
    trains: bool = True  # False only scores the model
    is_called: bool = False  # whether the roll call for the next attempt has been held
    closes_period: bool = False
    previewed: set[str] = field(default_factory=set)
    standing: dict[str, Evaluation] = field(default_factory=dict)  # not asked for again
