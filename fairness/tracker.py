"""This module scores a federation round by round, at a cost that does not grow with history."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from fairness.arrays import Columns, Floats, columns_of, none_if_nan
from fairness.engine import Engine, ScoredRounds, round_score_at
from fairness.features import FEATURES
from fairness.figures import index_metrics, measurable, metric_named
from fairness.log import (
    COLUMNS,
    GROUP,
    MAX_NUMBER,
    NAME_COLUMNS,
    AnyRow,
    GroupRow,
    LogError,
    NoisyGroupRow,
    NoisyRow,
    Row,
    check_log,
    column_names,
)
from fairness.metrics import Metric
from fairness.noise import is_noisy
from fairness.scores import RoundScore
from fairness.summary import Summary
from fairness.thresholds import Thresholds
from fairness.whole_log import Audit, audit, build_audit


@dataclass(frozen=True)
class Standing:
    """A standing is what the log says of one client so far.

    Attributes:
        first_round: the round of its first row, which may be 0.
        last_round: the round of its latest row.
        task: its current task.
        tasks: the tasks in which it has rows.
        selections: the rounds in which it trained.
        last_selected: the latest such round; None if it has never trained.
        last_selected_task: its task in that round.
        accuracy: its pooled accuracy in `last_round`.
        forgetting: its forgetting in `last_round`; None if it has no earlier task.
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
    """A tracker takes each round's rows of the evaluation log, and scores them as they come.

    Args:
        thresholds: the parameters of the scores; None for the defaults.
        metrics: the user's metrics, to compute beside the built-in ones.

    Attributes:
        thresholds: the parameters in use.
        metrics: the user's metrics, by name.
        last: the score of the latest round; None before the first.
    """

    def __init__(
        self, thresholds: Thresholds | None = None, metrics: Iterable[Metric] = ()
    ) -> None:
        self.thresholds = thresholds or Thresholds()
        self.metrics = index_metrics(metrics)
        self.last: RoundScore | None = None
        self._engine = Engine(self.thresholds)
        self._scored: list[ScoredRounds] = []
        self._standings: dict[str, Standing] = {}
        self._tasks: dict[str, list[int]] = {}  # those in which each client has rows, in order

    def update(self, rows: Sequence[AnyRow]) -> RoundScore:
        """Score one round. Rounds must increase, and may skip numbers.

        Args:
            rows: all the rows of that round. Exact ones whose total is 0 are ignored.

        Returns:
            The round's score. If all rows were ignored, nothing changes, and the score has no
            clients and task 0.

        Raises:
            LogError: if the rows break a rule of the log. The tracker is then left as it was.
        """
        number = self._round_number(rows)
        rows = [row for row in rows if row.total != 0 or isinstance(row, NoisyRow | NoisyGroupRow)]
        if not rows:
            return _empty_score(number)
        self._check_groups(rows, number)
        log = _checked_columns(rows)
        self._check_tasks(log, number)
        return self._score(log)

    def standing(self, client: str) -> Standing | None:
        """Return a snapshot of the client with this name, or None if it has no rows yet."""
        if client not in self._tasks:
            return None
        if client not in self._standings:
            self._standings[client] = self._build_standing(client)
        return self._standings[client]

    def latest_rows(self, client: str, tasks: Collection[int]) -> list[Row | GroupRow]:
        """Return the client's latest rows of an exact log, for the classes of these `tasks`."""
        if not tasks or (standing := self.standing(client)) is None:
            return []
        pair_ids, class_tasks = self._engine.pair_ids[client], self._engine.pairs["class_task"]
        labels = {label for label, pair in pair_ids.items() if class_tasks[pair] in tasks}
        logs = (scored.log for scored in reversed(self._scored))
        log = next(log for log in logs if log["round"][0] <= standing.last_round)
        start, stop = np.searchsorted(log["round"], [standing.last_round, standing.last_round + 1])
        own = start + np.flatnonzero(log["client"][start:stop] == client)
        columns = [log[name][own].tolist() for name in (*COLUMNS, GROUP) if name in log]
        rows: Iterable[Row | GroupRow] = map(Row, *columns)
        if GROUP in log:
            rows = map(GroupRow, *columns)
        return [row for row in rows if row.label in labels]

    def features(self, clients: Sequence[str]) -> Floats:
        """Return the raw features of participation as of the latest round.

        Args:
            clients: the names of any n clients, present in that round or not.

        Returns:
            An (n, 6) array, whose columns follow `fairness.FEATURES`.

        Raises:
            LogError: if one of the clients has no rows yet.
        """
        for client in clients:
            if client not in self._tasks:
                raise LogError(f"client {client!r} has no rows yet, so it has no features")
        ids = np.array([self._engine.client_ids[client] for client in clients], dtype=np.int64)
        return self._engine.features(ids, self.last.round if self.last else 0)

    def metric(self, name: str) -> Metric:
        """Return the metric that `measure` computes under this name.

        Raises:
            UserError: if there is none. The message lists the known names.
        """
        return metric_named(name, measurable(self.metrics.values()))

    def measure(self, name: str) -> float | None:
        """Compute a metric as things stand.

        Args:
            name: that of a built-in metric or of one of `metrics`, or "daf" or "dff" for the
                latest round's share of fair pairs, ρ.

        Returns:
            A per-round metric's value in the latest round, or a final metric's as if that round
            were the last. It is None if undefined, or before the first round.

        Raises:
            UserError: if no metric has that name.
        """
        metric = self.metric(name)
        if not self._scored:
            return None
        if metric.per_round:
            return none_if_nan(self._scored[-1].rounds[name][-1])
        return self.audit().figure(name)

    def audit(self) -> Audit:
        """Return all that the log says so far. Unlike `update`, this slows as the log grows."""
        if not self._scored:
            nothing = pd.DataFrame(columns=list(COLUMNS))
            return audit(nothing, self.thresholds, self.metrics.values())
        self._scored = [ScoredRounds.join(self._scored)]
        return build_audit(self._scored[0], self.thresholds, self.metrics)

    def summary(self) -> Summary:
        """Return the federation's figures, as if the latest round were the last."""
        return self.audit().summary

    def _round_number(self, rows: Sequence[AnyRow]) -> int:
        """Return the one round that the rows belong to, which must come after the latest."""
        numbers = {row.round for row in rows}
        if len(numbers) != 1:
            raise LogError(f"an update takes the rows of exactly one round, not {sorted(numbers)}")
        number = numbers.pop()
        lowest = self.last.round + 1 if self.last else 0
        if number < lowest:
            raise LogError(f"rounds must increase: got round {number}, expected {lowest} or later")
        return int(number)

    def _check_groups(self, rows: Sequence[AnyRow], number: int) -> None:
        """Refuse a mix of rows with and without a group or noise, now or with earlier rounds."""
        column_counts = set(map(len, rows))
        if self._scored:
            column_counts.add(len(self._scored[0].log))
        if len(column_counts) > 1:
            what = "noise" if max(column_counts) - min(column_counts) > 1 else "a group"
            raise LogError(f"round {number}: either all of a log's rows have {what}, or none")

    def _check_tasks(self, log: Columns, number: int) -> None:
        """Refuse a client whose task is lower than in an earlier round."""
        tasks = dict(zip(log["client"], log["task"].tolist(), strict=True))
        for client, task in tasks.items():
            reached = self._tasks[client][-1] if client in self._tasks else 0
            if task < reached:
                raise LogError(
                    f"round {number}: task goes back from {reached} to {task} "
                    f"for client {client!r}. A client's task never decreases"
                )

    def _score(self, log: Columns) -> RoundScore:
        """Score checked rows of one or more rounds, and return the score of the last."""
        scored = self._engine.score(log).with_round_metrics(self.metrics)
        self._scored.append(scored)
        self._standings.clear()
        history = scored.history
        for client, task in dict.fromkeys(zip(history["client"], history["task"], strict=True)):
            tasks = self._tasks.setdefault(client, [])
            if not tasks or tasks[-1] != task:
                tasks.append(int(task))
        self.last = round_score_at(scored.log, history, scored.rounds, scored.mixes, -1)
        return self.last

    def _build_standing(self, client: str) -> Standing:
        engine = self._engine
        record = engine.clients[engine.client_ids[client]]
        state: dict[str, Any] = dict(zip(record.dtype.names, record.item(), strict=True))
        labels = engine.pair_ids[client]  # for each of its classes, a row of `engine.pairs`
        pair_ids = np.fromiter(labels.values(), np.int64, len(labels))
        accuracy = engine.pairs["accuracy"][pair_ids]
        tasks = engine.pairs["class_task"][pair_ids].tolist()
        return Standing(
            first_round=state["first_round"],
            last_round=state["last_round"],
            task=state["task"],
            tasks=tuple(self._tasks[client]),
            selections=state["selections"],
            last_selected=state["last_selected"] or None,  # the engine has 0 for never
            last_selected_task=state["last_selected_task"] or None,
            accuracy=state["accuracy"],
            forgetting=none_if_nan(state["forgetting"]),
            class_accuracy=dict(zip(labels, accuracy.tolist(), strict=True)),
            current_classes=tuple(
                label for label, task in zip(labels, tasks, strict=True) if task == state["task"]
            ),
        )


def replay(
    log: pd.DataFrame, thresholds: Thresholds | None = None, metrics: Iterable[Metric] = ()
) -> Tracker:
    """Return a tracker that has been given every round of `log`, and is ready for the next.

    `thresholds` and `metrics` are those of `Tracker`.
    """
    tracker = Tracker(thresholds, metrics)
    table = check_log(log)
    if len(table):
        tracker._score(columns_of(table))
    return tracker


def _empty_score(number: int) -> RoundScore:
    nobody = np.zeros(0)
    return RoundScore(
        round=number,
        task=0,
        clients=(),
        features=np.zeros((0, len(FEATURES))),
        accuracy=nobody,
        accuracy_change=nobody,
        forgetting=nobody,
        daf=None,
        dff=None,
    )


def _checked_columns(rows: Sequence[AnyRow]) -> Columns:
    """Return one round's rows as columns. `check_log` is slow, so it sees only suspect rounds."""
    grouped = isinstance(rows[0], GroupRow | NoisyGroupRow)
    names = column_names(grouped, noisy=isinstance(rows[0], NoisyRow | NoisyGroupRow))
    log: Columns = {}
    for position, name in enumerate(names):
        cells = list(map(itemgetter(position), rows))
        log[name] = np.array(cells, dtype=object if name in NAME_COLUMNS else None)
    if not is_noisy(log) and _keeps_the_rules(log):
        return log
    return columns_of(check_log(pd.DataFrame(rows, columns=names), f"round {rows[0].round}"))


def _keeps_the_rules(log: Columns) -> bool:
    """Return whether one round's columns would surely pass `check_log`, and come out unchanged."""
    numbers = [log[name] for name in ("round", "task", "correct", "total")]
    texts = [log[name] for name in NAME_COLUMNS if name in log]
    has_right_types = (
        all(values.dtype == np.int64 and values.max() <= MAX_NUMBER for values in numbers)
        and log["selected"].dtype == bool
        and all(set(map(type, values)) == {str} for values in texts)
    )
    if not has_right_types:
        return False
    in_range = (log["correct"] >= 0) & (log["correct"] <= log["total"]) & (log["task"] >= 1)

    codes = [pd.factorize(values)[0] for values in texts]
    keys = np.ravel_multi_index(codes, [column.max() + 1 for column in codes])
    rows_are_distinct = len(pd.unique(keys)) == len(keys)

    client_codes = pd.factorize(log["client"])[0]
    _, first_rows = np.unique(client_codes, return_index=True)
    first_of_client = first_rows[client_codes]
    clients_are_consistent = all(
        (log[name] == log[name][first_of_client]).all() for name in ("task", "selected")
    )
    return bool(in_range.all() and rows_are_distinct and clients_are_consistent)
