"""The report's tables, as text that the page, CSV and LaTeX all share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from faircfl.report.comparisons import BETTER, MIN_SEEDS, NO_SPREAD, TOO_FEW, WORSE
from faircfl.report.groups import Group
from faircfl.report.metrics import (
    COMPANIONS,
    GATED,
    HEADLINE,
    METRICS,
    PERCENT,
    SCORES,
    UNDEFINED,
    Metric,
    task_column,
    tasks_of,
)
from faircfl.report.study import Study
from fairness.statistics import mean_and_sd
from fairness.thresholds import THESIS_MIN_SIMILARITY

_STARS = (
    "Mean ± SD over seeds. Stars are an unpaired t-test against the baseline, uncorrected, as in "
    "Noor (2024): * p < 0.05, ** p < 0.005, *** p < 0.001."
)
_PAIRED = (
    "Group minus baseline, paired by seed, with its 95% interval (uncorrected) and its p-value "
    f"after Holm's correction. ▲ better and ▼ worse need p < 0.05 and {MIN_SEEDS} or more seeds."
)


@dataclass(frozen=True)
class Cell:
    """A value, a smaller remark after it, and the finding that colours it, and its stars."""

    text: str
    remark: str = ""
    finding: str = ""
    stars: str | None = None


@dataclass(frozen=True)
class Row:
    """One group's cells."""

    name: str
    is_control: bool
    cells: list[Cell]


@dataclass(frozen=True)
class Table:
    """A titled table. `numbers` lists the columns of `runs.csv` that it shows."""

    key: str
    title: str
    note: str
    headings: list[str]
    rows: list[Row]
    numbers: list[str]
    is_paired: bool = False


@dataclass(frozen=True)
class _Column:
    key: str
    heading: str
    metric: Metric


def setting_tables(study: Study, setting: str) -> dict[str, Table]:
    """Every table of one setting, by key. A table that would be empty is left out."""
    groups = study.groups_in(setting)
    names = list(study.runs.columns)

    def defined(columns: list[_Column]) -> list[_Column]:
        return [
            column
            for column in columns
            if any(not np.isnan(study.values(group, column.key)).all() for group in groups)
        ]

    def by_task(prefix: str) -> list[_Column]:
        tasks = tasks_of(names, prefix)
        return defined([_Column(task_column(prefix, j), f"Task {j}", PERCENT) for j in tasks])

    gated = [score + GATED for score in SCORES]
    accuracy = ["average_accuracy", "worst_client_accuracy", "spread", "backward_transfer"]
    cost = ["average_accuracy", "longest_wait", "jain_index", "seconds", "bytes"]
    tables = [
        _means(study, groups, "overview", "At a glance", _named([*HEADLINE, *gated]), stars=False),
        _paired(study, groups, "overview", "Differences from the baseline", _named(HEADLINE)),
        _means(study, groups, "cost", "Participation and cost", defined(_named(cost)), stars=False),
    ]
    final = defined(_named([*accuracy, "relative_accuracy"]))
    tables.append(_means(study, groups, "accuracy", "Final accuracy", final))
    tables.append(_paired(study, groups, "accuracy", "Final accuracy, paired", final))
    for prefix, title in (
        ("ta", "Temporal accuracy (%) by task"),
        ("relative_accuracy", "Relative accuracy (%) by task"),
    ):
        tables.append(_means(study, groups, prefix, title, by_task(prefix), stars=False))
    for score in SCORES:
        for suffix, least in (
            ("", study.thresholds.min_similarity),
            (GATED, THESIS_MIN_SIMILARITY),
        ):
            if tasks := by_task(score + suffix):
                title = f"Fair rounds by {score.upper()} (%), min_similarity {least:g}"
                columns = tasks + _named(COMPANIONS)
                tables.append(_means(study, groups, score + suffix, title, columns))
                tables.append(_paired(study, groups, score + suffix, f"{title}, paired", columns))
    return {table.key: table for table in tables if table.rows and table.numbers}


def grid_table(study: Study) -> Table:
    """All settings in one table, for reading only: nothing is tested across them."""
    columns = _named(["average_accuracy", "backward_transfer", "relative_accuracy"])
    columns += _named(["worst_client_accuracy", "longest_wait", *SCORES])
    rows = [
        Row(
            f"{group.setting}: {group.name}",
            bool(group.control),
            [_seeds(study, group), *(_mean(study, group, column, False) for column in columns)],
        )
        for group in study.groups
    ]
    note = "Mean ± SD over seeds. Rows from different data sets or scenarios are not comparable."
    headings = ["Seeds", *(column.heading for column in columns)]
    return Table("grid", "All settings", note, headings, rows, [column.key for column in columns])


def _named(keys: Sequence[str]) -> list[_Column]:
    return [_Column(key, METRICS[key].heading, METRICS[key]) for key in keys]


def _seeds(study: Study, group: Group) -> Cell:
    return Cell(str(len(study.runs_of(group))))


def _means(
    study: Study,
    groups: list[Group],
    key: str,
    title: str,
    columns: list[_Column],
    stars: bool = True,
) -> Table:
    stars = stars and any(group.baseline for group in groups)
    rows = [
        Row(
            group.name,
            bool(group.control),
            [_seeds(study, group), *(_mean(study, group, column, stars) for column in columns)],
        )
        for group in groups
    ]
    note = _STARS if stars else "Mean ± SD over seeds."
    headings = ["Seeds", *(column.heading for column in columns)]
    return Table(key, title, note, headings, rows, [column.key for column in columns])


def _mean(study: Study, group: Group, column: _Column, stars: bool) -> Cell:
    values = study.values(group, column.key)
    mean, deviation = mean_and_sd(values)
    remark = "" if np.isnan(deviation) else f"± {column.metric.number(deviation)}"
    test = study.comparison(group, column.key)
    marks = test["stars"] if test and remark else ""
    if 0 < (defined := np.count_nonzero(~np.isnan(values))) < len(values):
        remark = f"{remark} (n = {defined})".strip()
    return Cell(column.metric.number(mean), remark, stars=marks if stars else None)


def _paired(
    study: Study, groups: list[Group], key: str, title: str, columns: list[_Column]
) -> Table:
    rows = [
        Row(
            group.name,
            bool(group.control),
            [Cell(group.baseline.name), *(_difference(study, group, column) for column in columns)],
        )
        for group in groups
        if group.baseline
    ]
    headings = ["Baseline", *(column.heading.replace("(%)", "(points)") for column in columns)]
    numbers = [column.key for column in columns]
    return Table(f"{key}-paired", title, _PAIRED, headings, rows, numbers, is_paired=True)


def _difference(study: Study, group: Group, column: _Column) -> Cell:
    test = study.comparison(group, column.key)
    if test is None:
        return Cell(UNDEFINED)
    mean, low, high = (
        column.metric.number(test[key], signed=True) for key in ("difference", "ci_low", "ci_high")
    )
    finding = test["finding"]
    if finding == TOO_FEW:
        return Cell(mean, f"too few seeds ({test['pairs']})")
    if finding == NO_SPREAD:
        return Cell(mean, "same in every seed")
    p = "p < 0.001" if test["p_holm"] < 0.001 else f"p = {test['p_holm']:.3f}"
    mark = {BETTER: " ▲", WORSE: " ▼"}.get(finding, "")
    return Cell(mean + mark, f"[{low}, {high}]\n{p}", finding if mark else "")
