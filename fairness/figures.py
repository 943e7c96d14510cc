"""The built-in metrics. One listed here reaches `audit`, the closing table and the report."""

import math
from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from faircfl.core.errors import UserError
from fairness.groups import labels_of
from fairness.metrics import Metric, final_metric
from fairness.summary import pooled_accuracy

if TYPE_CHECKING:
    from fairness.whole_log import Audit


@final_metric("Worst tenth of clients", unit="%")
def worst_tenth_accuracy(result: "Audit") -> float:
    """The mean average accuracy of the lowest ⌈n / 10⌉ clients."""
    accuracy = result.clients["average_accuracy"]
    return accuracy.nsmallest(math.ceil(len(accuracy) / 10)).mean()


@final_metric("Gini of clients", higher_is_better=False)
def gini(result: "Audit") -> float | None:
    """Σ_ij |AA_i − AA_j| / (2 n² × mean AA): 0 if all clients are equal. None if the mean is 0."""
    accuracy = np.sort(result.clients["average_accuracy"].to_numpy())
    count = len(accuracy)
    # The step between two neighbours lies within every pair that they separate.
    below = np.arange(1, count)
    half_sum = np.diff(accuracy) @ (below * (count - below))
    return half_sum / (count * accuracy.sum()) if accuracy.any() else None


@final_metric("Balanced accuracy", unit="%")
def balanced_accuracy(result: "Audit") -> float:
    """The mean accuracy of a client's classes at its last evaluation, then the mean of clients."""
    return result.final.groupby("client")["accuracy"].mean().mean()


@final_metric("Average incremental accuracy", unit="%")
def average_incremental_accuracy(result: "Audit") -> float:
    """The mean over tasks j of the pooled accuracy of every client's last evaluation in task j."""
    return pooled_accuracy(result.task_ends, ["task"]).mean()


@final_metric("Pooled accuracy", unit="%")
def final_pooled_accuracy(result: "Audit") -> float | None:
    """Summed `correct` over summed `total` of every client's last evaluation."""
    final = result.final
    return final["correct"].sum() / final["total"].sum() if len(final) else None


@final_metric("Peak forgetting", higher_is_better=False, unit="points")
def peak_forgetting(result: "Audit") -> float:
    """mean_{i<N} (max_{i≤j<N} A[i, j] − A[i, N]), then the mean of the clients that have it."""
    cells = pooled_accuracy(result.task_ends, ["client", "class_task", "task"]).reset_index("task")
    is_final = cells["task"] == cells.groupby("client")["task"].transform("max")
    peak = cells.loc[~is_final, "accuracy"].groupby(["client", "class_task"]).max()
    return (peak - cells.loc[is_final, "accuracy"]).groupby("client").mean().mean()


@final_metric("Gap between groups", higher_is_better=False, unit="points")
def equalised_odds_gap(result: "Audit") -> float | None:
    """The widest gap between two groups' accuracy on one label. None without groups."""
    return result.gap.gap if result.gap else None


@final_metric("Best constant answer", unit="%")
def constant_accuracy(result: "Audit") -> float | None:
    """The average accuracy of always giving one answer, the best one for these test samples.

    A model that is told the task may give another answer in each. None where the log's classes
    cannot be the answers to choose among, as with one label.
    """
    final, choice = result.final, result.design.choice if result.design else "all"
    if (labels := labels_of(final["class"])).nunique() < 2 or choice == "unnamed":
        return None
    tasks = final.groupby(["client", "class_task"])["total"].transform("sum")
    weights = final["total"] / tasks / final.groupby("client")["class_task"].transform("nunique")
    if choice == "task":
        best = weights.groupby([final["client"], final["class_task"]]).max()
        return best.sum() / len(result.clients)
    return weights.groupby(labels).sum().max() / len(result.clients)


def _of_summary(name: str, style: Metric) -> Metric:
    return replace(style, name=name, function=lambda result: getattr(result.summary, name))


BUILT_IN = {
    metric.name: metric
    for metric in (
        _of_summary("average_accuracy", Metric("Average accuracy")),
        constant_accuracy,
        final_pooled_accuracy,
        balanced_accuracy,
        average_incremental_accuracy,
        _of_summary("worst_client_accuracy", Metric("Worst client")),
        worst_tenth_accuracy,
        _of_summary("spread", Metric("Spread of clients", 100, 1, "points", False)),
        gini,
        equalised_odds_gap,
        _of_summary("backward_transfer", Metric("Backward transfer", unit="points")),
        peak_forgetting,
        _of_summary("longest_wait", Metric("Longest wait", 1, 1, "rounds", False)),
        _of_summary("jain_index", Metric("Jain's index of picks", 1, 3, "")),
    )
}


def by_name(metrics: Iterable[Metric]) -> dict[str, Metric]:
    """A user's metrics, none of which may take a name that is in use."""
    named: dict[str, Metric] = {}
    for metric in metrics:
        if metric.name in named | BUILT_IN or metric.is_reserved:
            raise UserError(f"a figure is already named {metric.name}; rename your function")
        named[metric.name] = metric
    return named


def load_metrics(paths: Iterable[str]) -> list[Metric]:
    """Import the metrics with these dotted paths."""
    metrics = []
    for path in paths:
        module, _, name = path.rpartition(".")
        try:
            metrics.append(getattr(import_module(module), name))
        except Exception as error:  # the user's module may raise anything
            raise UserError(
                f"the metric {path} cannot be imported: {error}. Name it as MODULE.FUNCTION, with "
                "the module installed or in the current folder"
            ) from None
        if not isinstance(metrics[-1], Metric):
            raise UserError(f"{path} is not a metric; put @round_metric or @final_metric above it")
    return list(by_name(metrics).values())
