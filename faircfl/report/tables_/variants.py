"""The report's tables, as text that the page, CSV and LaTeX all share."""

from dataclasses import dataclass, replace
from functools import partial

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
    is_share_of_rounds,
    task_column,
    tasks_of,
)
from faircfl.report.study import Study
from fairness.bins import DETECTION_METRICS
from fairness.figures import BUILT_IN
from fairness.metrics import UNDEFINED, Metric
from fairness.scores import SCORES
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
_COST = ("average_accuracy", "longest_wait", "jain_index", "steps", "seconds", "bytes")
_ACCURACY = (
    *("average_accuracy", "worst_client_accuracy", "spread", "backward_transfer"),
    *("peak_forgetting", "relative_accuracy"),
)
_ACCURACY_KINDS = (
    *("average_accuracy", "constant_accuracy", "final_pooled_accuracy"),
    *("balanced_accuracy", "average_incremental_accuracy"),
)
# A built-in metric that no table names joins "equality".
_REST = [name for name in BUILT_IN if name not in (*_COST, *_ACCURACY, *_ACCURACY_KINDS)]
_FINAL = {
    "accuracy": ("Final accuracy", _ACCURACY),
    "accuracy-kinds": ("Accuracy, counted in other ways", _ACCURACY_KINDS),
    "equality": ("How equally clients and groups fare", (*COMPANIONS[:2], *_REST)),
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


def setting_tables(study: Study, setting: str) -> dict[str, Table]:
    """Every table of one setting, by key. A table that would be empty is left out."""
    groups = study.groups_in(setting)
    means, paired = partial(_means, study, groups), partial(_paired, study, groups)

    def defined(*columns: str) -> list[str]:
        return [c for c in columns if any(not np.isnan(study.values(g, c)).all() for g in groups)]

    def by_task(prefix: str) -> list[str]:
        tasks = tasks_of(list(study.runs.columns), prefix)
        return defined(*(task_column(prefix, task) for task in tasks))

    own = defined(*(name for name in study.metrics if name not in METRICS))
    all_rounds = [*SCORES, *(score + GATED for score in SCORES)]
    overview = [*defined(*COMPANIONS, "gain"), *FAIR_SHARES, *own]
    glance = means("overview", "At a glance", overview, stars=False)
    differences = paired("overview", "Differences from the baseline", [*HEADLINE, *own])
    tables = [
        # Their CSV files also hold the shares of all rounds.
        replace(glance, numbers=[*glance.numbers, *all_rounds]),
        replace(differences, numbers=[*differences.numbers, *SCORES]),
        means("cost", "Participation and cost", defined(*_COST), stars=False),
    ]
    for key, (title, columns) in _FINAL.items():
        final = defined(*columns)
        if key == "detection" and final:
            final += ["average_accuracy", "constant_accuracy"]
            title += f" {study.runs_of(groups[0])[0].results.positive!r}"
        tables.append(means(key, title, final, stars=key == "accuracy"))
        tested = [column for column in final if column != "constant_accuracy"]
        tables.append(paired(key, f"{title}, paired", tested))
    title = "Fair rounds of all rounds, as the thesis counts them"
    tables.append(means("all-rounds", title, [*all_rounds, *COMPANIONS]))
    for prefix, name in (("ta", "Temporal"), ("relative_accuracy", "Relative")):
        tables.append(means(prefix, f"{name} accuracy (%) by task", by_task(prefix), stars=False))
    gates = {"": study.thresholds.min_similarity, GATED: THESIS_MIN_SIMILARITY}
    for score in SCORES:
        for suffix, least in gates.items():
            if tasks := by_task(score + suffix):
                title = f"Fair rounds by {score.upper()} (%), min_similarity {least:g}"
                tables.append(means(score + suffix, title, [*tasks, *COMPANIONS]))
                tables.append(paired(score + suffix, f"{title}, paired", [*tasks, *COMPANIONS]))
    if easier := study.easier_alone(setting):
        tables = [replace(table, note=f"{table.note} {easier}") for table in tables]
    return {table.key: table for table in tables if table.rows and table.numbers}


def grid_table(study: Study) -> Table:
    """All settings in one table, for reading only: nothing is tested across them."""
    columns = ["average_accuracy", "backward_transfer", "relative_accuracy", *HEADLINE[1:]]
    table = _means(study, study.groups, "grid", "All settings", columns, stars=False)
    rows = [
        replace(row, name=f"{group.setting}: {group.name}")
        for row, group in zip(table.rows, study.groups, strict=True)
    ]
    note = "Mean ± SD over seeds. Rows from different data sets or scenarios are not comparable."
    return replace(table, note=note + _COUNTS, rows=rows, numbers=[*columns, *SCORES])


def _metric(study: Study, column: str) -> Metric:
    """How a column of `runs.csv` is headed and printed. Those of one task are all percentages."""
    return study.metrics.get(column) or Metric(f"Task {column.rpartition('_task')[2]}", unit="")


def _counts_note(study: Study, groups: list[Group], columns: list[str]) -> str:
    """What the counts mean, and why some variants have none."""
    shares = [column for column in columns if is_share_of_rounds(column)]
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


def _with_counts(study: Study, group: Group, column: str, cell: Cell) -> Cell:
    """A share of fair rounds is empty without an informative round, so it is then not shown."""
    if not is_share_of_rounds(column):
        return cell
    if not (counts := study.informative(group, column)).rounds:
        return Cell("", _UNMEASURED, stars=cell.stars and "")
    return replace(cell, remark=f"{cell.remark}\n{counts}".strip())


def _means(
    study: Study, groups: list[Group], key: str, title: str, columns: list[str], stars: bool = True
) -> Table:
    stars = stars and any(group.baseline for group in groups)
    rows = []
    for group in groups:
        seeds = Cell(str(len(study.runs_of(group))))
        cells = [_mean(study, group, column, stars) for column in columns]
        rows.append(Row(group.name, bool(group.control), [seeds, *cells]))
    note = (_STARS if stars else "Mean ± SD over seeds.") + _counts_note(study, groups, columns)
    headings = [_metric(study, column).heading for column in columns]
    return Table(key, title, note, ["Seeds", *headings], rows, columns)


def _mean(study: Study, group: Group, column: str, stars: bool) -> Cell:
    metric, values = _metric(study, column), study.values(group, column)
    mean, deviation = mean_and_sd(values)
    remark = "" if np.isnan(deviation) else f"± {metric.number(deviation)}"
    test = study.comparison(group, column)
    marks = test["stars"] if test and remark else ""
    if 0 < (defined := np.count_nonzero(~np.isnan(values))) < len(values):
        remark = f"{remark} (n = {defined})".strip()
    cell = Cell(metric.number(mean), remark, stars=marks if stars else None)
    return _with_counts(study, group, column, cell)


def _paired(study: Study, groups: list[Group], key: str, title: str, columns: list[str]) -> Table:
    rows = []
    for group in groups:
        if group.baseline:
            cells = [_with_counts(study, group, c, _difference(study, group, c)) for c in columns]
            rows.append(Row(group.name, bool(group.control), [Cell(group.baseline.name), *cells]))
    plain = (_metric(study, column).heading for column in columns)
    headings = ["Baseline", *(heading.replace("(%)", "(points)") for heading in plain)]
    note = _PAIRED + _counts_note(study, groups, columns)
    return Table(f"{key}-paired", title, note, headings, rows, columns, is_paired=True)


def _difference(study: Study, group: Group, column: str) -> Cell:
    test = study.comparison(group, column)
    if test is None:
        return Cell(UNDEFINED)
    number = partial(_metric(study, column).number, signed=True)
    mean, low, high = (number(test[key]) for key in ("difference", "ci_low", "ci_high"))
    finding = test["finding"]
    if finding == TOO_FEW:
        return Cell(mean, f"too few seeds ({test['pairs']})")
    if finding == NO_SPREAD:
        return Cell(mean, "same in every seed")
    p = "p < 0.001" if test["p_holm"] < 0.001 else f"p = {test['p_holm']:.3f}"
    mark = {BETTER: " ▲", WORSE: " ▼"}.get(finding, "")
    return Cell(mean + mark, f"[{low}, {high}]\n{p}", finding if mark else "")
