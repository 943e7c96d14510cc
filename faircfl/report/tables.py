"""The report's tables, as text that the page, CSV and LaTeX all share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from faircfl.report.comparisons import BETTER, MIN_SEEDS, NO_SPREAD, TOO_FEW, WORSE
from faircfl.report.groups import Group
from faircfl.report.metrics import (
    COMPANIONS,
    FAIR_SHARES,
    GATED,
    HEADLINE,
    METRICS,
    SCORES,
    Metric,
    is_share_of_rounds,
    task_column,
    tasks_of,
)
from faircfl.report.study import Study
from fairness.bins import DETECTION_METRICS
from fairness.figures import BUILT_IN
from fairness.metrics import PERCENT, UNDEFINED
from fairness.statistics import mean_and_sd
from fairness.thresholds import THESIS_MIN_SIMILARITY

_STARS = (
    "Mean ± SD over seeds. Stars are an unpaired t-test against the baseline, uncorrected, as in "
    "Noor (2024): * p < 0.05, ** p < 0.005, *** p < 0.001."
)
_PAIRED = (
    "Variant minus baseline, paired by seed, with its 95% interval (uncorrected) and its p-value "
    f"after Holm's correction. ▲ better and ▼ worse need p < 0.05 and {MIN_SEEDS} or more seeds."
)
_COUNTS = (
    " A count such as “6 of 9” gives the fair ones among the informative rounds of all seeds: "
    "those in which test counts changed and differed between clients."
)
_UNMEASURED = "not measured"
# A built-in metric that no table names joins "equality".
_FINAL = {
    "accuracy": (
        "Final accuracy",
        (
            *("average_accuracy", "worst_client_accuracy", "spread", "backward_transfer"),
            *("peak_forgetting", "relative_accuracy"),
        ),
    ),
    "accuracy-kinds": (
        "Accuracy, counted in other ways",
        (
            *("average_accuracy", "constant_accuracy", "final_pooled_accuracy"),
            *("balanced_accuracy", "average_incremental_accuracy"),
        ),
    ),
    "equality": ("How equally clients and groups fare", COMPANIONS[:2]),
    "detection": ("Finding the label", tuple(DETECTION_METRICS)),
}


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
    """A titled table.

    Its CSV file holds `data`, or else the columns of `runs.csv` that `numbers` lists. `mark` is
    what it must say about test and validation data.
    """

    key: str
    title: str
    note: str
    headings: list[str]
    rows: list[Row]
    numbers: list[str]
    is_paired: bool = False
    row_heading: str = "Variant"
    data: pd.DataFrame | None = None
    mark: str | None = None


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

    def named(*keys: str) -> list[_Column]:
        return _named(study, keys)

    own = [name for name in study.metrics if name not in METRICS]
    all_rounds = named(*SCORES, *(score + GATED for score in SCORES))
    overview = defined(named(*COMPANIONS, "gain")) + named(*FAIR_SHARES) + defined(named(*own))
    cost = named("average_accuracy", "longest_wait", "jain_index", "steps", "seconds", "bytes")
    glance = _means(study, groups, "overview", "At a glance", overview, stars=False)
    differences = named(*HEADLINE) + defined(named(*own))
    paired = _paired(study, groups, "overview", "Differences from the baseline", differences)
    tables = [
        # Their CSV files also hold the shares of all rounds.
        replace(glance, numbers=glance.numbers + [column.key for column in all_rounds]),
        replace(paired, numbers=[*paired.numbers, *SCORES]),
        _means(study, groups, "cost", "Participation and cost", defined(cost), stars=False),
    ]
    positive = study.runs_of(groups[0])[0].results.positive
    placed = {column.key for column in cost}.union(*(keys for _, keys in _FINAL.values()))
    rest = [name for name in BUILT_IN if name not in placed]
    for key, (title, keys) in _FINAL.items():
        final = defined(named(*keys, *(rest if key == "equality" else ())))
        if key == "detection":
            final = final and final + named("average_accuracy", "constant_accuracy")
            title += f" {positive!r}"
        tables.append(_means(study, groups, key, title, final, stars=key == "accuracy"))
        tested = [column for column in final if column.key != "constant_accuracy"]
        tables.append(_paired(study, groups, key, f"{title}, paired", tested))
    columns = all_rounds + named(*COMPANIONS)
    title = "Fair rounds of all rounds, as the thesis counts them"
    tables.append(_means(study, groups, "all-rounds", title, columns))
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
                columns = tasks + named(*COMPANIONS)
                tables.append(_means(study, groups, score + suffix, title, columns))
                tables.append(_paired(study, groups, score + suffix, f"{title}, paired", columns))
    if easier := study.easier_alone(setting):
        tables = [replace(table, note=f"{table.note} {easier}") for table in tables]
    return {table.key: table for table in tables if table.rows and table.numbers}


def grid_table(study: Study) -> Table:
    """All settings in one table, for reading only: nothing is tested across them."""
    keys = ["average_accuracy", "backward_transfer", "relative_accuracy", *COMPANIONS[1:]]
    columns = _named(study, [*keys, *FAIR_SHARES])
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
    numbers = [*keys, *FAIR_SHARES, *SCORES]
    return Table("grid", "All settings", note + _COUNTS, headings, rows, numbers)


def _named(study: Study, keys: Sequence[str]) -> list[_Column]:
    return [_Column(key, study.metrics[key].heading, study.metrics[key]) for key in keys]


def _counts_note(study: Study, groups: list[Group], columns: list[_Column]) -> str:
    """What the counts mean, and why some variants have none."""
    shares = [column.key for column in columns if is_share_of_rounds(column.key)]
    if not shares:
        return ""
    causes: dict[str, list[str]] = {}
    scores = [s for s in SCORES if any(key.startswith(s) for key in shares)]
    for group in groups:
        for sentence in study.unmeasured(group, scores):
            causes.setdefault(sentence, []).append(group.name)
    return _COUNTS + "".join(
        f" {text}" if len(names) == len(groups) else f" {text[:-1]} ({'; '.join(names)})."
        for text, names in causes.items()
    )


def _with_counts(study: Study, group: Group, column: _Column, cell: Cell) -> Cell:
    """A share of fair rounds is empty without an informative round, so it is then not shown."""
    if not is_share_of_rounds(column.key):
        return cell
    if not (counts := study.informative(group, column.key)).rounds:
        return Cell("", _UNMEASURED, stars=cell.stars and "")
    return replace(cell, remark=f"{cell.remark}\n{counts}".strip())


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
    note = (_STARS if stars else "Mean ± SD over seeds.") + _counts_note(study, groups, columns)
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
    cell = Cell(column.metric.number(mean), remark, stars=marks if stars else None)
    return _with_counts(study, group, column, cell)


def _paired(
    study: Study, groups: list[Group], key: str, title: str, columns: list[_Column]
) -> Table:
    rows = [
        Row(
            group.name,
            bool(group.control),
            [
                Cell(group.baseline.name),
                *(_with_counts(study, group, c, _difference(study, group, c)) for c in columns),
            ],
        )
        for group in groups
        if group.baseline
    ]
    headings = ["Baseline", *(column.heading.replace("(%)", "(points)") for column in columns)]
    numbers = [column.key for column in columns]
    note = _PAIRED + _counts_note(study, groups, columns)
    return Table(f"{key}-paired", title, note, headings, rows, numbers, is_paired=True)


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
