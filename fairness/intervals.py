"""This module gives the 95% intervals within which a noisy log's figures would be without noise."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import pandas as pd

from fairness.noise import TAIL, Estimate, estimate, mean_estimates, sum_counts
from fairness.scores import SCORES, temporal_fairness
from fairness.tables import LogTables

Interval = tuple[float, float]


@dataclass(frozen=True)
class Intervals:
    """These intervals allow for the privacy noise. Only the gap's allows for sampling too.

    Attributes:
        figures: those of the figures that have one, by the figure's name.
        client_accuracy: those of each client's average accuracy.
        task_accuracy: for each client, those of its last accuracy on each of its tasks.
        temporal_accuracy: those of TA, by task.
        temporal_fairness: those of the share of fair rounds, by "daf" or "dff" and then by task.
    """

    figures: dict[str, Interval]
    client_accuracy: dict[str, Interval]
    task_accuracy: dict[str, dict[int, Interval]]
    temporal_accuracy: dict[int, Interval]
    temporal_fairness: dict[str, dict[int, Interval]]


def intervals_of(tables: LogTables) -> Intervals:
    """Return the intervals of a log that has noise, and at least one row."""
    tasks = _estimates(tables.final, ["client", "class_task"])
    clients = mean_estimates(tasks, ["client"])
    figures = {
        "average_accuracy": _by_key(mean_estimates(clients.assign(all=0), ["all"]))[0],
        "final_pooled_accuracy": _by_key(_estimates(tables.final.assign(all=0), ["all"]))[0],
        "worst_client_accuracy": _lowest(clients),
    }
    if tables.gap:
        figures["equalised_odds_gap"] = (tables.gap.low, tables.gap.high)
    by_task: dict[str, dict[int, Interval]] = {}
    for (client, task), interval in _by_key(tasks).items():
        by_task.setdefault(client, {})[task] = interval
    ends = _estimates(tables.task_ends, ["task", "client", "class_task"])
    temporal = mean_estimates(mean_estimates(ends, ["task", "client"]), ["task"])
    fairness = {score: _fair_shares(tables, score) for score in SCORES}
    return Intervals(figures, _by_key(clients), by_task, _by_key(temporal), fairness)


def _estimates(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    counts = sum_counts(rows, by)
    return pd.DataFrame(estimate(counts)._asdict(), index=counts.index)


def _estimate_in(table: pd.DataFrame) -> Estimate:
    return Estimate(*(table[field].to_numpy() for field in Estimate._fields))


def _by_key(estimates: pd.DataFrame) -> dict[Any, Interval]:
    low, high = _estimate_in(estimates).interval()
    bounds = zip(low.tolist(), high.tolist(), strict=True)
    return dict(zip(estimates.index.tolist(), bounds, strict=True))


def _lowest(clients: pd.DataFrame) -> Interval:
    """Any one client's bad luck would lower the upper bound, so Bonferroni's rule widens that."""
    each, z = _estimate_in(clients), NormalDist().inv_cdf(1 - TAIL / len(clients))
    return float(each.interval()[0].min()), float(each.interval(z)[1].min())


def _fair_shares(tables: LogTables, score: str) -> dict[int, Interval]:
    """The bounds are the shares of rounds that are surely fair, and of those that may be."""
    rounds, threshold = tables.rounds, tables.thresholds.round_threshold
    low = temporal_fairness(rounds["task"], rounds[f"{score}_low"], threshold)
    high = temporal_fairness(rounds["task"], rounds[f"{score}_high"], threshold)
    return {task: (low[task], high[task]) for task in low}
