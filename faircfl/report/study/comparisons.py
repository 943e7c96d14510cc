"""Tests each group against its baseline, one figure at a time."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from faircfl.report.groups import Group
from faircfl.report.metrics import GATED, HEADLINE, METRICS, task_column, tasks_of
from fairness.metrics import PERCENT, Metric
from fairness.scores import SCORES
from fairness.statistics import holm, paired_difference, stars, t_test

ALPHA = 0.05
# Two seeds leave one degree of freedom: a test can be computed, but nothing should rest on it.
MIN_SEEDS = 3
BETTER, WORSE, UNCLEAR = "better", "worse", "cannot tell"
TOO_FEW, NO_SPREAD = "too few seeds", "no spread"
# These describe the data or the budget, so testing them would only weaken the other tests.
_NOT_RESULTS = ("constant_accuracy", "steps")

COLUMNS = (
    *("setting", "group", "baseline", "control", "family", "metric", "pairs", "difference"),
    *("ci_low", "ci_high", "p_paired", "p_holm", "p_unpaired", "stars", "finding"),
)


def compare(
    runs: pd.DataFrame, groups: Sequence[Group], metrics: Mapping[str, Metric] = METRICS
) -> pd.DataFrame:
    """A row for each group that has a baseline, and each figure that either of the two has.

    Holm's correction covers one family of figures in one setting. Controls are corrected apart
    from the other groups, so adding a control never changes a selector's verdict.
    """
    families = _families(list(runs.columns), metrics)
    by_group = {
        key: table.set_index("seed")[list(families)].to_dict()
        for key, table in runs.groupby(["setting", "group"])
    }
    rows = []
    for group in groups:
        if group.baseline is None:
            continue
        ours = by_group[group.setting, group.name]
        theirs = by_group[group.setting, group.baseline.name]
        for metric, family in families.items():
            treated, baseline = list(ours[metric].values()), list(theirs[metric].values())
            if np.isnan(treated + baseline).all():
                continue
            paired = paired_difference(ours[metric], theirs[metric])
            unpaired = t_test(treated, baseline)
            rows.append(
                {
                    "setting": group.setting,
                    "group": group.name,
                    "baseline": group.baseline.name,
                    "control": bool(group.control),
                    "family": family,
                    "metric": metric,
                    "pairs": paired.pairs,
                    "difference": paired.mean,
                    "ci_low": paired.low,
                    "ci_high": paired.high,
                    "p_paired": paired.p,
                    "p_unpaired": unpaired,
                    "stars": stars(unpaired),
                    "has_spread": paired.has_spread,
                }
            )
    if not rows:
        return pd.DataFrame(columns=list(COLUMNS))
    table = pd.DataFrame(rows)
    table["p_holm"] = table.groupby(["setting", "control", "family"])["p_paired"].transform(holm)
    table["finding"] = table.apply(_finding, axis=1, metrics=metrics)
    return table[list(COLUMNS)]


def _families(columns: list[str], metrics: Iterable[str]) -> dict[str, str]:
    families = {
        name: "headline" if name in HEADLINE else "other" if name in METRICS else "own"
        for name in metrics
        if name in columns and name not in _NOT_RESULTS
    }
    for prefix in (*SCORES, *(score + GATED for score in SCORES)):
        for task in tasks_of(columns, prefix):
            families[task_column(prefix, task)] = f"{prefix} by task"
    return families


def _finding(row: "pd.Series[float]", metrics: Mapping[str, Metric]) -> str:
    if row["pairs"] < MIN_SEEDS:
        return TOO_FEW
    if not row["has_spread"]:
        # Shares and waits are coarse, so seeds can agree by chance; p = 0 would mislead.
        return NO_SPREAD
    if not row["p_holm"] < ALPHA:
        return UNCLEAR
    higher_is_better = metrics.get(str(row["metric"]), PERCENT).higher_is_better
    return BETTER if (row["difference"] > 0) == higher_is_better else WORSE
