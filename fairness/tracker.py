"""Scores a federation round by round, at a cost that does not grow with its history."""

from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairness.arrays import Bools, Floats, Ints, divide, optional
from fairness.features import FEATURES, feature_table
from fairness.log import COLUMNS, LogError, Row, check_log
from fairness.scores import RoundScore, fair_ratios, relative_drop
from fairness.summary import Summary, summarise
from fairness.thresholds import Thresholds

Records = NDArray[np.void]
Key = TypeVar("Key", bound=Hashable)

# One record for each client. All zeros describes a client that has no rows yet.
_CLIENT = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("first_round", "last_round", "task", "classes", "rounds", "wait", "longest_wait"),
            *("selections", "last_selected", "last_selected_task", "tasks_selected"),
        )
    ]
    + [(name, np.float64) for name in ("gap_sum", "gap_square_sum", "accuracy", "forgetting")]
)
# One record for each class of each client: its task, its A_init and its latest evaluation.
_CLASS = np.dtype(
    [(name, np.int64) for name in ("client", "class_task", "round", "task", "correct", "total")]
    + [("initial", np.float64)]
)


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
    """Takes each round's rows, and keeps running totals instead of the rows."""

    def __init__(self, thresholds: Thresholds | None = None) -> None:
        self.thresholds = thresholds or Thresholds()
        self.last: RoundScore | None = None
        self._client_ids: dict[str, int] = {}
        self._class_ids: dict[tuple[str, str], int] = {}
        self._clients: Records = np.zeros(0, _CLIENT)
        self._classes: Records = np.zeros(0, _CLASS)
        self._labels: dict[str, dict[str, int]] = {}
        self._tasks: dict[str, list[int]] = {}
        self._recent_picks: deque[tuple[int, Ints]] = deque()
        self._task_ends: list[Records] = []
        self._ratios: list[tuple[int, float, float]] = []
        self._standings: dict[str, Standing] = {}

    def update(self, rows: Sequence[Row]) -> RoundScore:
        """Score one round. Rounds must increase, and may skip numbers.

        Rows whose total is 0 are ignored. If that leaves none, nothing changes, and the score
        has no clients and task 0.

        Raises:
            LogError: if the rows break a rule of the log. The tracker is then left as it was.
        """
        number = self._round_number(rows)
        rows = [row for row in rows if row.total != 0]
        if not rows:
            empty, no_features = np.zeros(0), np.zeros((0, len(FEATURES)))
            return RoundScore(number, 0, (), no_features, empty, empty, empty, None, None)
        columns = [[row[at] for row in rows] for at in range(len(COLUMNS))]
        keys = [(row.client, row.label) for row in rows]
        names = sorted({row.client for row in rows})
        owner = _lookup({name: at for at, name in enumerate(names)}, columns[1])
        row_task, row_selected, correct, total = (np.array(columns[at]) for at in (2, 3, 5, 6))
        one_row = np.empty(len(names), dtype=np.int64)
        one_row[owner] = np.arange(len(rows))
        sound = (
            all(values.dtype.kind == "i" for values in (row_task, correct, total))
            and row_selected.dtype == bool
            and len(set(keys)) == len(keys)
            and ((correct >= 0) & (correct <= total) & (row_task >= 1)).all()
            and all((values == values[one_row][owner]).all() for values in (row_task, row_selected))
        )
        if not sound:
            # The full check is slower, but names the row and the cause.
            table = check_log(pd.DataFrame(rows, columns=list(COLUMNS)), f"round {number}")
            row_task, row_selected, correct, total = (
                table[column].to_numpy() for column in ("task", "selected", "correct", "total")
            )
        tasks, selected = row_task[one_row], row_selected[one_row]

        ids = self._enter_tasks(names, tasks, number)
        slots = self._class_slots(keys, row_task)
        drop, earlier = self._record_classes(slots, number, row_task, correct, total)
        accuracy = np.bincount(owner, correct) / np.bincount(owner, total)
        forgetting = divide(np.bincount(owner, drop * earlier), np.bincount(owner, earlier))
        change = self._record_outcomes(ids, number, tasks, accuracy, forgetting)
        if number > 0:
            self._record_selections(ids, number, selected)

        features = self._features(ids, number)
        outcomes = np.stack([change, forgetting])[:, None]
        daf, dff = fair_ratios(features[None], outcomes, self.thresholds)[:, 0]
        task = int(np.sort(tasks)[(len(tasks) - 1) // 2])
        self._ratios.append((task, daf, dff))
        self._standings.clear()
        self.last = RoundScore(
            round=number,
            task=task,
            clients=tuple(names),
            features=features,
            accuracy=accuracy,
            accuracy_change=change,
            forgetting=forgetting,
            daf=optional(daf),
            dff=optional(dff),
        )
        return self.last

    def standing(self, client: str) -> Standing | None:
        """A snapshot of one client, or None if it has no rows yet."""
        if client not in self._client_ids:
            return None
        if client not in self._standings:
            self._standings[client] = self._build_standing(client)
        return self._standings[client]

    def features(self, clients: Sequence[str]) -> Floats:
        """The (n, 6) raw features as of the latest round, for any clients that have rows."""
        for client in clients:
            if client not in self._client_ids:
                raise LogError(f"client {client!r} has no rows yet, so it has no features")
        return self._features(
            _lookup(self._client_ids, clients), self.last.round if self.last else 0
        )

    def summary(self) -> Summary:
        """The federation's figures, as if the latest round were the last."""
        names = np.array(list(self._client_ids), dtype=object)
        everyone = np.arange(len(names))
        ends = pd.DataFrame(np.concatenate([*self._task_ends, self._latest_rows(everyone)]))
        ends["client"] = names[ends["client"].to_numpy()]
        participation = pd.DataFrame(self._clients, index=names).sort_index()
        rounds = pd.DataFrame(self._ratios, columns=["task", "daf", "dff"])
        return summarise(ends, participation, rounds, self.thresholds)

    def _round_number(self, rows: Sequence[Row]) -> int:
        numbers = {row.round for row in rows}
        if len(numbers) != 1:
            raise LogError(f"an update takes the rows of exactly one round, not {sorted(numbers)}")
        number = numbers.pop()
        lowest = self.last.round + 1 if self.last else 0
        if number < lowest:
            raise LogError(f"rounds must increase: got round {number}, expected {lowest} or later")
        return int(number)

    def _enter_tasks(self, names: list[str], tasks: Ints, number: int) -> Ints:
        """Register new clients, and keep the last evaluation of those that leave a task."""
        for name, task in zip(names, tasks.tolist(), strict=True):
            if name in self._tasks and task < self._tasks[name][-1]:
                raise LogError(
                    f"round {number}: task goes back from {self._tasks[name][-1]} to {task} "
                    f"for client {name!r}. A client's task never decreases"
                )
        ids = _register(self._client_ids, names)
        newcomers = np.zeros(len(self._client_ids) - len(self._clients), _CLIENT)
        if len(newcomers):
            newcomers["first_round"], newcomers["accuracy"] = number, np.nan
            self._clients = np.concatenate([self._clients, newcomers])
        moved = np.flatnonzero(tasks != self._clients["task"][ids])
        if len(moved):
            self._task_ends.append(self._latest_rows(ids[moved]))
        for at in moved.tolist():
            self._tasks.setdefault(names[at], []).append(int(tasks[at]))
        return ids

    def _latest_rows(self, ids: Ints) -> Records:
        owners = self._classes["client"]
        latest = self._classes["round"] == self._clients["last_round"][owners]
        rows: Records = self._classes[latest & np.isin(owners, ids)]
        return rows

    def _class_slots(self, keys: list[tuple[str, str]], tasks: Ints) -> Ints:
        slots = _register(self._class_ids, keys)
        new = np.flatnonzero(slots >= len(self._classes))
        if len(new):
            met = [keys[at] for at in new.tolist()]
            for slot, (client, label) in enumerate(met, start=len(self._classes)):
                self._labels.setdefault(client, {})[label] = slot
            records = np.zeros(len(new), _CLASS)
            records["client"] = _lookup(self._client_ids, (client for client, _ in met))
            records["class_task"] = tasks[new]
            self._classes = np.concatenate([self._classes, records])
            self._clients["classes"] += np.bincount(records["client"], minlength=len(self._clients))
        return slots

    def _record_classes(
        self, slots: Ints, number: int, tasks: Ints, correct: Ints, total: Ints
    ) -> tuple[Floats, Bools]:
        """Store the counts; return each row's forgetting, and whether its class is an old one."""
        classes, accuracy = self._classes, correct / total
        earlier = classes["class_task"][slots] < tasks
        classes["initial"][slots[~earlier]] = accuracy[~earlier]
        classes["round"][slots], classes["task"][slots] = number, tasks
        classes["correct"][slots], classes["total"][slots] = correct, total
        return relative_drop(classes["initial"][slots], accuracy), earlier

    def _record_outcomes(
        self, ids: Ints, number: int, tasks: Ints, accuracy: Floats, forgetting: Floats
    ) -> Floats:
        """Store the outcomes; return the change in accuracy since the round just before."""
        clients = self._clients
        was_present = clients["last_round"][ids] == number - 1
        change = np.where(was_present, accuracy - clients["accuracy"][ids], np.nan)
        clients["last_round"][ids], clients["task"][ids] = number, tasks
        clients["accuracy"][ids], clients["forgetting"][ids] = accuracy, forgetting
        return change

    def _record_selections(self, ids: Ints, number: int, selected: Bools) -> None:
        clients, picked = self._clients, ids[selected]
        clients["rounds"][ids] += 1
        clients["wait"][ids] = np.where(selected, 0, clients["wait"][ids] + 1)
        clients["longest_wait"] = np.maximum(clients["longest_wait"], clients["wait"])
        again = picked[clients["selections"][picked] > 0]
        gaps = (number - clients["last_selected"][again]).astype(np.float64)
        clients["gap_sum"][again] += gaps
        clients["gap_square_sum"][again] += gaps**2
        clients["selections"][picked] += 1
        tasks = clients["task"][picked]
        clients["tasks_selected"][picked] += clients["last_selected_task"][picked] != tasks
        clients["last_selected"][picked], clients["last_selected_task"][picked] = number, tasks
        self._recent_picks.append((number, picked))
        while self._recent_picks[0][0] <= number - 2 * self.thresholds.trend_window:
            self._recent_picks.popleft()

    def _features(self, ids: Ints, number: int) -> Floats:
        trend = np.zeros(len(self._clients), dtype=np.int64)
        for when, picked in self._recent_picks:
            trend[picked] += 1 if when > number - self.thresholds.trend_window else -1
        clients = self._clients
        return feature_table(
            selections=clients["selections"][ids],
            gap_sum=clients["gap_sum"][ids],
            gap_square_sum=clients["gap_square_sum"][ids],
            trend=trend[ids],
            tasks_selected=clients["tasks_selected"][ids],
            classes=clients["classes"][ids],
        )

    def _build_standing(self, client: str) -> Standing:
        values = self._clients[self._client_ids[client]].item()
        state: dict[str, Any] = dict(zip(_CLIENT.names or (), values, strict=True))
        labels = self._labels[client]
        slots = np.fromiter(labels.values(), np.int64, len(labels))
        accuracy = self._classes["correct"][slots] / self._classes["total"][slots]
        tasks = self._classes["class_task"][slots].tolist()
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


def replay(log: pd.DataFrame, thresholds: Thresholds | None = None) -> Tracker:
    """The tracker that has been given every round of `log`, ready for the next."""
    tracker = Tracker(thresholds)
    table = check_log(log)
    rows = map(Row, *(table[column].tolist() for column in COLUMNS))
    for _, one_round in groupby(rows, key=lambda row: row.round):
        tracker.update(list(one_round))
    return tracker


def _lookup(ids: Mapping[Any, int], keys: Iterable[Hashable]) -> Ints:
    return np.fromiter(map(ids.__getitem__, keys), np.int64)


def _register(ids: dict[Key, int], keys: Iterable[Key]) -> Ints:
    """Look the keys up, giving each new one the next free id."""
    return np.array([ids.setdefault(key, len(ids)) for key in keys], dtype=np.int64)
