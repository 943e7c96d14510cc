"""Each client's accuracy and its gain by joining, with what tells them from noise."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from faircfl.report.comparisons import ALPHA
from fairness.statistics import Difference, holm, resampled_mean

if TYPE_CHECKING:
    from faircfl.report.study import Run

# Test samples for each training sample, where a run did not record its partition.
USUAL_OVERLAP = 2 / 7
FIGURES = ("accuracy", "lead", "gain")


def client_scores(run: "Run", alone: "Run | None") -> pd.DataFrame:
    """For each client of one run, each of `FIGURES` and its variance over test samples.

    `lead` is its accuracy minus the mean of the others'. `gain` is `joined` minus `alone`, both
    chosen among its own labels. The two count as independent, which overstates the variance.
    """
    final, partition = run.audit.final, run.results.partition
    repeats = bool(run.audit.design and run.audit.design.tasks_share_samples)
    table = _accuracy(final, repeats).rename(columns={"variance": "accuracy_variance"})
    others = len(table) - 1 or np.nan
    rest = (table.sum() - table) / others
    table["lead"] = table["accuracy"] - rest["accuracy"]
    table["lead_variance"] = table["accuracy_variance"] + rest["accuracy_variance"] / others
    table["overlap"] = USUAL_OVERLAP
    if partition is not None:
        tested, trained = final.groupby("client")["total"], partition.groupby("client")["train"]
        table["overlap"] = tested.sum() / trained.sum()
    table[["joined", "alone", "gain", "gain_variance"]] = np.nan
    ours, theirs = run.results.own_label_counts, alone.results.own_label_counts if alone else None
    if ours is not None and theirs is not None:
        both = ours.merge(theirs, how="outer", on=["client", "class", "total"], indicator=True)
        unlike = both.loc[both["_merge"] != "both", "client"]
        joined, apart = (
            _accuracy(side[~side["client"].isin(unlike)], repeats) for side in (ours, theirs)
        )
        table["joined"], table["alone"] = joined["accuracy"], apart["accuracy"]
        table["gain"] = table["joined"] - table["alone"]
        table["gain_variance"] = joined["variance"] + apart["variance"]
    return table


def client_table(scores: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Runs of the same clients as one table, the least accurate client first.

    Each of `FIGURES` has its mean, `_low` and `_high`. `lead_is_clear` and `gain_is_clear` hold
    after Holm's correction over the clients.
    """
    rows = {}
    for client, own in pd.concat(scores).groupby("client"):
        rows[client] = row = {side: own[side].mean() for side in ("joined", "alone")}
        for name in FIGURES:
            found = _estimate(own[name], own[f"{name}_variance"], own["overlap"])
            row |= {name: found.mean, f"{name}_low": found.low, f"{name}_high": found.high}
            row[f"{name}_p"] = found.p
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("client")
    table[["accuracy_low", "accuracy_high"]] = table[["accuracy_low", "accuracy_high"]].clip(0, 1)
    for name in ("lead", "gain"):
        table[f"{name}_p_holm"] = holm(table[f"{name}_p"])
        table[f"{name}_is_clear"] = table[f"{name}_p_holm"] < ALPHA
    table = table.drop(columns=[f"{name}_p" for name in FIGURES])
    return table.sort_values("accuracy", kind="stable")


def mean_gain(scores: Sequence[pd.DataFrame], dealt: bool) -> Difference:
    """The mean client's gain. Clients that were `dealt` their data may share test samples."""
    gains, variances, overlaps = [], [], []
    for table in (own.dropna(subset="gain") for own in scores):
        errors = np.sqrt(table["gain_variance"])
        gains.append(table["gain"].mean())
        variances.append(errors.mean() ** 2 if dealt else (errors**2).mean() / max(1, len(table)))
        overlaps.append(USUAL_OVERLAP if dealt else table["overlap"].median())
    return _estimate(*map(pd.Series, (gains, variances, overlaps)))


def were_dealt(run: "Run") -> bool:
    """Whether the seed made these clients, so that a name means another one under each seed."""
    named = "data.client" in run.group.keys or run.group.get("data.name") == "sites"
    return not named and all(re.fullmatch(r"client-\d+", name) for name in run.audit.clients.index)


def _accuracy(rows: pd.DataFrame, repeats: bool) -> pd.DataFrame:
    """If each task `repeats` the same samples, more tasks are no more evidence."""
    tasks = rows.groupby(["client", "class_task"])[["correct", "total"]].sum()
    # One more right and one more wrong, so that a perfect score on three samples is not certain.
    share = (tasks["correct"] + 1) / (tasks["total"] + 2)
    variance = (share * (1 - share) / (tasks["total"] + 2)).groupby("client")
    accuracy = (tasks["correct"] / tasks["total"]).groupby("client").mean()
    samples = 1 if repeats else variance.size()
    return pd.DataFrame({"accuracy": accuracy, "variance": variance.mean() / samples})


def _estimate(values: pd.Series, variances: pd.Series, overlaps: pd.Series) -> Difference:
    return resampled_mean(values, overlaps.mean(), variances.mean())
