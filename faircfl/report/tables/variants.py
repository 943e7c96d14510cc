"""This module lays out the tables that have a row for each variant."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from faircfl.report.study import Study
from faircfl.report.study.columns import (
    ALL_ROUND_SHARES,
    COMPANIONS,
    GATED,
    HEADLINE,
    INFORMATIVE_SHARES,
    METRICS,
    is_share_of_rounds,
    score_of,
    task_column,
    tasks_of,
)
from faircfl.report.study.comparisons import MIN_SEEDS, Comparison, Finding
from faircfl.report.study.privacy_costs import Cost
from faircfl.report.study.variants import Variant
from faircfl.report.tables.table import Cell, Row, Table
from fairness.bins import DETECTION_METRICS
from fairness.figures import BUILT_IN
from fairness.groups import merge_uncompared
from fairness.metrics import UNDEFINED, Metric
from fairness.scores import SCORES
from fairness.statistics import mean_and_sd
from fairness.thresholds import THESIS_MIN_SIMILARITY
from fairness.wording import uncompared_names

_MEANS_NOTE = "Mean ± SD over seeds."
_STARS_NOTE = (
    " Stars are an unpaired t-test against the baseline, uncorrected, as in "
    "Noor (2024): * p < 0.05, ** p < 0.005, *** p < 0.001."
)
_PAIRED_NOTE = (
    "Variant minus baseline, paired by seed, with its 95% interval (uncorrected) and its p-value "
    f"after Holm's correction. ▲ better and ▼ worse need p < 0.05 and {MIN_SEEDS} or more seeds."
)
_COUNTS_NOTE = (
    " A count such as “6 of 9” gives the fair ones among the informative rounds of all seeds: "
    "those in which test counts changed and differed between clients."
)
_NOISE_NOTE = (
    " Real private sites score only the shared model, with noise. Brackets are 95% intervals for "
    "that noise, and “2 to 6 of 9” gives the rounds that are surely fair and those that may be."
)

_GAP = "equalised_odds_gap"
_COST = ("average_accuracy", "longest_wait", "jain_index", "steps", "seconds", "bytes")
_ACCURACY = (
    "average_accuracy",
    "worst_client_accuracy",
    "spread",
    "backward_transfer",
    "peak_forgetting",
    "relative_accuracy",
)
_ACCURACY_KINDS = (
    "average_accuracy",
    "constant_accuracy",
    "final_pooled_accuracy",
    "pooled_balanced_accuracy",
    "balanced_accuracy",
    "average_incremental_accuracy",
)
# A built-in metric that no other table names joins this one.
_EQUALITY = (
    "average_accuracy",
    "worst_client_accuracy",
    *(name for name in BUILT_IN if name not in (*_COST, *_ACCURACY, *_ACCURACY_KINDS)),
)


def setting_tables(study: Study, setting: str) -> dict[str, Table]:
    """Return every table of one setting's variants, by key. An empty table is left out."""
    maker = _TableMaker(study, study.variants_in(setting))
    tables = [*_overview(maker), *_final_figures(maker), *_as_in_the_thesis(maker)]
    if caution := study.easier_alone(setting):
        tables = [replace(table, note=f"{table.note} {caution}") for table in tables]
    caveat = study.caveat(setting)
    return {
        table.key: replace(table, caveat=caveat) for table in tables if table.rows and table.metrics
    }


def grid_table(study: Study) -> Table:
    """Return all settings in one table, for reading only: nothing is tested across them."""
    columns = [
        "average_accuracy",
        "backward_transfer",
        "relative_accuracy",
        "worst_client_accuracy",
        "longest_wait",
        *INFORMATIVE_SHARES,
    ]
    table = _TableMaker(study, study.variants).means("grid", "All settings", columns)
    rows = [
        replace(row, name=f"{variant.setting}: {variant.name}")
        for row, variant in zip(table.rows, study.variants, strict=True)
    ]
    note = f"{_MEANS_NOTE} Rows from different data sets or scenarios are not comparable."
    return replace(
        table,
        note=note + _COUNTS_NOTE,
        rows=rows,
        metrics=[*columns, *SCORES],
        caveat=study.caveat(),
    )


def difference_cell(test: Comparison | Cost, metric: Metric) -> Cell:
    """Return the cell of a difference that is paired by seed, with its interval and p-value."""
    mean = metric.number(test.difference, signed=True)
    if test.finding is Finding.TOO_FEW_SEEDS:
        return Cell(mean, f"too few seeds ({test.pairs})")
    if test.finding is Finding.NO_SPREAD:
        return Cell(mean, "same in every seed")
    low = metric.number(test.ci_low, signed=True)
    high = metric.number(test.ci_high, signed=True)
    p = "p < 0.001" if test.p_holm < 0.001 else f"p = {test.p_holm:.3f}"
    return Cell.judged(mean, f"[{low}, {high}]\n{p}", test.finding)


@dataclass(frozen=True)
class _TableMaker:
    """A table maker tabulates columns of `runs.csv` for some of a study's variants."""

    study: Study
    variants: list[Variant]

    def defined(self, columns: Iterable[str]) -> list[str]:
        """Keep the columns that have a value in at least one run."""
        return [column for column in columns if self._has_value(column)]

    def by_task(self, prefix: str) -> list[str]:
        """Return the defined columns of a figure that has a value for each task."""
        tasks = tasks_of(self.study.runs.columns, prefix)
        return self.defined(task_column(prefix, task) for task in tasks)

    def means(self, key: str, title: str, columns: list[str], with_stars: bool = False) -> Table:
        """Tabulate each variant's mean and SD over its seeds. Stars need a baseline."""
        with_stars = with_stars and any(variant.baseline for variant in self.variants)
        rows = []
        for variant in self.variants:
            cells = [Cell(str(len(self.study.runs_of(variant))))]
            for column in columns:
                cell = self._mean_cell(variant, column, with_stars)
                cells.append(self._with_counts(cell, variant, column))
            rows.append(Row(variant.name, cells, is_control=bool(variant.control)))
        note = _MEANS_NOTE + _STARS_NOTE if with_stars else _MEANS_NOTE
        note += self._counts_note(columns) + self._gap_note(columns)
        if any(map(self.study.is_noisy, self.variants)):
            note += _NOISE_NOTE
        headings = ["Seeds", *(self._metric(column).heading for column in columns)]
        return Table(key, title, note, headings, rows, metrics=columns)

    def paired(self, key: str, title: str, columns: list[str]) -> Table:
        """Tabulate each variant's differences from its baseline, under the key `KEY-paired`."""
        rows = []
        for variant in self.variants:
            if variant.baseline is None:
                continue
            cells = [Cell(variant.baseline.name)]
            for column in columns:
                cell = self._difference_cell(variant, column)
                cells.append(self._with_counts(cell, variant, column))
            rows.append(Row(variant.name, cells, is_control=bool(variant.control)))
        headings = [self._metric(column).heading.replace("(%)", "(points)") for column in columns]
        return Table(
            key=f"{key}-paired",
            title=title,
            note=_PAIRED_NOTE + self._counts_note(columns) + self._gap_note(columns),
            headings=["Baseline", *headings],
            rows=rows,
            metrics=columns,
            is_paired=True,
        )

    def _has_value(self, column: str) -> bool:
        return any(not np.isnan(self.study.values(each, column)).all() for each in self.variants)

    def _metric(self, column: str) -> Metric:
        """Return how a column is headed and printed. Those of one task are all percentages."""
        if column in self.study.metrics:
            return self.study.metrics[column]
        return Metric(f"Task {column.rpartition('_task')[2]}", unit="")

    def _mean_cell(self, variant: Variant, column: str, with_stars: bool) -> Cell:
        metric = self._metric(column)
        values = self.study.values(variant, column)
        mean, deviation = mean_and_sd(values)
        has_deviation = not np.isnan(deviation)
        remarks = [f"± {metric.number(deviation)}"] if has_deviation else []
        defined = np.count_nonzero(~np.isnan(values))
        if 0 < defined < len(values):
            remarks.append(f"(n = {defined})")
        if column == _GAP and self._uncompared(variant):
            remarks.append("(incomplete)")
        stars = None
        if with_stars:
            test = self.study.comparison(variant, column)
            stars = test.stars if test and has_deviation else ""
        remark = " ".join(remarks)
        if bounds := self.study.noise_interval(variant, column):
            remark += f"\n[{metric.number(bounds[0])} to {metric.number(bounds[1])}]"
        return Cell(metric.number(mean), remark, stars=stars, has_deviation=has_deviation)

    def _difference_cell(self, variant: Variant, column: str) -> Cell:
        test = self.study.comparison(variant, column)
        return difference_cell(test, self._metric(column)) if test else Cell(UNDEFINED)

    def _with_counts(self, cell: Cell, variant: Variant, column: str) -> Cell:
        """Add its counts to a share of fair rounds, or hide one that had no informative round."""
        if not is_share_of_rounds(column):
            return cell
        if not self.study.informative(variant, column).rounds:
            return Cell("", "not measured", stars=None if cell.stars is None else "")
        text = self.study.fair_rounds(variant, column)
        is_below = cell.remark or self.study.is_noisy(variant)
        return replace(cell, remark=f"{cell.remark}\n{text}" if is_below else text)

    def _uncompared(self, variant: Variant) -> str:
        """Name the labels and groups that the gap leaves out in any of a variant's seeds."""
        gaps = [run.audit.gap for run in self.study.runs_of(variant)]
        return uncompared_names(merge_uncompared(gap.uncompared for gap in gaps if gap))

    def _gap_note(self, columns: list[str]) -> str:
        """Say what the gap between groups leaves out; nothing if it is complete or not shown."""
        if _GAP not in columns:
            return ""
        variants_by_names: dict[str, list[str]] = {}
        for variant in self.variants:
            if names := self._uncompared(variant):
                variants_by_names.setdefault(names, []).append(variant.name)
        return "".join(
            f" The gap is incomplete in one or more seeds of {'; '.join(variants)}: {names} could "
            "not be compared."
            for names, variants in variants_by_names.items()
        )

    def _counts_note(self, columns: list[str]) -> str:
        """Say what the counts mean, and why some variants have none; nothing without shares."""
        scores = [score for score in SCORES if score in map(score_of, columns)]
        if not scores:
            return ""
        names_by_cause: dict[str, list[str]] = {}
        for variant in self.variants:
            for sentence in self.study.unmeasured(variant, scores):
                names_by_cause.setdefault(sentence, []).append(variant.name)
        note = _COUNTS_NOTE
        for sentence, names in names_by_cause.items():
            if len(names) == len(self.variants):
                note += f" {sentence}"
            else:
                note += f" {sentence.removesuffix('.')} ({'; '.join(names)})."
        return note


def _overview(maker: _TableMaker) -> Iterator[Table]:
    """Yield the tables of the headline figures and the user's metrics, and that of the costs."""
    own = maker.defined(name for name in maker.study.metrics if name not in METRICS)
    columns = [*maker.defined([*COMPANIONS, "gain"]), *INFORMATIVE_SHARES, *own]
    means = maker.means("overview", "At a glance", columns)
    paired = maker.paired("overview", "Differences from the baseline", [*HEADLINE, *own])
    # The CSV files of these two also hold the shares of all rounds.
    yield replace(means, metrics=[*means.metrics, *ALL_ROUND_SHARES])
    yield replace(paired, metrics=[*paired.metrics, *SCORES])
    yield maker.means("cost", "Participation and cost", maker.defined(_COST))


def _final_figures(maker: _TableMaker) -> Iterator[Table]:
    """Yield the tables of the figures at the end of a run, each as means and as differences."""

    def both(key: str, title: str, columns: list[str], with_stars: bool = False) -> list[Table]:
        tested = [column for column in columns if column != "constant_accuracy"]
        return [
            maker.means(key, title, columns, with_stars),
            maker.paired(key, f"{title}, paired", tested),
        ]

    defined = maker.defined
    yield from both("accuracy", "Final accuracy", defined(_ACCURACY), with_stars=True)
    yield from both("accuracy-kinds", "Accuracy, counted in other ways", defined(_ACCURACY_KINDS))
    yield from both("equality", "How equally clients and groups fare", defined(_EQUALITY))
    if detection := defined(DETECTION_METRICS):
        positive = maker.study.runs_of(maker.variants[0])[0].results.positive
        columns = [*detection, "average_accuracy", "constant_accuracy"]
        yield from both("detection", f"Finding the label {positive!r}", columns)


def _as_in_the_thesis(maker: _TableMaker) -> Iterator[Table]:
    """Yield the shares of all rounds, and the tables that have a column for each task."""
    title = "Fair rounds of all rounds, as the thesis counts them"
    yield maker.means("all-rounds", title, [*ALL_ROUND_SHARES, *COMPANIONS], with_stars=True)
    for prefix, name in (("ta", "Temporal"), ("relative_accuracy", "Relative")):
        yield maker.means(prefix, f"{name} accuracy (%) by task", maker.by_task(prefix))
    gates = {"": maker.study.thresholds.min_similarity, GATED: THESIS_MIN_SIMILARITY}
    for score in SCORES:
        for suffix, min_similarity in gates.items():
            share = score + suffix
            if tasks := maker.by_task(share):
                title = f"Fair rounds by {score.upper()} (%), min_similarity {min_similarity:g}"
                yield maker.means(share, title, [*tasks, *COMPANIONS], with_stars=True)
                yield maker.paired(share, f"{title}, paired", [*tasks, *COMPANIONS])
