"""Scores a federation round by round, at a cost that does not grow with its history."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from fairness.arrays import Columns, Floats, columns_of, optional
from fairness.engine import Engine, Scored, round_score
from fairness.features import FEATURES
from fairness.figures import BUILT_IN, by_name
from fairness.log import (
    COLUMNS,
    GROUP,
    MAX_NUMBER,
    NAME_COLUMNS,
    GroupRow,
    LogError,
    Row,
    check_log,
)
from fairness.metrics import Metric
from fairness.scores import RoundScore
from fairness.summary import Summary
from fairness.thresholds import Thresholds
from fairness.whole_log import Audit, audit, with_round_metrics


@dataclass(frozen=True)
class Standing:
    """What the log says of one client so far.

    Attributes:
        first_round: the round of its first row, which may be 0.
        last_round: the round of its latest row.
        task: its current task.
        tasks: the tasks in which it has rows.
        selections: the rounds in which it trained.
        last_selected: the latest such round.
        last_selected_task: its task in that round.
        accuracy: its pooled accuracy in `last_round`.
        forgetting: its forgetting in `last_round`.
        class_accuracy: the latest accuracy on each class that it has met.
        current_classes: the classes that belong to its current task.
    """

    first_round: int
    last_round: int
    task: int
    tasks: tuple[int, ...]
    selections: int
    last_selected: int | None
    last_selected_task: int | None
    accuracy: float
    forgetting: float | None
    class_accuracy: Mapping[str, float]
    current_classes: tuple[str, ...]


class Tracker:
    """Takes each round's rows. `metrics` are the user's own, beside the built-in ones."""

    def __init__(
        self, thresholds: Thresholds | None = None, metrics: Iterable[Metric] = ()
    ) -> None:
        self.thresholds = thresholds or Thresholds()
        self.metrics = by_name(metrics)
        self.last: RoundScore | None = None
        self._engine = Engine(self.thresholds)
        self._scored: list[Scored] = []
        self._standings: dict[str, Standing] = {}
        self._tasks: dict[str, dict[int, None]] = {}

    def update(self, rows: Sequence[Row | GroupRow]) -> RoundScore:
        """Score one round. Rounds must increase, and may skip numbers.

        Rows whose total is 0 are ignored. If that leaves none, nothing changes, and the score
        has no clients and task 0.

        Raises:
            LogError: if the rows break a rule of the log. The tracker is then left as it was.
        """
        number = self._round_number(rows)
        if not (rows := [row for row in rows if row.total != 0]):
            empty, no_features = np.zeros(0), np.zeros((0, len(FEATURES)))
            return RoundScore(number, 0, (), no_features, empty, empty, empty, None, None)
        if len({*map(len, rows), *(len(part.log) for part in self._scored[:1])}) > 1:
            raise LogError(f"round {number}: either all of a log's rows have a group, or none")
        log = _checked(rows)
        for client, task in dict(zip(log["client"], log["task"].tolist(), strict=True)).items():
            if task < (reached := max(self._tasks.get(client, [0]))):
                raise LogError(
                    f"round {number}: task goes back from {reached} to {task} "
                    f"for client {client!r}. A client's task never decreases"
                )
        return self._take(log)

    def standing(self, client: str) -> Standing | None:
        """A snapshot of one client, or None if it has no rows yet."""
        if client not in self._tasks:
            return None
        if client not in self._standings:
            self._standings[client] = self._build_standing(client)
        return self._standings[client]

    def features(self, clients: Sequence[str]) -> Floats:
        """The (n, 6) raw features as of the latest round, for any clients that have rows."""
        for client in clients:
            if client not in self._tasks:
                raise LogError(f"client {client!r} has no rows yet, so it has no features")
        ids = np.array([self._engine.client_ids[client] for client in clients], dtype=np.int64)
        return self._engine.features(ids, self.last.round if self.last else 0)

    def metric(self, name: str) -> Metric:
        """The built-in or user's metric of this name."""
        return BUILT_IN.get(name) or self.metrics[name]

    def measure(self, name: str) -> float | None:
        """A per-round metric in the latest round, or a final one as if that round were the last."""
        if not self._scored:
            return None
        if self.metric(name).per_round:
            return optional(self._scored[-1].rounds[name][-1])
        return self.audit().figure(name)

    def audit(self) -> Audit:
        """All that the log says so far. Unlike `update`, this takes longer as the log grows."""
        if not self._scored:
            nothing = pd.DataFrame(columns=list(COLUMNS))
            return audit(nothing, self.thresholds, self.metrics.values())
        self._scored = [Scored.join(self._scored)]
        return Audit.of(self._scored[0], self.thresholds, self.metrics)

    def summary(self) -> Summary:
        """The federation's figures, as if the latest round were the last."""
        return self.audit().summary

    def _round_number(self, rows: Sequence[Row | GroupRow]) -> int:
        numbers = {row.round for row in rows}
        if len(numbers) != 1:
            raise LogError(f"an update takes the rows of exactly one round, not {sorted(numbers)}")
        number = numbers.pop()
        lowest = self.last.round + 1 if self.last else 0
        if number < lowest:
            raise LogError(f"rounds must increase: got round {number}, expected {lowest} or later")
        return int(number)

    def _take(self, log: Columns) -> RoundScore:
        scored = with_round_metrics(self._engine.score(log), self.metrics)
        self._scored.append(scored)
        self._standings.clear()
        history = scored.history
        for client, task in dict.fromkeys(zip(history["client"], history["task"], strict=True)):
            self._tasks.setdefault(client, {})[int(task)] = None
        self.last = round_score(scored.log, history, scored.rounds, -1)
        return self.last

    def _build_standing(self, client: str) -> Standing:
        engine = self._engine
        record = engine.clients[engine.client_ids[client]]
        state: dict[str, Any] = dict(zip(record.dtype.names, record.item(), strict=True))
        labels = engine.class_ids[client]
        slots = np.fromiter(labels.values(), np.int64, len(labels))
        accuracy = engine.classes["correct"][slots] / engine.classes["total"][slots]
        tasks = engine.classes["class_task"][slots].tolist()
        return Standing(
            first_round=state["first_round"],
            last_round=state["last_round"],
            task=state["task"],
            tasks=tuple(self._tasks[client]),
            selections=state["selections"],
            last_selected=state["last_selected"] or None,
            last_selected_task=state["last_selected_task"] or None,
            accuracy=state["accuracy"],
            forgetting=optional(state["forgetting"]),
            class_accuracy=dict(zip(labels, accuracy.tolist(), strict=True)),
            current_classes=tuple(
                label for label, task in zip(labels, tasks, strict=True) if task == state["task"]
            ),
        )


def replay(
    log: pd.DataFrame, thresholds: Thresholds | None = None, metrics: Iterable[Metric] = ()
) -> Tracker:
    """The tracker that has been given every round of `log`, ready for the next."""
    tracker, table = Tracker(thresholds, metrics), check_log(log)
    if len(table):
        tracker._take(columns_of(table))
    return tracker


def _checked(rows: Sequence[Row | GroupRow]) -> Columns:
    """One round's rows as columns. `check_log` is slow, so it sees only rows that look wrong."""
    names = (*COLUMNS, GROUP)[: len(rows[0])]
    log = {
        name: np.array(list(map(itemgetter(at), rows)), object if name in NAME_COLUMNS else None)
        for at, name in enumerate(names)
    }
    if _is_sound(log):
        return log
    return columns_of(check_log(pd.DataFrame(rows, columns=names), f"round {rows[0].round}"))


def _is_sound(log: Columns) -> bool:
    numbers = [log[name] for name in ("round", "task", "correct", "total")]
    texts = [log[name] for name in NAME_COLUMNS if name in log]
    if not (
        all(values.dtype == np.int64 and values.max() <= MAX_NUMBER for values in numbers)
        and log["selected"].dtype == bool
        and all(set(map(type, values)) == {str} for values in texts)
    ):
        return False
    codes = [pd.factorize(values)[0] for values in texts]
    keys = np.ravel_multi_index(codes, [each.max() + 1 for each in codes])
    clients_first = np.unique(codes[0], return_index=True)[1][codes[0]]
    return bool(
        ((log["correct"] >= 0) & (log["correct"] <= log["total"]) & (log["task"] >= 1)).all()
        and len(pd.unique(keys)) == len(keys)
        and all((log[name] == log[name][clients_first]).all() for name in ("task", "selected"))
    )
