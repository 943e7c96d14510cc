"""This module lays out the tables that have a row for each variant."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from faircfl.report.links import Linked, joined, names_left_behind
from faircfl.report.study import Study
from faircfl.report.study.columns import is_share_of_rounds, score_of, task_column, tasks_of
from faircfl.report.study.comparisons import MIN_SEEDS, Comparison, Finding
from faircfl.report.study.privacy_costs import Cost
from faircfl.report.study.variants import Variant
from faircfl.report.tables.table import Cell, Row, Table
from faircfl.report.wording import p_value
from fairness.groups import merge_uncompared
from fairness.metrics import UNDEFINED, Metric
from fairness.scores import SCORES
from fairness.statistics import mean_and_sd
from fairness.wording import uncompared_names

_STARS_NOTE = (
    "Stars are an unpaired t-test against the baseline, uncorrected, as in "
    "Noor (2024): * p < 0.05, ** p < 0.005, *** p < 0.001. What the verdict leaves untested has "
    "none."
)
_PAIRED_NOTE = (
    "Variant minus baseline, paired by seed, with its 95% interval (uncorrected) and its p-value "
    f"after Holm's correction. ▲ better and ▼ worse need p < 0.05 and {MIN_SEEDS} or more seeds."
)
_COUNTS_NOTE = (
    "A count such as “6 of 9” gives the fair ones among the informative rounds of all seeds: "
    "those in which test counts changed and differed between clients."
)
_NOISE_NOTE = (
    "Real private sites score only the shared model, with noise. Brackets are 95% intervals for "
    "that noise, and “2 to 6 of 9” gives the rounds that are surely fair and those that may be."
)

_GAP = "equalised_odds_gap"
_MOST_NAMED = 10  # clients left behind, in one table's note


def difference_cell(test: Comparison | Cost, metric: Metric) -> Cell:
    """Return the cell of a difference that is paired by seed, with its interval and p-value."""
    mean = metric.number(test.difference, signed=True)
    if test.finding is Finding.TOO_FEW_SEEDS:
        return Cell(mean, f"too few seeds ({test.pairs})")
    if test.finding is Finding.NO_SPREAD:
        return Cell(mean, "same in every seed")
    low = metric.number(test.ci_low, signed=True)
    high = metric.number(test.ci_high, signed=True)
    return Cell.judged(mean, f"[{low}, {high}]\n{p_value(test.p_holm)}", test.finding)


@dataclass(frozen=True)
class TableMaker:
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
        seeds = {variant: len(self.study.runs_of(variant)) for variant in self.variants}
        counts = set(seeds.values())
        headings = [self._metric(column).heading for column in columns]
        rows = []
        for variant in self.variants:
            cells = [Cell(str(seeds[variant]))] if len(counts) > 1 else []
            for column in columns:
                cell = self._mean_cell(variant, column, with_stars)
                cells.append(self._with_counts(cell, variant, column))
            rows.append(Row(self._name(variant), cells, is_control=bool(variant.control)))
        if len(counts) > 1:
            notes, headings = ["Mean ± SD over seeds."], ["Seeds", *headings]
        else:
            notes = [] if counts == {1} else [f"Mean ± SD over {max(counts)} seeds."]
        if with_stars:
            notes.append(_STARS_NOTE)
        if any(map(self.study.is_noisy, self.variants)):
            notes.append(_NOISE_NOTE)
        note = joined([*notes, self._column_notes(columns)])
        return Table(key, title, note, headings, rows, metrics=columns)

    def paired(self, key: str, columns: list[str]) -> Table:
        """Tabulate each variant's differences from its baseline."""
        baselines = {each: each.baseline.name for each in self.variants if each.baseline}
        names = set(baselines.values())
        rows = []
        for variant, baseline in baselines.items():
            cells = [Cell(baseline)] if len(names) > 1 else []
            for column in columns:
                cell = self._difference_cell(variant, column)
                cells.append(self._with_counts(cell, variant, column))
            rows.append(Row(variant.name, cells, is_control=bool(variant.control)))
        headings = ["Baseline"] if len(names) > 1 else []
        for column in columns:
            metric = self._metric(column)
            heading = replace(metric, unit="points" if metric.unit == "%" else metric.unit).heading
            if self.study.primary:
                heading += ", primary" if column == self.study.primary else ", secondary"
            headings.append(heading)
        return Table(
            key=key,
            title=f"Differences from {names.pop() if len(names) == 1 else 'the baseline'}",
            note=joined([_PAIRED_NOTE, self._correction_note(), self._column_notes(columns)]),
            headings=headings,
            rows=rows,
            metrics=columns,
            is_paired=True,
        )

    def _name(self, variant: Variant) -> str:
        """Return a variant's name, after its setting's if the table has several."""
        is_one_setting = len({each.setting for each in self.variants}) == 1
        return variant.name if is_one_setting else f"{variant.setting}: {variant.name}"

    def _has_value(self, column: str) -> bool:
        return any(not np.isnan(self.study.values(each, column)).all() for each in self.variants)

    def _metric(self, column: str) -> Metric:
        """Return how a column is headed and printed. Those of one task are all percentages."""
        if column in self.study.metrics:
            return self.study.metrics[column]
        task = int(column.rpartition("_task")[2])
        return Metric(self.study.period(self.variants[0].setting, task) or f"Task {task}", unit="")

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
            stars = test.stars if test else ""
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

    def _correction_note(self) -> str:
        if self.study.primary:
            return "The primary metric is corrected by itself. The secondary ones are only leads."
        return (
            "The correction covers accuracy, the worst client, the longest wait, DAF and DFF "
            "together, and other figures apart."
        )

    def _column_notes(self, columns: list[str]) -> Linked:
        """Say what must stand beside the shares of fair rounds, and beside the gap."""
        notes = [self._counts_note(columns), self._left_behind_note(columns)]
        return joined([*notes, self._gap_note(columns)])

    def _left_behind_note(self, columns: list[str]) -> str:
        """Name the clients left behind under each variant; nothing if no round is called fair."""
        if not any(map(is_share_of_rounds, columns)):
            return ""
        cases = {each: found for each in self.variants if (found := self.study.left_behind(each))}
        most = max(1, _MOST_NAMED // max(1, len(cases)))
        parts = [
            Linked(f"under {self._name(variant)}: ", names_left_behind(found, most))
            for variant, found in cases.items()
        ]
        return Linked("Left behind ", joined(parts, "; "), ".") if parts else ""

    def _gap_note(self, columns: list[str]) -> str:
        """Say what the gap between groups leaves out; nothing if it is complete or not shown."""
        if _GAP not in columns:
            return ""
        variants_by_names: dict[str, list[str]] = {}
        for variant in self.variants:
            if names := self._uncompared(variant):
                variants_by_names.setdefault(names, []).append(self._name(variant))
        return " ".join(
            f"The gap is incomplete in one or more seeds of {'; '.join(variants)}: {names} could "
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
                names_by_cause.setdefault(sentence, []).append(self._name(variant))
        note = _COUNTS_NOTE
        for sentence, names in names_by_cause.items():
            if len(names) == len(self.variants):
                note += f" {sentence}"
            else:
                note += f" {sentence.removesuffix('.')} ({'; '.join(names)})."
        return note
