"""This module reduces a log to the thesis' figures: AA, BWT, TA, participation and fairness."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairness.arrays import none_if_nan
from fairness.every_client import LeftBehind
from fairness.noise import estimate, is_noisy, sum_counts
from fairness.scores import SCORES, jain_index, temporal_fairness
from fairness.thresholds import Thresholds


@dataclass(frozen=True)
class Summary:
    """A summary holds a federation's results. An undefined one is None, or not in its mapping.

    For one client, A[i, j] is its pooled accuracy on task i's classes at its last evaluation in
    task j, and N is its last task. Federation figures are means over clients.

    Attributes:
        average_accuracy: AA = mean_i A[i, N].
        worst_client_accuracy: the lowest AA of any client.
        backward_transfer: BWT = mean_{i<N} (A[i, N] - A[i, i]).
        temporal_accuracy: TA_j = mean_{i<=j} A[i, j], by task j.
        temporal_worst_client: the lowest TA_j of any client, by task j.
        temporal_transfer: BWT as it stood at the end of each task j.
        temporal_fairness: the share of fair rounds, by "daf" or "dff" and then by task.
        longest_wait: the most rounds in a row that any client was present but not selected.
            A round in which it was absent neither counts nor ends the wait.
        client_accuracy: each client's AA.
        jain_index: Jain's index of the clients' selections per round present.
        spread: the population standard deviation of the clients' AA.
        worst_tenth_over_time: the mean, over the rounds from 1, of the mean pooled accuracy of the
            lowest ⌈n / 10⌉ of the n present clients.
        left_behind: by "daf" or "dff", each client that lost clearly more than the median client
            in some round, with those rounds in order.
    """

    average_accuracy: float | None
    worst_client_accuracy: float | None
    backward_transfer: float | None
    temporal_accuracy: dict[int, float]
    temporal_worst_client: dict[int, float]
    temporal_transfer: dict[int, float]
    temporal_fairness: dict[str, dict[int, float]]
    longest_wait: int
    client_accuracy: dict[str, float]
    jain_index: float | None
    spread: float | None
    worst_tenth_over_time: float | None
    left_behind: LeftBehind


def summarise(
    task_ends: pd.DataFrame,
    participation: pd.DataFrame,
    rounds: pd.DataFrame,
    left_behind: LeftBehind,
    thresholds: Thresholds,
) -> Summary:
    """Reduce three tables to a `Summary`.

    Args:
        task_ends: the rows of each client's last evaluation in each of its tasks, with columns
            client, task, class_task (the task that the class belongs to), correct and total.
        participation: a row for each client, sorted by name: selections, rounds, longest_wait.
        rounds: a row for each scored round: task, daf, dff, worst_tenth_accuracy.
        left_behind: the clients that were left behind, with their rounds.
    """
    # A cell is one client's A[class_task, task].
    cells = unbounded_accuracy(task_ends, ["client", "task", "class_task"]).reset_index()
    cells["is_final"] = cells["task"] == cells.groupby("client")["task"].transform("max")
    when_learnt = cells[cells["task"] == cells["class_task"]]
    earlier = cells[cells["class_task"] < cells["task"]].merge(
        when_learnt, on=["client", "class_task"], suffixes=("", "_learnt")
    )
    earlier["change"] = earlier["accuracy"] - earlier["accuracy_learnt"]
    transfer = earlier[earlier["is_final"]].groupby("client")["change"].mean()
    unbounded = cells[cells["is_final"]].groupby("client")["accuracy"].mean()
    by_client = unbounded.clip(0, 1)
    present = participation[participation["rounds"] > 0]
    return Summary(
        average_accuracy=none_if_nan(np.clip(unbounded.mean(), 0, 1)),
        worst_client_accuracy=none_if_nan(by_client.min()),
        backward_transfer=none_if_nan(transfer.mean()),
        temporal_accuracy=_bounded(_by_task(cells, "accuracy", "mean")),
        temporal_worst_client=_bounded(_by_task(cells, "accuracy", "min")),
        temporal_transfer=_by_task(earlier, "change", "mean"),
        temporal_fairness=fair_shares(rounds, thresholds),
        longest_wait=int(np.max(participation["longest_wait"].to_numpy(), initial=0)),
        client_accuracy=dict(zip(by_client.index.tolist(), by_client.tolist(), strict=True)),
        jain_index=jain_index(present["selections"] / present["rounds"]),
        spread=none_if_nan(by_client.std(ddof=0)),
        worst_tenth_over_time=none_if_nan(rounds["worst_tenth_accuracy"].mean()),
        left_behind=left_behind,
    )


def pooled_accuracy(rows: pd.DataFrame, by: list[str]) -> "pd.Series[float]":
    """Return summed `correct` over summed `total`, for each value of `by`."""
    return unbounded_accuracy(rows, by).clip(0, 1)


def unbounded_accuracy(rows: pd.DataFrame, by: list[str]) -> "pd.Series[float]":
    """Return `pooled_accuracy` as noise leaves it. Cutting it to 0 to 1 would bias a mean."""
    counts = sum_counts(rows, by)
    if is_noisy(counts):
        return pd.Series(estimate(counts).value, counts.index, name="accuracy")
    return (counts["correct"] / counts["total"]).rename("accuracy")


def fair_shares(rounds: pd.DataFrame, thresholds: Thresholds) -> dict[str, dict[int, float]]:
    """Return temporal fairness by DAF and by DFF, from each round's task, daf and dff."""
    return {
        score: temporal_fairness(rounds["task"], rounds[score], thresholds.round_threshold)
        for score in SCORES
    }


def _bounded(accuracies: dict[int, float]) -> dict[int, float]:
    return {task: min(max(value, 0.0), 1.0) for task, value in accuracies.items()}


def _by_task(cells: pd.DataFrame, column: str, over_clients: str) -> dict[int, float]:
    """Average a column within each client and task, then take the clients' "mean" or "min"."""
    values = cells.groupby(["task", "client"])[column].mean().groupby("task").agg(over_clients)
    return dict(zip(values.index.tolist(), values.tolist(), strict=True))
