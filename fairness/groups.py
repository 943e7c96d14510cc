"""This module measures the equalised odds gap between groups of people, with its interval."""

from collections.abc import Iterable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairness.arrays import plain_rows
from fairness.design import Design
from fairness.log import FEW_TEST_SAMPLES, GROUP
from fairness.noise import TAIL, TOTAL_NOISE, Z_95 as Z_95, estimate, is_noisy, sum_counts

LEAST_CLEAR_TOTAL = 2.5  # in deviations of its noise; a smaller one may be of no samples at all

# This gives, for each label that some group has no test sample of, those groups.
Uncompared = dict[str, list[str]]


class Gap(NamedTuple):
    """A gap is the widest difference between two groups' accuracy on one label.

    Attributes:
        gap: over all groups, as Fairlearn's `equalized_odds_difference` is for two labels.
        low, high: its 95% interval, which allows for the gap being the widest of several.
        small: whether a compared group has under 30 test samples of a label.
        label, ahead, behind, lead: the widest gap among the groups that have 30 or more, and
            whose it is. They are None where no label has two such groups.
        lead_is_clear: whether that gap's own interval lies above 0.
        uncompared: each label that some group has no test sample of, with those groups. The gap
            says nothing about them, however small it is.
    """

    gap: float
    low: float
    high: float
    small: bool
    label: str | None
    ahead: str | None
    behind: str | None
    lead: float | None
    lead_is_clear: bool | None
    uncompared: Uncompared


def group_counts(rows: pd.DataFrame, by: list[str], design: Design | None = None) -> pd.DataFrame:
    """Sum `correct` and `total` for each value of the columns `by`, each label and each group.

    The `rows` are a log's, with a column `label` added. Those whose group is unknown are left out,
    and the result is sorted. A sample that is tested several times is no more evidence than one:
    where the `design` repeats samples, `total` counts each once, and `correct` keeps the share that
    was right. Noisy counts are made possible, and get a column `noise`, their accuracy's deviation.
    """
    known = rows[rows[GROUP] != ""]
    keys = [*by, "label", GROUP]
    counts = sum_counts(known, keys)
    if is_noisy(counts):
        counts = counts[counts["total"] > LEAST_CLEAR_TOTAL * counts[TOTAL_NOISE]]
        found, total = estimate(counts), counts[["total"]]
        noise = found.deviation + found.bias / Z_95
        return total.assign(correct=found.accuracy * total["total"], noise=noise).reset_index()
    if design and (design.clients_share_samples or design.tasks_share_samples):
        # Rows that agree in `sample_keys` were tested on the same samples.
        sample_keys = list(keys)
        if not design.clients_share_samples and "client" not in by:
            sample_keys.append("client")
        if not design.tasks_share_samples and "class" not in by:
            sample_keys.append("class")
        distinct = known.groupby(sample_keys)["total"].max().groupby(keys).sum()
        counts = counts.assign(
            correct=counts["correct"] / counts["total"] * distinct, total=distinct
        )
    return counts.reset_index()


def overall_gap(counts: pd.DataFrame, labels: Iterable[str] = ()) -> Gap | None:
    """Return what `gaps` gives for counts with no `by`; None if no two groups share a label."""
    rows = plain_rows(gaps(counts.assign(everyone=0), "everyone", labels))
    return Gap(**rows[0]) if rows else None


def gaps(counts: pd.DataFrame, by: str, labels: Iterable[str] = ()) -> pd.DataFrame:
    """Compute the gap between groups for each value of a column, such as each round or client.

    Each pair of groups has Newcombe's interval, widened by Bonferroni's rule so that all hold
    together. The widest true gap then lies between the largest lower and the largest upper bound.

    Args:
        counts: a table from `group_counts`. Each of its rows is called a cell.
        by: the column that it was counted by.
        labels: the labels that should be compared, besides those in `counts`.

    Returns:
        The fields of `Gap`, indexed by the values of `by` at which two groups share a label.
    """
    cells = _comparable(counts, by)
    cells["later_groups"] = cells.groupby([by, "label"]).cumcount(ascending=False)
    pairs = cells.groupby(by)["later_groups"].transform("sum")
    z = pairs.map({count: NormalDist().inv_cdf(1 - TAIL / count) for count in pairs.unique()})
    cells["accuracy"] = cells["correct"] / cells["total"]
    low, high = wilson_interval(cells["accuracy"], cells["total"], z.astype(float))
    cells["margin_below"] = cells["accuracy"] - low
    cells["margin_above"] = high - cells["accuracy"]
    if "noise" in cells:
        noise = z.astype(float) * cells["noise"]
        below, above = (np.hypot(cells[side], noise) for side in ("margin_below", "margin_above"))
        cells["margin_below"] = np.minimum(below, cells["accuracy"])
        cells["margin_above"] = np.minimum(above, 1 - cells["accuracy"])

    table = _widest_gaps(cells, by)
    table["small"] = cells.groupby(by)["total"].min() < FEW_TEST_SAMPLES
    large = _comparable(cells[cells["total"] >= FEW_TEST_SAMPLES], by)
    return table.join(_who_is_behind(large, by)).join(_uncompared(counts, by, labels))


def named_gaps(counts: pd.DataFrame, by: str, labels: Iterable[str] = ()) -> pd.DataFrame:
    """Choose one comparison of two groups on one label, for each value of a column.

    It is the widest among the groups that are large enough to be ranked. Where no label has two
    such groups, it is the widest of all, and is marked `small`. The arguments are those of `gaps`.

    Returns:
        The columns gap, low, high, label, ahead, behind and small, which are all about that one
        comparison, and `Gap.uncompared`.
    """
    everyone = gaps(counts, by, labels)
    whose = ["label", "ahead", "behind"]
    cells = _comparable(counts, by)
    cells = cells.assign(accuracy=cells["correct"] / cells["total"], margin_below=0, margin_above=0)
    table = everyone[["gap", "low", "high"]].join(_who_is_behind(cells, by)[whose])
    large = _comparable(counts[counts["total"] >= FEW_TEST_SAMPLES], by)
    if len(large):
        ranked = gaps(large, by)
        table.loc[ranked.index] = ranked[table.columns]
    return table.assign(small=~table.index.isin(large[by]), uncompared=everyone["uncompared"])


def merge_uncompared(several: Iterable[Uncompared]) -> Uncompared:
    """Return the labels and groups that any of several gaps leaves out."""
    merged: dict[str, set[str]] = {}
    for uncompared in several:
        for label, groups in uncompared.items():
            merged.setdefault(label, set()).update(groups)
    return {label: sorted(merged[label]) for label in sorted(merged)}


def wilson_interval(accuracy: Any, total: Any, z: Any) -> tuple[Any, Any]:
    """Return the bounds of Wilson's interval for shares of `total` samples, at `z` deviations."""
    pull = z**2 / total
    centre = (accuracy + pull / 2) / (1 + pull)
    margin = np.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4) / (1 + pull)
    return centre - margin, centre + margin


def _comparable(cells: pd.DataFrame, by: str) -> pd.DataFrame:
    """Keep the cells whose label another group has too."""
    return cells[cells.duplicated([by, "label"], keep=False)].reset_index(drop=True)


def _uncompared(counts: pd.DataFrame, by: str, labels: Iterable[str]) -> "pd.Series[Any]":
    """Return `Gap.uncompared` for each value of `by`, among the groups that have samples there."""
    all_labels = sorted({*labels, *counts["label"].unique()})
    tested: dict[Any, set[tuple[str, str]]] = {}
    for key, label, group in counts[[by, "label", GROUP]].to_numpy():
        tested.setdefault(key, set()).add((label, group))
    found: dict[Any, Uncompared] = {}
    for key, cells in tested.items():
        groups = sorted({group for _, group in cells})
        found[key] = {}
        for label in all_labels:
            if lacking := [group for group in groups if (label, group) not in cells]:
                found[key][label] = lacking
    return pd.Series(list(found.values()), list(found), dtype=object, name="uncompared")


def _widest_gaps(cells: pd.DataFrame, by: str) -> pd.DataFrame:
    """Return `gap`, `low` and `high`: the largest of each over all pairs of groups on one label."""
    codes, keys = pd.factorize(cells[by])
    later_groups, accuracy = cells["later_groups"].to_numpy(), cells["accuracy"].to_numpy()
    below, above = cells["margin_below"].to_numpy(), cells["margin_above"].to_numpy()
    gap, low, high = np.zeros((3, len(keys)))
    # A label's cells are adjacent, so each pair is a cell and the one some distance after it.
    for distance in range(1, later_groups.max(initial=0) + 1):
        first = np.flatnonzero(later_groups >= distance)
        second = first + distance
        for one, other in ((first, second), (second, first)):
            lead = accuracy[one] - accuracy[other]
            np.maximum.at(gap, codes[first], lead)
            np.maximum.at(low, codes[first], lead - np.hypot(below[one], above[other]))
            np.maximum.at(high, codes[first], lead + np.hypot(above[one], below[other]))
    return pd.DataFrame({"gap": gap, "low": low, "high": high}, pd.Index(keys, name=by))


def _who_is_behind(cells: pd.DataFrame, by: str) -> pd.DataFrame:
    """Return the label with the widest gap, its best and its worst group, and the lead."""
    by_label = cells.sort_values("accuracy", kind="stable").groupby([by, "label"])
    behind, ahead = by_label.first(), by_label.last()
    lead = ahead["accuracy"] - behind["accuracy"]
    table = pd.DataFrame({"ahead": ahead[GROUP], "behind": behind[GROUP], "lead": lead})
    table["lead_is_clear"] = lead > np.hypot(ahead["margin_below"], behind["margin_above"])
    widest = table.reset_index().sort_values("lead", kind="stable").drop_duplicates(by, keep="last")
    return widest.set_index(by)
