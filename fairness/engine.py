"""The engine is the one place where a log's rows become outcomes, features and ratios.

It takes any number of rounds at a time, in a few passes over their columns. From one call to the
next it carries only a record for each client, a record for each of a client's classes, and the
recent selections. A *pair* here is one class of one client.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fairness.arrays import Bools, Columns, Floats, Ints, Records, divide, none_if_nan
from fairness.every_client import BEHIND_COLUMNS, behind_columns, sampling_variance, worst_tenths
from fairness.features import FEATURES, feature_table
from fairness.label_mixes import label_mixes
from fairness.labels import ClassesMet
from fairness.log import GROUP, MAX_NUMBER
from fairness.metrics import Metric
from fairness.noise import DEVIATIONS, FRESH, estimate, is_noisy
from fairness.noisy_outcomes import noisy_outcomes
from fairness.scores import SCORES, RoundScore, relative_drop, round_ratios
from fairness.thresholds import Thresholds
from fairness.timelines import Timelines, run_starts

# A record of all zeros describes a client or a pair that has no rows yet.
_CLIENT_RECORD = np.dtype(
    [
        ("first_round", np.int64),
        ("last_round", np.int64),
        ("task", np.int64),
        ("classes", np.int64),  # all that it has met
        ("evaluated", np.int64),  # the classes in its last round
        ("rounds", np.int64),  # in which it was present, without round 0
        ("selections", np.int64),
        ("last_selected", np.int64),
        ("last_selected_task", np.int64),
        ("tasks_selected", np.int64),
        ("rounds_when_selected", np.int64),  # `rounds` as of its last selection
        ("gap_sum", np.float64),  # gaps are the rounds from one selection to the next
        ("gap_square_sum", np.float64),
        ("accuracy", np.float64),
        ("variance", np.float64),  # of that accuracy
        ("forgetting", np.float64),
    ]
)
_PAIR_RECORD = np.dtype(
    [
        ("class_task", np.int64),  # the client's task in which the class first appeared
        ("round", np.int64),  # this and the counts are of its last evaluation
        ("correct", np.int64),
        ("total", np.int64),
        ("initial_accuracy", np.float64),  # at its last evaluation within `class_task`
        ("initial_variance", np.float64),
        ("accuracy", np.float64),
        # Only a log with noise fills these deviations: of the counts, and of the initial accuracy.
        ("score_noise", np.float64),
        ("total_noise", np.float64),
        ("initial_noise", np.float64),
    ]
)
# A selection is kept as client × this + round, so that one sorted array holds everybody's.
_SELECTION_STRIDE = MAX_NUMBER + 1


@dataclass(frozen=True)
class ScoredRounds:
    """Scored rounds are consecutive rounds of a log, with all that was derived from them.

    Attributes:
        log: the rows as they came, in round order.
        outcomes: a row for each class of each client in each round, with its groups summed.
        history: a row for each present client in each round, by round and then by name.
        rounds: a row for each round.
        mixes: the table of `label_mixes` under `similarity=data`; otherwise it has no columns.
    """

    log: Columns
    outcomes: Columns
    history: Columns
    rounds: Columns
    mixes: Columns

    @classmethod
    def join(cls, parts: Sequence["ScoredRounds"]) -> "ScoredRounds":
        """Join consecutive stretches of one log."""
        return cls(
            log=_concatenate([part.log for part in parts]),
            outcomes=_concatenate([part.outcomes for part in parts]),
            history=_concatenate([part.history for part in parts]),
            rounds=_concatenate([part.rounds for part in parts]),
            mixes=_concatenate([part.mixes for part in parts]),
        )

    def with_round_metrics(self, metrics: Mapping[str, Metric]) -> "ScoredRounds":
        """Add a column to `rounds` for each per-round metric. Round 0 gets no score."""
        per_round = {name: metric for name, metric in metrics.items() if metric.per_round}
        if not per_round:
            return self
        values = {name: np.full(len(self.rounds["round"]), np.nan) for name in per_round}
        for position in np.flatnonzero(self.rounds["round"] > 0).tolist():
            score = round_score_at(self.log, self.history, self.rounds, self.mixes, position)
            for name, metric in per_round.items():
                values[name][position] = metric(score)
        return replace(self, rounds=self.rounds | values)


def round_score_at(
    log: Columns, history: Columns, rounds: Columns, mixes: Columns, position: int
) -> RoundScore:
    """Return the score of the round at `position` in `rounds`. The tables are `ScoredRounds`'."""
    number = int(rounds["round"][position])

    def rows_of_round(table: Columns) -> Columns:
        start, stop = np.searchsorted(table["round"], [number, number + 1])
        # These are copies, since a metric or a selector may sort them in place.
        return {key: values[start:stop].copy() for key, values in table.items()}

    present = rows_of_round(history)
    return RoundScore(
        round=number,
        task=int(rounds["task"][position]),
        clients=tuple(present["client"]),
        features=np.stack([present[name] for name in FEATURES], axis=-1),
        accuracy=present["accuracy"],
        accuracy_change=present["accuracy_change"],
        forgetting=present["forgetting"],
        daf=none_if_nan(rounds["daf"][position]),
        dff=none_if_nan(rounds["dff"][position]),
        informative=bool(rounds["informative"][position]),
        rows=rows_of_round(log),
        mixes=rows_of_round(mixes) if mixes else {},
        worst_tenth_accuracy=float(rounds["worst_tenth_accuracy"][position]),
        left_behind={
            score: tuple(present["client"][present[column]])
            for score, column in BEHIND_COLUMNS.items()
        },
        intervals={
            score: (
                float(rounds[f"{score}_low"][position]),
                float(rounds[f"{score}_high"][position]),
            )
            for score in SCORES
            if is_noisy(log) and not np.isnan(rounds[score][position])
        },
    )


class Engine:
    """An engine scores the rounds of one log, in order.

    A *code* numbers a name within one call of `score`. An *id* numbers it for the engine's life.

    Attributes:
        thresholds: the parameters of the scores.
        clients: a record for each client.
        pairs: a record for each class of each client.
        client_ids: each client's index in `clients`.
        pair_ids: for each client, its classes' indices in `pairs`, in the order that it met them.
    """

    def __init__(self, thresholds: Thresholds) -> None:
        self.thresholds = thresholds
        self.clients: Records = np.zeros(0, _CLIENT_RECORD)
        self.pairs: Records = np.zeros(0, _PAIR_RECORD)
        self.client_ids: dict[str, int] = {}
        self.pair_ids: dict[str, dict[str, int]] = {}
        self._label_ids: dict[str, int] = {}
        self._pair_ids_by_key: dict[int, int] = {}
        self._recent_selections: Ints = np.zeros(0, np.int64)
        self._classes_met = ClassesMet()  # only `similarity=data` needs them

    def score(self, log: Columns) -> ScoredRounds:
        """Score rows that keep the rules of `check_log`, and come after all rows scored so far."""
        client_codes, names = pd.factorize(log["client"], sort=True)
        label_codes, labels = pd.factorize(log["class"])
        # Keep one string for each name, however many rows a live run holds on to.
        log = log | {"client": names[client_codes], "class": labels[label_codes]}
        client_ids = _register(self.client_ids, names)
        self.clients = _grown(self.clients, len(self.client_ids))

        pair_codes, pairs = pd.factorize(client_codes * len(labels) + label_codes)
        pair_clients, pair_labels = np.divmod(pairs, max(1, len(labels)))
        pair_ids = self._register_pairs(
            client_ids[pair_clients], names[pair_clients], labels, pair_labels
        )
        outcomes, log_rows = self._class_outcomes(log, pair_ids[pair_codes])

        # An evaluation is all the outcomes of one client in one round.
        outcome_clients = client_codes[log_rows]
        round_numbers, round_codes = np.unique(outcomes["round"], return_inverse=True)
        _, first_outcomes, evaluation_codes = np.unique(
            outcome_clients * len(round_numbers) + round_codes,
            return_index=True,
            return_inverse=True,
        )
        evaluated_ids = client_ids[outcome_clients[first_outcomes]]
        history = self._history(outcomes, evaluation_codes, first_outcomes, evaluated_ids)
        by_round = np.argsort(history["round"], kind="stable")
        history = {key: values[by_round] for key, values in history.items()}
        history |= behind_columns(history, self.thresholds.pair_threshold)

        mixes: Columns = {}
        if self.thresholds.similarity == "data":
            places = np.empty_like(by_round)
            round_starts = np.searchsorted(history["round"], history["round"])
            places[by_round] = np.arange(len(by_round)) - round_starts
            mixes = label_mixes(outcomes, evaluation_codes, places, self._classes_met)

        rounds = _round_table(history, mixes, self.thresholds)
        rounds["uniform"] = _uniform_rounds(
            outcomes, round_codes, label_codes[log_rows], rounds["clients"]
        )
        rounds["informative"] = ~rounds["still"] & ~rounds["uniform"]
        return ScoredRounds(log, outcomes, history, rounds, mixes)

    def features(self, client_ids: Ints, latest_round: int) -> Floats:
        """Return the raw features of any clients, present or not, as of the latest round."""
        clients = self.clients[client_ids]
        return feature_table(
            selections=clients["selections"],
            gap_sum=clients["gap_sum"],
            gap_square_sum=clients["gap_square_sum"],
            trend=self._trend(client_ids, np.full(len(client_ids), latest_round)),
            tasks_selected=clients["tasks_selected"],
            classes=clients["classes"],
        )

    def _register_pairs(
        self, client_ids: Ints, client_names: Any, labels: Any, label_codes: Ints
    ) -> Ints:
        """Return each pair's id, and make a record for each pair that is new.

        Pair i is the client `client_names[i]` with the class `labels[label_codes[i]]`.
        """
        label_ids = _register(self._label_ids, labels)[label_codes]
        keys = (client_ids << 32) | label_ids
        ids = _register(self._pair_ids_by_key, keys.tolist())
        for new in np.flatnonzero(ids >= len(self.pairs)).tolist():
            classes = self.pair_ids.setdefault(client_names[new], {})
            classes[labels[label_codes[new]]] = int(ids[new])
        self.pairs = _grown(self.pairs, len(self._pair_ids_by_key))
        return ids

    def _class_outcomes(self, log: Columns, pair_ids: Ints) -> tuple[Columns, Ints]:
        """Sum the log's rows over groups, and add each class's accuracy and forgetting.

        Args:
            log: the rows, in round order.
            pair_ids: the pair of each row.

        Returns:
            The outcomes, sorted by pair and then by round, and for each its first row in `log`.
        """
        order = np.argsort(pair_ids, kind="stable")
        starts = np.flatnonzero(run_starts(pair_ids[order], log["round"][order]))
        log_rows = order[starts]
        rows = {key: values[log_rows] for key, values in log.items() if key != GROUP}
        for key in ("correct", "total"):
            rows[key] = np.add.reduceat(log[key][order], starts)
        if is_noisy(log):
            rows |= {
                key: np.sqrt(np.add.reduceat(log[key][order] ** 2, starts)) for key in DEVIATIONS
            }
            rows[FRESH] = np.logical_and.reduceat(log[FRESH][order], starts)

        pairs = Timelines(self.pairs, pair_ids[log_rows])
        is_new = pairs.is_first & (pairs.stored("class_task") == 0)
        class_task = pairs.last_where("class_task", rows["task"], is_new)
        pairs.store("class_task", class_task)

        of_earlier_task = class_task < rows["task"]
        variance = sampling_variance(rows["correct"], rows["total"])
        if is_noisy(log):
            accuracy = estimate(rows).accuracy
            rows |= _noise_columns(rows, pairs, of_earlier_task)
            variance += rows["noise"] ** 2
        else:
            accuracy = rows["correct"] / rows["total"]
        pairs.store("accuracy", accuracy)
        initial = pairs.last_where("initial_accuracy", accuracy, ~of_earlier_task)
        pairs.store("initial_accuracy", initial)
        initial_variance = pairs.last_where("initial_variance", variance, ~of_earlier_task)
        pairs.store("initial_variance", initial_variance)
        drop_variance = divide(initial_variance + variance, initial**2, fill=0.0)

        unchanged = pairs.previous("round", rows["round"]) == rows["round"] - 1
        for key in ("correct", "total"):
            unchanged &= pairs.previous(key, rows[key]) == rows[key]
        outcomes = rows | {
            "pair": pair_ids[log_rows],
            "is_new": is_new,
            "unchanged": unchanged,
            "class_task": class_task,
            "accuracy": accuracy,
            "initial_accuracy": initial,
            "forgetting": np.where(of_earlier_task, relative_drop(initial, accuracy), np.nan),
            "forgetting_variance": np.where(of_earlier_task, drop_variance, 0.0),
        }
        return outcomes, log_rows

    def _history(
        self, outcomes: Columns, evaluation_codes: Ints, first_outcomes: Ints, client_ids: Ints
    ) -> Columns:
        """Return a row for each evaluation, sorted by client and then by round.

        Args:
            outcomes: the table of `_class_outcomes`.
            evaluation_codes: for each outcome, the evaluation that it belongs to.
            first_outcomes: for each evaluation, the position of its first outcome.
            client_ids: for each evaluation, its client.
        """

        def sum_over_classes(values: Any) -> Floats:
            return np.bincount(evaluation_codes, values).astype(np.float64)

        number = outcomes["round"][first_outcomes]
        task = outcomes["task"][first_outcomes]
        selected = outcomes["selected"][first_outcomes] & (number > 0)
        noisy = noisy_outcomes(outcomes, evaluation_codes) if is_noisy(outcomes) else {}
        correct, total = sum_over_classes(outcomes["correct"]), sum_over_classes(outcomes["total"])
        accuracy = noisy["accuracy"] if noisy else correct / total
        variance = sampling_variance(correct, total)
        drops = outcomes["forgetting"]
        earlier_classes = sum_over_classes(~np.isnan(drops))
        forgetting = divide(sum_over_classes(np.nan_to_num(drops)), earlier_classes)
        drop_variance = sum_over_classes(outcomes["forgetting_variance"])
        evaluated = np.bincount(evaluation_codes)

        clients = Timelines(self.clients, client_ids)
        evaluated_before = clients.previous("evaluated", evaluated)
        is_new = evaluated_before == 0
        clients.store("first_round", clients.last_where("first_round", number, is_new))
        clients.store("task", task)
        clients.store("forgetting", forgetting)

        was_present = (clients.previous("last_round", number) == number - 1) & ~is_new
        change = np.where(was_present, accuracy - clients.previous("accuracy", accuracy), np.nan)
        if noisy:
            noisy["accuracy_change"][~was_present] = np.nan
        all_unchanged = sum_over_classes(outcomes["unchanged"]) == evaluated

        rounds = clients.running_sum("rounds", number > 0)
        rounds_when_selected = clients.last_where("rounds_when_selected", rounds, selected)
        clients.store("rounds_when_selected", rounds_when_selected)

        new_classes = sum_over_classes(outcomes["is_new"]).astype(np.int64)
        classes = clients.running_sum("classes", new_classes)
        features = self._advance_features(clients, client_ids, number, task, selected, classes)
        return {
            "round": number,
            "client": outcomes["client"][first_outcomes],
            "task": task,
            "selected": selected,
            "accuracy": accuracy,
            "accuracy_change": change,
            "forgetting": forgetting,
            "change_error": np.sqrt(variance + clients.previous("variance", variance)),
            "forgetting_error": divide(np.sqrt(drop_variance), earlier_classes),
            "wait": rounds - rounds_when_selected,
            "evaluated": evaluated,
            "still": all_unchanged & (evaluated_before == evaluated),
            **dict(zip(FEATURES, features.T, strict=True)),
            **noisy,
        }

    def _advance_features(
        self,
        clients: Timelines,
        client_ids: Ints,
        number: Ints,
        task: Ints,
        selected: Bools,
        classes: Ints,
    ) -> Floats:
        """Return the raw features at each evaluation, and update the totals behind them."""

        def at_previous_selection(field: str, values: Ints) -> Ints:
            return clients.previous(field, clients.last_where(field, values, selected))

        last_selected = at_previous_selection("last_selected", number)
        has_gap = selected & (last_selected > 0)
        gaps = np.where(has_gap, number - last_selected, 0).astype(np.float64)
        first_in_task = selected & (at_previous_selection("last_selected_task", task) != task)

        new_selections = (client_ids * _SELECTION_STRIDE + number)[selected]
        recent = np.sort(np.concatenate([self._recent_selections, new_selections]))
        self._recent_selections = recent
        trend = self._trend(client_ids, number)
        # No later trend looks further back than two windows.
        horizon = number.max(initial=0) - 2 * self.thresholds.trend_window
        self._recent_selections = recent[recent % _SELECTION_STRIDE > horizon]

        return feature_table(
            selections=clients.running_sum("selections", selected),
            gap_sum=clients.running_sum("gap_sum", gaps),
            gap_square_sum=clients.running_sum("gap_square_sum", gaps**2),
            trend=trend,
            tasks_selected=clients.running_sum("tasks_selected", first_in_task),
            classes=classes,
        )

    def _trend(self, client_ids: Ints, number: Ints) -> Ints:
        """Count each client's selections in the window up to a round, minus the window before."""

        def position(windows_back: int) -> Ints:
            last_round = np.maximum(number - windows_back * self.thresholds.trend_window, 0)
            keys = client_ids * _SELECTION_STRIDE + last_round
            return np.searchsorted(self._recent_selections, keys, "right")

        end, middle, start = position(0), position(1), position(2)
        return (end - middle) - (middle - start)


def _noise_columns(rows: Columns, pairs: Timelines, of_earlier_task: Bools) -> Columns:
    """Return what `noisy_outcomes` needs of each class: its noise, and its counts before."""
    noise = estimate(rows).deviation
    initial = pairs.last_where("initial_noise", noise, ~of_earlier_task)
    columns = {"noise": noise, "initial_noise": pairs.store("initial_noise", initial)}
    for key in ("correct", "total"):
        columns[f"previous_{key}"] = pairs.before(key, rows[key])
    return columns | {f"previous_{key}": pairs.previous(key, rows[key]) for key in DEVIATIONS}


def _round_table(history: Columns, mixes: Columns, thresholds: Thresholds) -> Columns:
    """Reduce a history to a row for each round, whose task is its clients' lower median."""
    numbers, starts, sizes = np.unique(history["round"], return_index=True, return_counts=True)
    sorted_tasks = history["task"][np.lexsort((history["task"], history["round"]))]
    return {
        "round": numbers,
        "task": sorted_tasks[starts + (sizes - 1) // 2],
        "clients": sizes,
        "accuracy": np.add.reduceat(history["accuracy"], starts) / sizes,
        "worst_accuracy": np.minimum.reduceat(history["accuracy"], starts),
        "worst_tenth_accuracy": worst_tenths(history["accuracy"], sizes),
        **round_ratios(history, mixes, sizes, thresholds),
        "still": np.logical_and.reduceat(history["still"], starts),
    }


def _uniform_rounds(outcomes: Columns, round_codes: Ints, label_codes: Ints, sizes: Ints) -> Bools:
    """Mark the rounds in which all clients have the same classes and counts.

    Args:
        outcomes: a row for each class of each client in each round.
        round_codes: each outcome's round, numbered from 0.
        label_codes: each outcome's class.
        sizes: the number of clients in each round.
    """
    # A cell is all the outcomes of one class in one round.
    _, first_in_cell, cell_codes, holders = np.unique(
        label_codes * len(sizes) + round_codes,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    differs = holders[cell_codes] != sizes[round_codes]
    for counts in (outcomes["correct"], outcomes["total"]):
        differs |= counts != counts[first_in_cell][cell_codes]
    return np.bincount(round_codes, differs) == 0


def _register(ids: dict[Any, int], keys: Iterable[Hashable]) -> Ints:
    """Look the keys up, giving each new one the next free id."""
    return np.array([ids.setdefault(key, len(ids)) for key in keys], dtype=np.int64)


def _grown(records: Records, size: int) -> Records:
    """Return the records, padded with empty ones up to `size`."""
    if size == len(records):
        return records
    return np.concatenate([records, np.zeros(size - len(records), records.dtype)])


def _concatenate(tables: Sequence[Columns]) -> Columns:
    return {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}
