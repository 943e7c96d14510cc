"""The equalised odds gap between groups of people, with its interval."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairness.arrays import Floats, plain_rows
from fairness.design import Design
from fairness.log import FEW_TEST_SAMPLES, GROUP

_TAIL = 0.025
Z_95 = NormalDist().inv_cdf(1 - _TAIL)


class Gap(NamedTuple):
    """The widest gap between two groups' accuracy on one label.

    Attributes:
        gap: over all groups, as Fairlearn's `equalized_odds_difference` is for two labels.
        low, high: its 95% interval, which allows for the gap being the widest of several.
        small: whether a compared group has under 30 test samples of a label.
        label, ahead, behind, lead: the widest gap among the groups that have 30 or more, and
            whose it is. They are None where no label has two such groups.
        lead_is_clear: whether that gap's own interval lies above 0.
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


def labels_of(classes: "pd.Series[str]") -> "pd.Series[str]":
    """The label of each class: `yes` for `yes@1998`."""
    return classes.map({name: name.partition("@")[0] or name for name in classes.unique()})


def group_counts(rows: pd.DataFrame, by: list[str], design: Design | None = None) -> pd.DataFrame:
    """`correct` and `total` for each value of `by`, label and known group, sorted by those.

    A sample that is tested several times is no more evidence than one. Where the `design` repeats
    samples, `total` counts each once, and `correct` keeps the share that was right.
    """
    known = rows[rows[GROUP] != ""]
    known, keys = known.assign(label=labels_of(known["class"])), [*by, "label", GROUP]
    counts = known.groupby(keys)[["correct", "total"]].sum()
    if design and (design.clients_share_samples or design.tasks_share_samples):
        apart = {
            "client": not design.clients_share_samples,
            "class": not design.tasks_share_samples,
        }
        samples = [*keys, *(key for key, differs in apart.items() if differs and key not in by)]
        distinct = known.groupby(samples)["total"].max().groupby(keys).sum()
        counts = counts.assign(
            correct=counts["correct"] / counts["total"] * distinct, total=distinct
        )
    return counts.reset_index()


def overall_gap(counts: pd.DataFrame) -> Gap | None:
    """The gap of `group_counts` with no `by`; None if no two groups share a label."""
    found = plain_rows(gaps(counts.assign(everyone=0), "everyone"))
    return Gap(**found[0]) if found else None


def gaps(counts: pd.DataFrame, by: str) -> pd.DataFrame:
    """The fields of `Gap` for each value of `by` in `group_counts` at which groups share a label.

    Each pair of groups has Newcombe's interval, widened by Bonferroni's rule so that all hold
    together. The widest true gap then lies between the largest lower and the largest upper bound.
    """
    cells = _comparable(counts, by)
    # How many other groups follow each cell within its label.
    cells["later"] = cells.groupby([by, "label"]).cumcount(ascending=False)
    pairs = cells.groupby(by)["later"].transform("sum")
    z = pairs.map({count: NormalDist().inv_cdf(1 - _TAIL / count) for count in pairs.unique()})
    cells["accuracy"] = cells["correct"] / cells["total"]
    low, high = wilson(cells["accuracy"], cells["total"], z.astype(float))
    cells["down"], cells["up"] = cells["accuracy"] - low, high - cells["accuracy"]
    table = _widest(cells, by)
    table["small"] = cells.groupby(by)["total"].min() < FEW_TEST_SAMPLES
    return table.join(_ranked(_comparable(cells[cells["total"] >= FEW_TEST_SAMPLES], by), by))


def wilson(accuracy: Any, total: Any, z: Any) -> tuple[Any, Any]:
    """Wilson's interval for shares of `total` samples, at `z` standard deviations."""
    pull = z**2 / total
    centre = (accuracy + pull / 2) / (1 + pull)
    margin = np.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4) / (1 + pull)
    return centre - margin, centre + margin


def _comparable(cells: pd.DataFrame, by: str) -> pd.DataFrame:
    return cells[cells.duplicated([by, "label"], keep=False)].reset_index(drop=True)


def _widest(cells: pd.DataFrame, by: str) -> pd.DataFrame:
    owner, keys = pd.factorize(cells[by])
    later, accuracy, down, up = (cells[n].to_numpy() for n in ("later", "accuracy", "down", "up"))
    widest: Floats = np.zeros((3, len(keys)))
    for step in range(1, later.max(initial=0) + 1):
        one = np.flatnonzero(later >= step)
        for a, b in ((one, one + step), (one + step, one)):
            lead = accuracy[a] - accuracy[b]
            bounds = (lead, lead - np.hypot(down[a], up[b]), lead + np.hypot(up[a], down[b]))
            for row, values in zip(widest, bounds, strict=True):
                np.maximum.at(row, owner[one], values)
    return pd.DataFrame(widest.T, pd.Index(keys, name=by), Gap._fields[:3])


def _ranked(cells: pd.DataFrame, by: str) -> pd.DataFrame:
    same_label = cells.sort_values("accuracy", kind="stable").groupby([by, "label"])
    behind, ahead = same_label.first(), same_label.last()
    lead = ahead["accuracy"] - behind["accuracy"]
    table = pd.DataFrame({"ahead": ahead[GROUP], "behind": behind[GROUP], "lead": lead})
    table["lead_is_clear"] = lead > np.hypot(ahead["down"], behind["up"])
    widest = table.reset_index().sort_values("lead", kind="stable").drop_duplicates(by, keep="last")
    return widest.set_index(by)
