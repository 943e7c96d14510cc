"""This module tests each variant against its baseline, one figure at a time."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from faircfl.report.study.columns import ALL_ROUND_SHARES, HEADLINE, METRICS, task_column, tasks_of
from faircfl.report.study.variants import Variant
from fairness.metrics import PERCENT, Metric
from fairness.statistics import Difference, holm, paired_difference, stars, t_test

ALPHA = 0.05
# Two seeds leave one degree of freedom: a test can be computed, but nothing should rest on it.
MIN_SEEDS = 3
# These describe the data or the budget, so testing them would only weaken the other tests.
NOT_RESULTS = ("constant_accuracy", "steps")


class Finding(StrEnum):
    """A finding is what a comparison shows. Its value is what the column `finding` holds."""

    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "cannot tell"
    TOO_FEW_SEEDS = "too few seeds"
    NO_SPREAD = "no spread"


class Comparison(NamedTuple):
    """A comparison tests one figure of a variant against its baseline. It is a row of `compare`.

    Attributes:
        setting, group, baseline: the names of the setting, the variant and its baseline.
        control: whether the variant is a control.
        family: the figures that Holm's correction covers together with this one.
        metric: the figure's column in `runs.csv`.
        secondary: whether the study has a primary metric, and this is another.
        pairs: the number of seeds for which both sides have the figure.
        difference: the mean over those seeds of variant minus baseline.
        ci_low, ci_high: its 95% interval, uncorrected.
        p_paired, p_holm: the p-value of the paired t-test, before and after the correction.
        p_unpaired, stars: the p-value of the unpaired t-test, and its stars as in the thesis.
        finding: what may be claimed. If it is that nothing was tested, the interval and the
            p-values are NaN, and there are no stars.
    """

    setting: str
    group: str
    baseline: str
    control: bool
    family: str
    metric: str
    secondary: bool
    pairs: int
    difference: float
    ci_low: float
    ci_high: float
    p_paired: float
    p_holm: float
    p_unpaired: float
    stars: str
    finding: Finding


def compare(
    runs: pd.DataFrame,
    variants: Sequence[Variant],
    metrics: Mapping[str, Metric],
    primary: str | None,
) -> pd.DataFrame:
    """Test every variant that has a baseline, on each figure that either of the two has.

    Holm's correction covers one family of figures in one setting. Controls are corrected apart
    from the contenders, so adding a control never changes a selector's verdict.

    Args:
        runs: the table `Study.runs`.
        variants: the variants of those runs.
        metrics: the figures of a whole run, by name. The shares by task are tested too.
        primary: the figure that is a family by itself, if there is one.

    Returns:
        A table with the fields of `Comparison`.
    """
    families = _families(list(runs.columns), metrics)
    if primary in families:
        families[primary] = "primary"
    # For each variant, this holds each figure's value by seed.
    figures = {
        key: table.set_index("seed")[list(families)].to_dict()
        for key, table in runs.groupby(["setting", "group"])
    }
    rows = []
    for variant in variants:
        if variant.baseline is None:
            continue
        ours = figures[variant.setting, variant.name]
        theirs = figures[variant.setting, variant.baseline.name]
        for metric, family in families.items():
            treated, baseline = list(ours[metric].values()), list(theirs[metric].values())
            if np.isnan(treated + baseline).all():
                continue
            paired = paired_test(ours[metric], theirs[metric])
            p_unpaired = np.nan if np.isnan(paired.p) else t_test(treated, baseline)
            rows.append(
                {
                    "setting": variant.setting,
                    "group": variant.name,
                    "baseline": variant.baseline.name,
                    "control": bool(variant.control),
                    "family": family,
                    "metric": metric,
                    "secondary": primary not in (None, metric),
                    "pairs": paired.pairs,
                    "difference": paired.mean,
                    "ci_low": paired.low,
                    "ci_high": paired.high,
                    "p_paired": paired.p,
                    "p_unpaired": p_unpaired,
                    "stars": stars(p_unpaired),
                }
            )
    if not rows:
        return pd.DataFrame(columns=list(Comparison._fields))
    table = pd.DataFrame(rows)
    table["p_holm"] = table.groupby(["setting", "control", "family"])["p_paired"].transform(holm)
    table["finding"] = [
        finding_of(pairs, difference, p, metrics.get(metric, PERCENT)).value
        for pairs, difference, p, metric in table[
            ["pairs", "difference", "p_holm", "metric"]
        ].values
    ]
    return table[list(Comparison._fields)]


def paired_test(treated: Mapping[Any, float], baseline: Mapping[Any, float]) -> Difference:
    """Return the `paired_difference`, with no interval or p-value if nothing may rest on them."""
    test = paired_difference(treated, baseline)
    if test.pairs < MIN_SEEDS or not test.has_spread:
        return Difference(test.pairs, test.mean, np.nan, np.nan, np.nan)
    return test


def finding_of(pairs: int, difference: float, p_holm: float, metric: Metric) -> Finding:
    """Say what a `paired_test` of this metric shows, given its corrected p-value."""
    if pairs < MIN_SEEDS:
        return Finding.TOO_FEW_SEEDS
    if np.isnan(p_holm):
        return Finding.NO_SPREAD
    if p_holm < ALPHA:
        return Finding.BETTER if (difference > 0) == metric.higher_is_better else Finding.WORSE
    return Finding.UNCLEAR


def _families(columns: list[str], metrics: Mapping[str, Metric]) -> dict[str, str]:
    """Return the family of each column that is to be tested."""
    families = {}
    for name in metrics:
        if name not in columns or name in NOT_RESULTS:
            continue
        if name in HEADLINE:
            families[name] = "headline"
        elif name in METRICS:
            families[name] = "other"
        else:
            families[name] = "own"
    for share in ALL_ROUND_SHARES:
        for task in tasks_of(columns, share):
            families[task_column(share, task)] = f"{share} by task"
    return families
