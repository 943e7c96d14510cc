"""This module defines the built-in metrics, and loads the user's.

A metric that `BUILT_IN` lists reaches `faircfl audit`, a run's closing table and the report.
AA is a client's average accuracy, and A[i, j] is as `Summary` defines it.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import import_module
from operator import attrgetter

import numpy as np

from faircfl.config.validation import unknown_name_error
from faircfl.core.errors import UserError
from fairness.design import Design
from fairness.every_client import could_be_left_behind
from fairness.metrics import Metric, final_metric
from fairness.noise import is_noisy
from fairness.scores import SCORES
from fairness.summary import pooled_accuracy
from fairness.tables import LogTables


@final_metric("Worst tenth of clients", unit="%")
def worst_tenth_accuracy(tables: LogTables) -> float:
    """Return the mean AA of the lowest ⌈n / 10⌉ clients."""
    accuracy = tables.clients["average_accuracy"]
    return accuracy.nsmallest(math.ceil(len(accuracy) / 10)).mean()


@final_metric("Gini of clients", higher_is_better=False)
def gini(tables: LogTables) -> float | None:
    """Return Σ_ij |AA_i − AA_j| / (2 n² × mean AA): 0 if all are equal, None if the mean is 0."""
    accuracy = np.sort(tables.clients["average_accuracy"].to_numpy())
    count = len(accuracy)
    # The step between two neighbours lies within every pair that they separate.
    below = np.arange(1, count)
    half_sum = np.diff(accuracy) @ (below * (count - below))
    return half_sum / (count * accuracy.sum()) if accuracy.any() else None


@final_metric("Balanced accuracy", unit="%")
def pooled_balanced_accuracy(tables: LogTables) -> float | None:
    """Return the mean over labels of the share of a label's test samples that were right.

    This is scikit-learn's `balanced_accuracy_score` of all clients' last evaluations together. A
    sample that several clients are tested on counts once, with the share of them that got it
    right. The result is None where the log does not name the labels.
    """
    design, final = tables.design or Design(), tables.final
    if design.choice == "unnamed":
        return None
    counts = final.assign(label=final["class"].map(tables.class_labels))
    if design.clients_share_samples and not is_noisy(counts):
        # A returning label has other samples in each task. Its classes' names cannot tell them
        # apart, since a client that lacked it in 1997 logs the samples of 1998 as plain `yes`.
        labels_return = counts.duplicated(["client", "label"]).any()
        same_samples = ["label", "class_task"] if labels_return else ["label"]
        counts = counts.groupby(same_samples)[["correct", "total"]].mean().reset_index()
    return pooled_accuracy(counts, ["label"]).mean()


@final_metric("Accuracy by client and class", unit="%")
def balanced_accuracy(tables: LogTables) -> float:
    """Average the accuracy of each client's classes at its last evaluation, then the clients."""
    return tables.final.groupby("client")["accuracy"].mean().mean()


@final_metric("Average incremental accuracy", unit="%")
def average_incremental_accuracy(tables: LogTables) -> float:
    """Average, over tasks j, the pooled accuracy of every client's last evaluation in task j."""
    return pooled_accuracy(tables.task_ends, ["task"]).mean()


@final_metric("Pooled accuracy", unit="%")
def final_pooled_accuracy(tables: LogTables) -> float | None:
    """Return summed `correct` over summed `total` of every client's last evaluation."""
    final = tables.final
    return pooled_accuracy(final.assign(all=0), ["all"]).iloc[0] if len(final) else None


@final_metric("Peak forgetting", higher_is_better=False, unit="points")
def peak_forgetting(tables: LogTables) -> float:
    """Average mean_{i<N} (max_{i≤j<N} A[i, j] − A[i, N]) over the clients that have it."""
    cells = pooled_accuracy(tables.task_ends, ["client", "class_task", "task"]).reset_index("task")
    is_final = cells["task"] == cells.groupby("client")["task"].transform("max")
    peak = cells.loc[~is_final, "accuracy"].groupby(["client", "class_task"]).max()
    return (peak - cells.loc[is_final, "accuracy"]).groupby("client").mean().mean()


@final_metric("Gap between groups", higher_is_better=False, unit="points")
def equalised_odds_gap(tables: LogTables) -> float | None:
    """Return the widest gap between two groups' accuracy on one label; None without groups."""
    return tables.gap.gap if tables.gap else None


@final_metric("Best constant answer", unit="%")
def constant_accuracy(tables: LogTables) -> float | None:
    """Return the average accuracy of always giving the one answer that suits these samples best.

    A model that is told the task may give another answer in each. The result is None where the
    log's classes cannot be the answers to choose among, as with one label.
    """
    final = tables.final
    choice = tables.design.choice if tables.design else "all"
    labels = final["class"].map(tables.class_labels)
    if labels.nunique() < 2 or choice == "unnamed":
        return None
    final = final.assign(total=final["total"].clip(lower=1))  # noise can make one 0 or negative
    # A row's weight is what it adds to its client's average accuracy if all of it is right.
    task_samples = final.groupby(["client", "class_task"])["total"].transform("sum")
    task_count = final.groupby("client")["class_task"].transform("nunique")
    weights = final["total"] / task_samples / task_count
    if choice == "task":
        best = weights.groupby([final["client"], final["class_task"]]).max()
        return best.sum() / len(tables.clients)
    return weights.groupby(labels).sum().max() / len(tables.clients)


def _count_left_behind(tables: LogTables) -> int | None:
    """Count the clients ever left behind, by either score; None if no round could tell."""
    if not could_be_left_behind(tables.history):
        return None
    return len(set().union(*tables.summary.left_behind.values()))


clients_left_behind = Metric(
    "Left behind",
    scale=1,
    unit="clients",
    higher_is_better=False,
    name="clients_left_behind",
    function=_count_left_behind,
)


def _from_summary(name: str, style: Metric) -> Metric:
    """Make a metric of the field `name` of the `Summary`, titled and printed as `style` is."""
    return replace(style, name=name, function=lambda tables: getattr(tables.summary, name))


BUILT_IN = {
    metric.name: metric
    for metric in (
        _from_summary("average_accuracy", Metric("Average accuracy")),
        constant_accuracy,
        final_pooled_accuracy,
        pooled_balanced_accuracy,
        balanced_accuracy,
        average_incremental_accuracy,
        _from_summary("worst_client_accuracy", Metric("Worst client")),
        worst_tenth_accuracy,
        _from_summary("worst_tenth_over_time", Metric("Worst tenth over time")),
        clients_left_behind,
        _from_summary("spread", Metric("Spread of clients", unit="points", higher_is_better=False)),
        gini,
        equalised_odds_gap,
        _from_summary("backward_transfer", Metric("Backward transfer", unit="points")),
        peak_forgetting,
        _from_summary(
            "longest_wait", Metric("Longest wait", scale=1, unit="rounds", higher_is_better=False)
        ),
        _from_summary("jain_index", Metric("Jain's index of picks", scale=1, decimals=3, unit="")),
    )
}


# A tracker gives the latest round's ρ under these names. They are no figures of a whole run.
RATIOS = {
    score: Metric(
        f"Fair pairs by {score.upper()}", name=score, function=attrgetter(score), per_round=True
    )
    for score in SCORES
}


def measurable(metrics: Iterable[Metric]) -> dict[str, Metric]:
    """Return, by name, all that a tracker with the user's `metrics` can measure."""
    return RATIOS | BUILT_IN | {metric.name: metric for metric in metrics}


def metric_named(name: str, known: Mapping[str, Metric]) -> Metric:
    """Look a metric up.

    Raises:
        UserError: if it is not among the `known` ones. The message lists those.
    """
    if name not in known:
        raise unknown_name_error("metric", name, list(known))
    return known[name]


def index_metrics(metrics: Iterable[Metric]) -> dict[str, Metric]:
    """Return a user's metrics by name.

    Raises:
        UserError: if one takes the name of another metric, or of a column of the tables.
    """
    named: dict[str, Metric] = {}
    for metric in metrics:
        if metric.name in named or metric.name in BUILT_IN or metric.is_reserved:
            raise UserError(f"a figure is already named {metric.name}; rename your function")
        named[metric.name] = metric
    return named


def load_metrics(paths: Iterable[str]) -> list[Metric]:
    """Import the metrics with these dotted paths.

    Raises:
        UserError: if a path cannot be imported, is no metric, or has a name that is in use.
    """
    metrics = []
    for path in paths:
        module, _, name = path.rpartition(".")
        try:
            metric = getattr(import_module(module), name)
        except Exception as error:  # the user's module may raise anything
            raise UserError(
                f"the metric {path} cannot be imported: {error}. Name it as MODULE.FUNCTION, with "
                "the module installed or in the current folder"
            ) from None
        if not isinstance(metric, Metric):
            raise UserError(f"{path} is not a metric; put @round_metric or @final_metric above it")
        metrics.append(metric)
    return list(index_metrics(metrics).values())
