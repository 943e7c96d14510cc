"""This module measures what privacy cost, against runs that differ only in having no noise."""

from typing import NamedTuple

import pandas as pd

from faircfl.report.study.comparisons import Finding, finding_of, paired_test
from faircfl.report.study.run import ScoredRun
from faircfl.report.study.study import Study
from faircfl.report.study.variants import exact_partner
from fairness.metrics import PERCENT
from fairness.statistics import holm

MEAN, WORST = "mean client", "worst-served client"


class Cost(NamedTuple):
    """A cost compares one accuracy with and without privacy, over the seeds that have both.

    Attributes:
        variant, baseline: the names of the private variant and of the exact one.
        whose: `MEAN`, `WORST`, or a group of people.
        pairs: the number of those seeds.
        exact, private: the mean accuracy of each side.
        difference: the second minus the first.
        ci_low, ci_high: its 95% interval, uncorrected.
        p_holm: the paired t-test's p-value, after Holm's correction over a setting's costs.
        finding: what may be claimed.
    """

    variant: str
    baseline: str
    whose: str
    pairs: int
    exact: float
    private: float
    difference: float
    ci_low: float
    ci_high: float
    p_holm: float
    finding: Finding


def privacy_costs(study: Study, setting: str) -> list[Cost]:
    """Return the costs of each private variant of a setting that also ran without privacy."""
    variants, tests = study.variants_in(setting), []
    for variant in variants:
        if (partner := exact_partner(variant, variants)) is None:
            continue
        private, exact = _accuracies(study.runs_of(variant)), _accuracies(study.runs_of(partner))
        for whose in private.columns.intersection(exact.columns):
            both = pd.DataFrame({"exact": exact[whose], "private": private[whose]}).dropna()
            if len(both):
                test = paired_test(both["private"].to_dict(), both["exact"].to_dict())
                tests.append((variant.name, partner.name, whose, both.mean(), test))
    costs = []
    for (name, baseline, whose, means, test), p in zip(
        tests, holm([test.p for *_, test in tests]), strict=True
    ):
        finding = finding_of(test.pairs, test.mean, p, PERCENT)
        numbers = (means["exact"], means["private"], test.mean, test.low, test.high, p)
        costs.append(Cost(name, baseline, whose, test.pairs, *numbers, finding))
    return costs


def _accuracies(runs: list[ScoredRun]) -> pd.DataFrame:
    """Return a row for each seed, with a column for `MEAN`, for `WORST` and for each group."""
    rows = {}
    for run in runs:
        row = {MEAN: run.metrics["average_accuracy"], WORST: run.metrics["worst_client_accuracy"]}
        for group, cells in run.audit.groups.groupby("group"):
            row[f"group {group!r}"] = cells["correct"].sum() / cells["total"].sum()
        rows[run.seed] = row
    return pd.DataFrame(list(rows.values()), list(rows))
