"""The one place where a log's rows become outcomes, features and ratios.

The engine takes any number of rounds at a time, in a few passes over their columns, and carries
over only a record for each client and for each of its classes.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from fairness.arrays import Bools, Columns, Floats, Ints, Records, divide, optional
from fairness.features import FEATURES, feature_table
from fairness.log import GROUP, MAX_NUMBER
from fairness.scores import RoundScore, relative_drop, round_ratios
from fairness.thresholds import Thresholds
from fairness.timelines import Timelines, run_starts

# All zeros describes a client or a class that has no rows yet.
_CLIENT = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("first_round", "last_round", "task", "classes", "evaluated", "rounds"),
            *("selections", "last_selected", "last_selected_task", "tasks_selected"),
            "rounds_when_selected",
        )
    ]
    + [(name, np.float64) for name in ("gap_sum", "gap_square_sum", "accuracy", "forgetting")]
)
_CLASS = np.dtype(
    [(name, np.int64) for name in ("class_task", "round", "correct", "total")]
    + [("initial", np.float64)]
)
# A pick is stored as client × this + round, so that one sorted array holds everybody's.
_PICK_STRIDE = MAX_NUMBER + 1


@dataclass(frozen=True)
class Scored:
    """Some rounds of a log, with all that was derived from them.

    Attributes:
        log: the rows as they came, in round order.
        outcomes: a row for each class of each client in each round, with its groups summed.
        history: a row for each present client in each round, by round and then by name.
        rounds: a row for each round.
    """

    log: Columns
    outcomes: Columns
    history: Columns
    rounds: Columns

    @classmethod
    def join(cls, parts: Sequence["Scored"]) -> "Scored":
        """Consecutive stretches of one log, as one."""

        def joined(tables: list[Columns]) -> Columns:
            return {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}

        return cls(*(joined([getattr(part, each.name) for part in parts]) for each in fields(cls)))


def round_score(log: Columns, history: Columns, rounds: Columns, at: int) -> RoundScore:
    """The round at position `at` of `rounds`."""
    number = int(rounds["round"][at])

    def part(table: Columns) -> Columns:
        rows = slice(*np.searchsorted(table["round"], [number, number + 1]))
        # Copies, since a metric or a selector may sort them in place.
        return {key: values[rows].copy() for key, values in table.items()}

    present = part(history)
    return RoundScore(
        round=number,
        task=int(rounds["task"][at]),
        clients=tuple(present["client"]),
        features=np.stack([present[name] for name in FEATURES], axis=-1),
        accuracy=present["accuracy"],
        accuracy_change=present["accuracy_change"],
        forgetting=present["forgetting"],
        daf=optional(rounds["daf"][at]),
        dff=optional(rounds["dff"][at]),
        informative=bool(rounds["informative"][at]),
        rows=part(log),
    )


class Engine:
    """Scores a log's rounds in order. They must have passed `check_log` or its equal."""

    def __init__(self, thresholds: Thresholds) -> None:
        self.thresholds = thresholds
        self.client_ids: dict[str, int] = {}
        # For each client, its classes' places in `classes`, in the order in which it met them.
        self.class_ids: dict[str, dict[str, int]] = {}
        self.clients: Records = np.zeros(0, _CLIENT)
        self.classes: Records = np.zeros(0, _CLASS)
        self._label_ids: dict[str, int] = {}
        self._pair_ids: dict[int, int] = {}
        self._recent_picks: Ints = np.zeros(0, np.int64)

    def score(self, log: Columns) -> Scored:
        """Take rows that come after all those taken so far."""
        client_codes, names = pd.factorize(log["client"], sort=True)
        label_codes, labels = pd.factorize(log["class"])
        # One string for each name, however many rows a live run holds on to.
        log = log | {"client": names[client_codes], "class": labels[label_codes]}
        ids = _register(self.client_ids, names)
        self.clients = _grown(self.clients, len(self.client_ids))
        pair_codes, pairs = pd.factorize(client_codes * len(labels) + label_codes)
        owners, met = np.divmod(pairs, max(1, len(labels)))
        pair_ids = self._register_classes(ids[owners], names[owners], labels, met)

        outcomes, source = self._class_outcomes(log, pair_ids[pair_codes])
        numbers, rank = np.unique(outcomes["round"], return_inverse=True)
        keys = client_codes[source] * len(numbers) + rank
        _, one_row, owner = np.unique(keys, return_index=True, return_inverse=True)
        history = self._history(outcomes, one_row, owner, ids[client_codes[source[one_row]]])
        by_round = np.argsort(history["round"], kind="stable")
        history = {key: values[by_round] for key, values in history.items()}

        rounds = _rounds(history, self.thresholds)
        rounds["uniform"] = _uniform(outcomes, rank, label_codes[source], rounds["clients"])
        rounds["informative"] = ~rounds["still"] & ~rounds["uniform"]
        return Scored(log, outcomes, history, rounds)

    def features(self, ids: Ints, number: int) -> Floats:
        """The raw features of any clients as of the latest round, `number`."""
        clients = self.clients[ids]
        totals = ("selections", "gap_sum", "gap_square_sum", "tasks_selected", "classes")
        trend = self._trend(ids, np.full(len(ids), number))
        return feature_table(**{name: clients[name] for name in totals}, trend=trend)

    def _register_classes(self, clients: Ints, names: Any, labels: Any, codes: Ints) -> Ints:
        """The id of each pair of a client, given by id and by name, and `labels[codes]`."""
        keys = clients << 32 | _register(self._label_ids, labels)[codes]
        ids = _register(self._pair_ids, keys.tolist())
        for at in np.flatnonzero(ids >= len(self.classes)).tolist():
            self.class_ids.setdefault(names[at], {})[labels[codes[at]]] = int(ids[at])
        self.classes = _grown(self.classes, len(self._pair_ids))
        return ids

    def _class_outcomes(self, log: Columns, pair_ids: Ints) -> tuple[Columns, Ints]:
        """The outcomes, class by class, and for each one a row of `log` that it came from."""
        order = np.argsort(pair_ids, kind="stable")
        starts = np.flatnonzero(run_starts(pair_ids[order], log["round"][order]))
        source = order[starts]
        rows = {key: values[source] for key, values in log.items() if key != GROUP}
        rows |= {key: np.add.reduceat(log[key][order], starts) for key in ("correct", "total")}

        lines = Timelines(self.classes, pair_ids[source])
        is_new = lines.is_first & (lines.stored("class_task") == 0)
        class_task = lines.keep("class_task", lines.latest("class_task", rows["task"], is_new))
        accuracy, earlier = rows["correct"] / rows["total"], class_task < rows["task"]
        initial = lines.keep("initial", lines.latest("initial", accuracy, ~earlier))
        unchanged = lines.before("round", rows["round"]) == rows["round"] - 1
        for key in ("correct", "total"):
            unchanged &= lines.before(key, rows[key]) == rows[key]
        return rows | {
            "pair": pair_ids[source],
            "is_new": is_new,
            "unchanged": unchanged,
            "class_task": class_task,
            "accuracy": accuracy,
            "initial_accuracy": initial,
            "forgetting": np.where(earlier, relative_drop(initial, accuracy), np.nan),
        }, source

    def _history(self, outcomes: Columns, one_row: Ints, owner: Ints, ids: Ints) -> Columns:
        """A row for each client and round, client by client. `owner` maps outcomes to them."""

        def total(values: Any) -> Floats:
            return np.bincount(owner, values).astype(np.float64)

        number, task = outcomes["round"][one_row], outcomes["task"][one_row]
        selected = outcomes["selected"][one_row] & (number > 0)
        accuracy = total(outcomes["correct"]) / total(outcomes["total"])
        drops = outcomes["forgetting"]
        forgetting = divide(total(np.nan_to_num(drops)), total(~np.isnan(drops)))
        evaluated = np.bincount(owner)

        lines = Timelines(self.clients, ids)
        evaluated_before = lines.before("evaluated", evaluated)
        is_new = evaluated_before == 0
        lines.keep("first_round", lines.latest("first_round", number, is_new))
        was_present = (lines.before("last_round", number) == number - 1) & ~is_new
        change = np.where(was_present, accuracy - lines.before("accuracy", accuracy), np.nan)
        rounds = lines.total("rounds", number > 0)
        when_selected = lines.latest("rounds_when_selected", rounds, selected)
        classes = lines.total("classes", total(outcomes["is_new"]).astype(np.int64))
        features = self._features(lines, ids, number, task, selected, classes)
        return {
            "round": number,
            "client": outcomes["client"][one_row],
            "task": lines.keep("task", task),
            "selected": selected,
            "accuracy": accuracy,
            "accuracy_change": change,
            "forgetting": lines.keep("forgetting", forgetting),
            "wait": rounds - lines.keep("rounds_when_selected", when_selected),
            "evaluated": evaluated,
            "still": (total(outcomes["unchanged"]) == evaluated) & (evaluated_before == evaluated),
            **dict(zip(FEATURES, features.T, strict=True)),
        }

    def _features(
        self, lines: Timelines, ids: Ints, number: Ints, task: Ints, selected: Bools, classes: Ints
    ) -> Floats:
        def at_the_pick_before(field: str, values: Ints) -> Ints:
            return lines.before(field, lines.latest(field, values, selected))

        last = at_the_pick_before("last_selected", number)
        gaps = np.where(selected & (last > 0), number - last, 0).astype(np.float64)
        first_in_task = selected & (at_the_pick_before("last_selected_task", task) != task)
        new_picks = (ids * _PICK_STRIDE + number)[selected]
        picks = self._recent_picks = np.sort(np.concatenate([self._recent_picks, new_picks]))
        trend = self._trend(ids, number)
        horizon = number.max(initial=0) - 2 * self.thresholds.trend_window
        self._recent_picks = picks[picks % _PICK_STRIDE > horizon]
        return feature_table(
            selections=lines.total("selections", selected),
            gap_sum=lines.total("gap_sum", gaps),
            gap_square_sum=lines.total("gap_square_sum", gaps**2),
            trend=trend,
            tasks_selected=lines.total("tasks_selected", first_in_task),
            classes=classes,
        )

    def _trend(self, ids: Ints, number: Ints) -> Ints:
        def picks_until(windows_back: int) -> Ints:
            limit = np.maximum(number - windows_back * self.thresholds.trend_window, 0)
            return np.searchsorted(self._recent_picks, ids * _PICK_STRIDE + limit, "right")

        now, middle, start = map(picks_until, range(3))
        return (now - middle) - (middle - start)


def _rounds(history: Columns, thresholds: Thresholds) -> Columns:
    numbers, starts, sizes = np.unique(history["round"], return_index=True, return_counts=True)
    tasks = history["task"][np.lexsort((history["task"], history["round"]))]
    return {
        "round": numbers,
        "task": tasks[starts + (sizes - 1) // 2],
        "clients": sizes,
        "accuracy": np.add.reduceat(history["accuracy"], starts) / sizes,
        "worst_accuracy": np.minimum.reduceat(history["accuracy"], starts),
        **round_ratios(history, sizes, thresholds),
        "still": np.logical_and.reduceat(history["still"], starts),
    }


def _uniform(outcomes: Columns, rank: Ints, labels: Ints, clients: Ints) -> Bools:
    """For each round, whether every class in it has the same counts at all its clients."""
    _, one_row, same_class, holders = np.unique(
        labels * len(clients) + rank, return_index=True, return_inverse=True, return_counts=True
    )
    differs = holders[same_class] != clients[rank]
    for counts in (outcomes["correct"], outcomes["total"]):
        differs |= counts != counts[one_row][same_class]
    return np.bincount(rank, differs) == 0


def _register(ids: dict[Any, int], keys: Iterable[Hashable]) -> Ints:
    """Look the keys up, giving each new one the next free id."""
    return np.array([ids.setdefault(key, len(ids)) for key in keys], dtype=np.int64)


def _grown(records: Records, size: int) -> Records:
    if size == len(records):
        return records
    return np.concatenate([records, np.zeros(size - len(records), records.dtype)])
