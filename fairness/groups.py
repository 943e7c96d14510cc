"""The equalised odds gap between groups of people, with its interval."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairness.arrays import Floats, Ints
from fairness.log import FEW_TEST_SAMPLES, GROUP

CONFIDENCE = 0.95


class Gap(NamedTuple):
    """The widest gap between two groups' accuracy on one label.

    Attributes:
        gap: over all groups, as Fairlearn's `equalized_odds_difference` is for two labels.
        low, high: its 95% interval, which allows for the gap being the widest of several.
        small: whether a compared group has under 30 test samples of a label.
        label, ahead, behind, lead: the widest gap among the groups that have 30 or more, and
            whose it is. They are None where no label has two such groups.
    """

    gap: float
    low: float
    high: float
    small: bool
    label: str | None
    ahead: str | None
    behind: str | None
    lead: float | None


def labels_of(classes: "pd.Series[str]") -> "pd.Series[str]":
    """The label of each class: `yes` for `yes@1998`."""
    return classes.map({name: name.partition("@")[0] or name for name in classes.unique()})


def group_counts(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """`correct` and `total` for each value of `by`, label and known group, sorted by those."""
    known = rows[rows[GROUP] != ""]
    known = known.assign(label=labels_of(known["class"]))
    return known.groupby([*by, "label", GROUP])[["correct", "total"]].sum().reset_index()


def gaps(rows: pd.DataFrame, by: str) -> pd.DataFrame:
    """The fields of `Gap` for each value of the column `by` at which two groups share a label."""
    cells = group_counts(rows, [by])
    cells = cells[cells.duplicated([by, "label"], keep=False)].reset_index(drop=True)
    cells["accuracy"] = cells["correct"] / cells["total"]
    owner, keys = pd.factorize(cells[by])
    table = pd.DataFrame(_widest(cells, by, owner).T, pd.Index(keys, name=by), Gap._fields[:3])
    table["small"] = cells.groupby(by)["total"].min() < FEW_TEST_SAMPLES
    return table.join(_ranked(cells[cells["total"] >= FEW_TEST_SAMPLES], by))


def small_groups(counts: pd.DataFrame) -> list[str]:
    """The groups of `group_counts` that have too few test samples of some label to be ranked."""
    return sorted(set(counts.loc[counts["total"] < FEW_TEST_SAMPLES, GROUP]))


def wilson(accuracy: Floats, total: Floats | Ints, z: Floats | float) -> tuple[Floats, Floats]:
    """Wilson's interval for a share, at `z` standard deviations."""
    pull = z**2 / total
    centre = (accuracy + pull / 2) / (1 + pull)
    margin = np.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4) / (1 + pull)
    return centre - margin, centre + margin


def _widest(cells: pd.DataFrame, by: str, owner: Ints) -> Floats:
    """The largest gap, lower bound and upper bound of any pair, for each owner.

    Each pair has Newcombe's interval, widened by Bonferroni's rule so that all hold together. The
    widest true gap then lies between the largest of the lower bounds and of the upper ones.
    """
    same_label = cells.groupby([by, "label"], sort=False)
    later = same_label.cumcount(ascending=False).to_numpy()
    sizes, kind = np.unique(np.bincount(owner, later), return_inverse=True)
    z = np.array([NormalDist().inv_cdf(1 - (1 - CONFIDENCE) / 2 / pairs) for pairs in sizes])
    accuracy = cells["accuracy"].to_numpy()
    low, high = wilson(accuracy, cells["total"].to_numpy(), z[kind][owner])
    down, up = accuracy - low, high - accuracy
    widest = np.zeros((3, len(kind)))
    for step in range(1, later.max(initial=0) + 1):
        one = np.flatnonzero(later >= step)
        for a, b in ((one, one + step), (one + step, one)):
            lead = accuracy[a] - accuracy[b]
            bounds = (lead, lead - np.hypot(down[a], up[b]), lead + np.hypot(up[a], down[b]))
            for row, values in zip(widest, bounds, strict=True):
                np.maximum.at(row, owner[one], values)
    return widest


def _ranked(cells: pd.DataFrame, by: str) -> pd.DataFrame:
    cells = cells[cells.duplicated([by, "label"], keep=False)]
    same_label = cells.sort_values("accuracy", kind="stable").groupby([by, "label"])
    behind, ahead = same_label.first(), same_label.last()
    lead = ahead["accuracy"] - behind["accuracy"]
    table = pd.DataFrame({"ahead": ahead[GROUP], "behind": behind[GROUP], "lead": lead})
    widest = table.reset_index().sort_values("lead", kind="stable").drop_duplicates(by, keep="last")
    return widest.set_index(by)
