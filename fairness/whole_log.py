"""Scores a finished log in a few passes over its columns, however many rounds it has."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fairness.arrays import Floats, Ints, divide, optional
from fairness.features import FEATURES, feature_table
from fairness.log import LogError, check_log
from fairness.scores import PAIRS_PER_BLOCK, RoundScore, fair_ratios, relative_drop
from fairness.summary import Summary, fair_shares, summarise
from fairness.thresholds import Thresholds

# With fewer test samples for a class than this, the ratios are mostly noise.
FEW_TEST_SAMPLES = 30


@dataclass(frozen=True, eq=False)
class Audit:
    """Everything that one log says. Undefined values in the tables are NaN.

    Attributes:
        thresholds: the parameters that were used.
        summary: the federation's figures.
        rounds: a row for each round after round 0: round, task, clients, accuracy (their mean),
            worst_accuracy, daf, dff.
        history: a row for each present client in each round: round, client, task, selected,
            accuracy, accuracy_change, forgetting, wait, evaluated (its rows) and the six features.
        clients: indexed by name: average_accuracy, forgetting (its latest), selections, rounds,
            longest_wait.
        classes: the latest evaluation of each class of each client: client, class, class_task,
            initial_accuracy, accuracy, forgetting, fewest_samples.
    """

    thresholds: Thresholds
    summary: Summary
    rounds: pd.DataFrame
    history: pd.DataFrame
    clients: pd.DataFrame
    classes: pd.DataFrame

    def round_score(self, number: int) -> RoundScore:
        """One round as `Tracker.update` scored it, with its S, DAF and DFF matrices."""
        scored = self.rounds[self.rounds["round"] == number]
        if scored.empty:
            raise LogError(f"the log has no scored round {number}")
        present = self.history[self.history["round"] == number]
        return RoundScore(
            round=number,
            task=int(scored["task"].iloc[0]),
            clients=tuple(present["client"]),
            features=present[list(FEATURES)].to_numpy(),
            accuracy=present["accuracy"].to_numpy(),
            accuracy_change=present["accuracy_change"].to_numpy(),
            forgetting=present["forgetting"].to_numpy(),
            daf=optional(scored["daf"].iloc[0]),
            dff=optional(scored["dff"].iloc[0]),
        )

    def with_min_similarity(self, value: float) -> "Audit":
        """The same log judged with another `min_similarity`, which changes only the ratios."""
        thresholds = replace(self.thresholds, min_similarity=value)
        rounds = _score_rounds(self.history, thresholds)
        summary = replace(self.summary, temporal_fairness=fair_shares(rounds, thresholds))
        return replace(self, thresholds=thresholds, rounds=rounds, summary=summary)

    def warnings(self) -> list[str]:
        """Reasons, found in the log itself, to doubt its fairness scores."""
        notes = []
        samples = self.classes["fewest_samples"]
        if (few := int((samples < FEW_TEST_SAMPLES).sum())) > 0:
            notes.append(
                f"{few} of {len(samples)} client classes have fewer than {FEW_TEST_SAMPLES} test "
                f"samples (the fewest is {samples.min()}), so DAF and DFF are mostly noise."
            )
        starved = int(((self.clients["selections"] == 0) & (self.clients["rounds"] > 0)).sum())
        if starved:
            notes.append(
                f"{starved} of {len(self.clients)} clients never trained. A starved client is "
                "unlike those that train, so its pairs with them tend to count as fair."
            )
        if partial := int((self.history["evaluated"] < self.history["classes"]).sum()):
            notes.append(
                f"{partial} of {len(self.history)} evaluations lack a class that the client had "
                "met before, which can hide forgetting. Check for missing rows or a misspelt name."
            )
        return notes

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values for `json.dumps`, with None where undefined."""
        columns = (self.rounds[name].tolist() for name in ("round", "task", "daf", "dff"))
        return {
            "rounds": [
                {"round": number, "task": task, "daf": optional(daf), "dff": optional(dff)}
                for number, task, daf, dff in zip(*columns, strict=True)
            ],
            **asdict(self.summary),
            "thresholds": asdict(self.thresholds),
            "warnings": self.warnings(),
        }


def audit(log: pd.DataFrame, thresholds: Thresholds | None = None) -> Audit:
    """Score a whole log, from `read_log` or any table with the same columns.

    Raises:
        LogError: if the table breaks a rule of the log.
    """
    thresholds = thresholds or Thresholds()
    rows = _class_outcomes(check_log(log))
    history = _client_outcomes(rows)
    history[list(FEATURES)] = _features(history, thresholds.trend_window)
    history = history.drop(columns="new_classes").sort_values("round", kind="stable")
    history = history.reset_index(drop=True)
    rounds = _score_rounds(history, thresholds)

    clients = (
        history.assign(scored=history["round"] > 0)
        .groupby("client")
        .agg(selections=("selected", "sum"), rounds=("scored", "sum"), longest_wait=("wait", "max"))
    )
    last_in_task = rows["round"] == rows.groupby(["client", "task"])["round"].transform("max")
    summary = summarise(rows[last_in_task], clients, rounds, thresholds)
    clients.insert(0, "forgetting", history.groupby("client")["forgetting"].last(skipna=False))
    clients.insert(0, "average_accuracy", pd.Series(summary.client_accuracy, dtype=np.float64))
    return Audit(thresholds, summary, rounds, history, clients, _latest_classes(rows))


def _class_outcomes(log: pd.DataFrame) -> pd.DataFrame:
    """Add to each row its class's task, its A_init so far, and its forgetting."""
    pair = log.groupby(["client", "class"], sort=False).ngroup()
    accuracy = log["correct"] / log["total"]
    class_task = log["task"].groupby(pair).transform("first")
    earlier = class_task < log["task"]
    initial = accuracy.mask(earlier).groupby(pair).ffill()
    return log.assign(
        pair=pair,
        is_new=~pair.duplicated(),
        class_task=class_task,
        accuracy=accuracy,
        initial_accuracy=initial,
        forgetting=np.where(earlier, relative_drop(initial, accuracy), np.nan),
    )


def _client_outcomes(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each client and round, sorted by client and then by round."""
    groups = rows.groupby(["client", "round"])
    owner = groups.ngroup().to_numpy()

    def total(values: "pd.Series[Any]") -> Floats:
        # Summed as the tracker sums, so the two agree to the last bit.
        return np.bincount(owner, values.to_numpy(dtype=np.float64)).astype(np.float64)

    history = groups[["task", "selected"]].first().reset_index()
    history = history[["round", "client", "task", "selected"]]
    scored = history["round"] > 0
    history["selected"] &= scored
    history["accuracy"] = total(rows["correct"]) / total(rows["total"])
    same_client = history["client"] == history["client"].shift()
    was_present = same_client & (history["round"].diff() == 1)
    history["accuracy_change"] = history["accuracy"].diff().where(was_present)
    drops = rows["forgetting"]
    history["forgetting"] = divide(total(drops.fillna(0.0)), total(drops.notna()))
    spell = (history["selected"] | ~same_client).cumsum()
    history["wait"] = (scored & ~history["selected"]).groupby(spell).cumsum()
    history["evaluated"] = np.bincount(owner)
    history["new_classes"] = total(rows["is_new"]).astype(np.int64)
    return history


def _features(history: pd.DataFrame, window: int) -> Floats:
    client = pd.factorize(history["client"])[0]
    rounds, selected = history["round"].to_numpy(), history["selected"].to_numpy()

    def running_total(values: Any) -> Any:
        return pd.Series(values).groupby(client).cumsum().to_numpy()

    def step_since_last_pick(column: str) -> "pd.Series[float]":
        picks = history.loc[selected, column].astype(np.float64)
        return picks.groupby(client[selected]).diff()

    # Rounds become ranks, so that (client, round) fits in one sorted integer key.
    numbers = np.unique(rounds)
    base = client * (len(numbers) + 1)

    def picks_until(limits: Ints) -> Ints:
        return np.searchsorted(pick_keys, base + np.searchsorted(numbers, limits, "right"), "right")

    pick_keys = (base + np.searchsorted(numbers, rounds, "right"))[selected]
    now, middle, start = (picks_until(rounds - back * window) for back in range(3))
    gaps = step_since_last_pick("round").reindex(history.index).fillna(0.0)
    first_in_task = (step_since_last_pick("task") != 0).reindex(history.index, fill_value=False)
    return feature_table(
        selections=running_total(selected),
        gap_sum=running_total(gaps),
        gap_square_sum=running_total(gaps**2),
        trend=(now - middle) - (middle - start),
        tasks_selected=running_total(first_in_task),
        classes=running_total(history["new_classes"]),
    )


def _score_rounds(history: pd.DataFrame, thresholds: Thresholds) -> pd.DataFrame:
    scored = history[history["round"] > 0]
    groups = scored.groupby("round")
    rounds = pd.DataFrame(
        {
            "task": groups["task"].quantile(0.5, interpolation="lower").astype(np.int64),
            "clients": groups.size(),
            "accuracy": groups["accuracy"].mean(),
            "worst_accuracy": groups["accuracy"].min(),
        }
    ).reset_index()
    features = scored[list(FEATURES)].to_numpy()
    outcomes = scored[["accuracy_change", "forgetting"]].to_numpy().T
    ratios = np.full((2, len(rounds)), np.nan)
    for batch, members in _batches(rounds["clients"].to_numpy()):
        ratios[:, batch] = fair_ratios(features[members], outcomes[:, members], thresholds)
    return rounds.assign(daf=ratios[0], dff=ratios[1])


def _batches(sizes: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Stack rounds with equally many clients: their positions, and their rows in the history."""
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes).tolist():
        alike = np.flatnonzero(sizes == size)
        step = max(1, PAIRS_PER_BLOCK // size**2)
        for first in range(0, len(alike), step):
            batch = alike[first : first + step]
            yield batch, starts[batch, None] + np.arange(size)


def _latest_classes(rows: pd.DataFrame) -> pd.DataFrame:
    latest = rows.drop_duplicates("pair", keep="last")
    fewest = rows.groupby("pair")["total"].min().loc[latest["pair"]].to_numpy()
    columns = ["client", "class", "class_task", "initial_accuracy", "accuracy", "forgetting"]
    table = latest[columns].assign(fewest_samples=fewest)
    return table.sort_values(["client", "class_task", "class"], ignore_index=True)
