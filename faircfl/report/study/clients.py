"""This module estimates each client's accuracy and its gain by joining, with their intervals.

A client has three figures. `accuracy` is its average accuracy. `lead` is that minus the mean of
the other clients'. `gain` is its accuracy in the federation (`joined`) minus that when it trains
by itself (`alone`), where both models choose among its own labels only.

Under a method that can tell, it also has a `value` to the others, and a `harm` if it is flagged. A
flagged client's accuracy is on labels that are in doubt, so it is never said to lead, and no
other client is measured against it.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from faircfl.report.study.comparisons import ALPHA
from faircfl.report.study.run import ScoredRun
from fairness.noise import Z_95, estimate, is_noisy, mean_estimates, sum_counts
from fairness.statistics import Difference, holm, resampled_mean

# The overlap is test samples for each training sample. This one stands in where it is not known.
USUAL_OVERLAP = 2 / 7
_FIGURES = ("accuracy", "lead", "gain")


def client_scores(run: ScoredRun, alone: ScoredRun | None) -> pd.DataFrame:
    """Compute each client's figures in one run, and their variances over test samples and noise.

    The two sides of a gain count as independent, which overstates its variance.

    Args:
        run: the run.
        alone: the run of the same seed in which each client trained by itself, if there is one.

    Returns:
        A row for each client: the three figures, each also with `_variance`, and `joined`,
        `alone`, `overlap`, `value` and `harm`.
    """
    final, partition = run.audit.final, run.results.partition
    tasks_share_samples = bool(run.audit.design and run.audit.design.tasks_share_samples)
    table = _accuracy(final, tasks_share_samples).rename(columns={"variance": "accuracy_variance"})

    sites = run.stored.status.sites if run.stored else {}
    harms = pd.Series({name: site.harm for name, site in sites.items()}, table.index, dtype=object)
    is_compared = harms.isna()
    other_count = (is_compared.sum() - is_compared).replace(0, np.nan)
    others = (table[is_compared].sum() - table.where(is_compared, 0)).div(other_count, axis=0)
    table["lead"] = table["accuracy"] - others["accuracy"]
    table["lead_variance"] = table["accuracy_variance"] + others["accuracy_variance"] / other_count
    table["value"] = pd.Series({name: site.value for name, site in sites.items()}, dtype=float)
    table["harm"] = harms

    if partition is None:
        table["overlap"] = USUAL_OVERLAP
    else:
        test_samples = final.groupby("client")["total"].sum().clip(lower=1)  # it may be noisy
        table["overlap"] = test_samples / partition.groupby("client")["train"].sum()

    table[["joined", "alone", "gain", "gain_variance"]] = np.nan
    joined_counts = run.results.own_label_counts
    alone_counts = alone.results.own_label_counts if alone else None
    if joined_counts is not None and alone_counts is not None:
        joined_counts, alone_counts = _tested_alike(joined_counts, alone_counts)
        joined = _accuracy(joined_counts, tasks_share_samples)
        apart = _accuracy(alone_counts, tasks_share_samples)
        table["joined"], table["alone"] = joined["accuracy"], apart["accuracy"]
        table["gain"] = table["joined"] - table["alone"]
        table["gain_variance"] = joined["variance"] + apart["variance"]
    return table


def client_table(scores: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Merge the `client_scores` of runs that have the same clients.

    Returns:
        A row for each client, the least accurate first. Each figure has its mean, `_low` and
        `_high`. `lead_is_clear` and `gain_is_clear` hold after Holm's correction over the clients.
        `value` is a mean too, and `harm` is set if any run flagged the client.
    """
    rows = {}
    for client, seeds in pd.concat(scores).groupby("client"):
        row = {"joined": seeds["joined"].mean(), "alone": seeds["alone"].mean()}
        harm = next(iter(seeds["harm"].dropna()), None)
        row |= {"value": seeds["value"].mean(), "harm": harm}
        if harm and seeds["lead"].mean() > 0:
            seeds = seeds.assign(lead=np.nan)
        overlap = seeds["overlap"].mean()
        for name in _FIGURES:
            mean = resampled_mean(seeds[name], overlap, seeds[f"{name}_variance"].mean())
            row[name] = mean.mean
            row[f"{name}_low"] = mean.low
            row[f"{name}_high"] = mean.high
            row[f"{name}_p"] = mean.p
        rows[client] = row
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("client")
    table[["accuracy_low", "accuracy_high"]] = table[["accuracy_low", "accuracy_high"]].clip(0, 1)
    for name in ("lead", "gain"):
        table[f"{name}_p_holm"] = holm(table[f"{name}_p"])
        table[f"{name}_is_clear"] = table[f"{name}_p_holm"] < ALPHA
    table = table.drop(columns=[f"{name}_p" for name in _FIGURES])
    return table.sort_values("accuracy", kind="stable")


def mean_gain(scores: Sequence[pd.DataFrame], are_dealt: bool) -> Difference:
    """Estimate the mean client's gain.

    Args:
        scores: the `client_scores` of each seed.
        are_dealt: whether the seed dealt the clients their data. They may then share test
            samples, so that their errors do not average out.
    """
    rows = []
    for table in scores:
        measured = table.dropna(subset="gain")
        errors = np.sqrt(measured["gain_variance"])
        if are_dealt:
            variance, overlap = errors.mean() ** 2, USUAL_OVERLAP
        else:
            variance = (errors**2).mean() / max(1, len(measured))
            overlap = measured["overlap"].median()
        rows.append({"gain": measured["gain"].mean(), "variance": variance, "overlap": overlap})
    seeds = pd.DataFrame(rows)
    return resampled_mean(seeds["gain"], seeds["overlap"].mean(), seeds["variance"].mean())


def _tested_alike(first: pd.DataFrame, second: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Keep, of two runs' counts, the clients that have the same classes and totals in both."""
    merged = first.merge(second, how="outer", on=["client", "class", "total"], indicator=True)
    unlike = merged.loc[merged["_merge"] != "both", "client"]
    return first[~first["client"].isin(unlike)], second[~second["client"].isin(unlike)]


def _accuracy(rows: pd.DataFrame, tasks_share_samples: bool) -> pd.DataFrame:
    """Return each client's average accuracy over its tasks, and the variance of that."""
    tasks = sum_counts(rows, ["client", "class_task"])
    noise: pd.Series[float] | float = 0.0
    if is_noisy(tasks):
        found, total = estimate(tasks), tasks["total"].clip(lower=0)
        means = mean_estimates(pd.DataFrame(found._asdict(), tasks.index), ["client"])
        accuracy = means["value"].clip(0, 1)
        noise = (means["deviation"] + means["bias"] / Z_95) ** 2
        tasks = tasks.assign(correct=found.accuracy * total, total=total)
    else:
        accuracy = (tasks["correct"] / tasks["total"]).groupby("client").mean()
    # Add one right and one wrong, so that a perfect score on three samples is not certain.
    share = (tasks["correct"] + 1) / (tasks["total"] + 2)
    variances = (share * (1 - share) / (tasks["total"] + 2)).groupby("client")
    # If each task repeats the same samples, more tasks are no more evidence.
    independent_tasks = 1 if tasks_share_samples else variances.size()
    variance = variances.mean() / independent_tasks + noise
    return pd.DataFrame({"accuracy": accuracy, "variance": variance})
