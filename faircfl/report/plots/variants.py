"""This module draws the figures that compare one setting's variants."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from faircfl.report.plots.canvas import (
    MUTED,
    Plot,
    Style,
    panels,
    render,
    report_style,
    variant_styles,
)
from faircfl.report.plots.clients import clients_plot
from faircfl.report.sampling import evenly_spaced
from faircfl.report.study import Study
from faircfl.report.study.columns import (
    COMPANIONS,
    INFORMATIVE_SHARES,
    METRICS,
    task_column,
    tasks_of,
)
from faircfl.report.study.variants import Variant, short_names
from fairness import temporal_fairness
from fairness.groups import Uncompared, merge_uncompared
from fairness.metrics import PERCENT
from fairness.scores import SCORES
from fairness.statistics import mean_and_sd
from fairness.wording import uncompared_names

ROUND_THRESHOLDS = np.arange(21) / 20
MAX_TASK_PANELS = 5
MAX_POINTS_PER_VARIANT = 400
_LEGEND_NOTE = (
    " The legend gives average accuracy and the worst client in percent, the longest wait in "
    "rounds, and the fair ones among the informative rounds of all seeds."
)


def setting_plots(study: Study, setting: str) -> dict[str, Plot]:
    """Return every figure of one setting, by key. One that would be empty is left out."""
    with report_style():
        painter = _Painter(study, setting)
        plots = [
            clients_plot(study, study.subject(setting)),
            painter.trade_off(),
            painter.gap(),
            painter.engagement(),
            painter.by_task(),
            painter.thresholds(),
        ]
    return {plot.key: plot for plot in plots if plot}


def _threshold_curves(study: Study, variant: Variant, score: str) -> pd.DataFrame:
    """Return the mean temporal fairness: a row for each threshold, a column for each task."""
    curves = []
    for run in study.runs_of(variant):
        tasks, ratios = run.audit.rounds["task"].to_numpy(), run.audit.rounds[score].to_numpy()
        shares = [temporal_fairness(tasks, ratios, limit) for limit in ROUND_THRESHOLDS]
        curves.append(pd.DataFrame(shares, index=ROUND_THRESHOLDS))
    return pd.concat(curves).groupby(level=0).mean()


class _Painter:
    """A painter draws one setting's figures, in all of which a variant has the same style."""

    def __init__(self, study: Study, setting: str) -> None:
        self.study = study
        self.setting = setting
        self.styles = variant_styles(study.variants_in(setting))

    def trade_off(self) -> Plot | None:
        """Plot the other headline figures against accuracy; None if there is only one variant."""
        if len(self.styles) == 1:
            return None
        figure, grid = self._panels(2, 2, height=0.85, with_lines=False, with_table=True)
        titles = {
            "daf_informative": "Fair by DAF (%)",
            "dff_informative": "Fair by DFF (%)",
            "worst_client_accuracy": METRICS["worst_client_accuracy"].heading,
            "longest_wait": METRICS["longest_wait"].heading,
        }
        for axes, (column, title) in zip([*grid[0], *grid[1]], titles.items(), strict=True):
            for variant, style in self.styles.items():
                x, x_error = self._mean_and_sd(variant, "average_accuracy")
                y, y_error = self._mean_and_sd(variant, column)
                mark: Style = style | {"linestyle": "", "elinewidth": 0.6}
                axes.errorbar(x, y, y_error, x_error, **mark)
            axes.set(xlabel="Avg. accuracy (%)", title=title)
            if column in INFORMATIVE_SHARES:
                axes.set_ylim(-8, 108)
                if not self._is_measured(column):
                    _say_not_measured(axes)
        caption = (
            "Each mark is a variant's mean, with bars of one SD; hollow marks are controls. Only "
            "informative rounds count. A variant that is high on DAF or DFF but far to the left "
            "treats clients equally badly."
        )
        return render(figure, "trade-off", "Accuracy against fairness", caption + _LEGEND_NOTE)

    def gap(self) -> Plot | None:
        """Plot the gap between groups of people by round; None if there are no groups."""
        if not any(map(self.study.group_gaps, self.styles)):
            return None
        figure, [[axes]] = self._panels(1, 1, height=1.3)
        subject = self.study.subject(self.setting)
        uncompared: Uncompared = {}
        for variant, style in self.styles.items():
            gaps = self.study.group_gaps(variant)
            if gaps is None:
                continue
            rounds = gaps.by_round
            uncompared = merge_uncompared([uncompared, *rounds["uncompared"]])
            line: Style = style | {"markevery": max(1, len(rounds) // 6)}
            axes.plot(rounds.index, 100 * rounds["gap"], **line)
            if variant is subject:
                _draw_band(
                    axes, rounds.index, 100 * rounds["low"], 100 * rounds["high"], line["color"]
                )
        axes.set(xlabel="Round", title="Gap between groups (points)")
        _tick_whole_numbers(axes)
        caption = (
            "The widest gap between two groups' accuracy on one label, from the seeds' mean "
            f"counts. The band is the 95% interval under {subject.name}: where it reaches 0, "
            "the gap may be noise."
        )
        if uncompared:
            names = uncompared_names(uncompared)
            caption += f" In some or all rounds, {names} could not be compared."
        return render(figure, "gap-by-round", "The gap between groups, round by round", caption)

    def engagement(self) -> Plot:
        """Plot each client's accuracy and forgetting against how often it trained."""
        figure, grid = self._panels(1, 2, height=1.1, with_lines=False)
        outcomes = {"average_accuracy": "Average accuracy (%)", "forgetting": "Forgetting (%)"}
        for variant, style in self.styles.items():
            clients = pd.concat([run.audit.clients for run in self.study.runs_of(variant)])
            step = math.ceil(len(clients) / MAX_POINTS_PER_VARIANT)
            clients = clients.iloc[::step]
            share = 100 * clients["selections"] / clients["rounds"]
            mark: Style = style | {"linestyle": "", "alpha": 0.7, "markersize": 2.5}
            for axes, column in zip(grid[0], outcomes, strict=True):
                axes.plot(share, 100 * clients[column], **mark)
        for axes, title in zip(grid[0], outcomes.values(), strict=True):
            axes.set(xlabel="Rounds trained (%)", title=title)
        caption = (
            "Each mark is one client at the end of one run (an even sample, where a variant has "
            f"more than {MAX_POINTS_PER_VARIANT}). Marks in one column trained equally often."
        )
        return render(figure, "engagement", "Accuracy and forgetting against engagement", caption)

    def by_task(self) -> Plot:
        """Plot accuracy and backward transfer as they stood at the end of each task."""
        figure, grid = self._panels(3, 1, height=0.7)
        titles = {
            "ta": "Average accuracy so far (TA, %)",
            "bwt": "Backward transfer (points)",
            "relative_accuracy": "Relative accuracy (%)",
        }
        for [axes], (prefix, title) in zip(grid, titles.items(), strict=True):
            tasks = tasks_of(self.study.runs.columns, prefix)
            for variant, style in self.styles.items():
                points = [self._mean_and_sd(variant, task_column(prefix, task)) for task in tasks]
                mean, deviation = np.array(points).reshape(-1, 2).T
                axes.plot(tasks, mean, **style)
                if not variant.control:
                    _draw_band(axes, tasks, mean - deviation, mean + deviation, style["color"])
            axes.set(xlabel="At the end of task", title=title)
            _tick_whole_numbers(axes)
        caption = (
            "Means over seeds, with bands of one SD. Backward transfer is the accuracy on earlier "
            "tasks minus what it was when they were learnt. Relative accuracy is the first panel "
            "as a share of its value after the first task."
        )
        return render(figure, "by-task", "Accuracy and backward transfer by task", caption)

    def thresholds(self) -> Plot | None:
        """Plot each task's share of fair rounds against the round threshold; None if unmeasured."""
        if not any(map(self._is_measured, SCORES)):
            return None
        curves = {}
        tasks: set[int] = set()
        for variant in self.styles:
            for score in SCORES:
                curves[variant, score] = _threshold_curves(self.study, variant, score)
                tasks.update(map(int, curves[variant, score].columns))
        shown = evenly_spaced(sorted(tasks), MAX_TASK_PANELS)
        figure, grid = self._panels(len(shown), 2, height=0.5, with_table=True)
        for row, task in zip(grid, shown, strict=True):
            for axes, score in zip(row, SCORES, strict=True):
                for variant, style in self.styles.items():
                    if self.study.informative(variant, task_column(score, task)).rounds:
                        line: Style = style | {"markevery": 4, "markersize": 2.5}
                        axes.plot(ROUND_THRESHOLDS, 100 * curves[variant, score][task], **line)
                if axes.lines:
                    axes.axvline(self.study.thresholds.round_threshold, color=MUTED, linestyle=":")
                else:
                    _say_not_measured(axes)
                axes.set(xlim=(-0.04, 1.04), ylim=(-8, 108), xlabel="Round threshold")
                axes.set_title(f"{score.upper()}, task {task} (%)")
        caption = (
            "The share of all a task's rounds that is fair, if a round needs this share of fair "
            "pairs. The dotted line is the threshold that the tables use."
        )
        if len(shown) < len(tasks):
            caption += f" {len(shown)} of the {len(tasks)} tasks are shown."
        return render(
            figure, "thresholds", "Fair rounds for thresholds from 0 to 1", caption + _LEGEND_NOTE
        )

    def _is_measured(self, share: str) -> bool:
        """Return whether any variant has an informative round behind a share of fair rounds."""
        return any(self.study.informative(variant, share).rounds for variant in self.styles)

    def _mean_and_sd(self, variant: Variant, column: str) -> tuple[float, float]:
        """Return a figure's mean and SD over seeds, in its printed unit. One seed has SD 0."""
        scale = METRICS.get(column, PERCENT).scale
        mean, deviation = mean_and_sd(self.study.values(variant, column))
        return scale * mean, scale * float(np.nan_to_num(deviation))

    def _panels(
        self,
        rows: int,
        columns: int,
        height: float,
        with_lines: bool = True,
        with_table: bool = False,
    ) -> tuple[Figure, list[list[Axes]]]:
        """Make empty panels under the setting's name, over a legend of its variants.

        Args:
            rows, columns, height: as in `panels`.
            with_lines: whether the legend shows lines, or markers only.
            with_table: whether it gives each variant's headline figures. A plot of fair rounds
                needs them, so that its export is not without their companions and counts.
        """
        styles = list(self.styles.values())
        if not with_lines:
            styles = [style | {"linestyle": ""} for style in styles]
        legend = list(zip(short_names(list(self.styles)), styles, strict=True))
        table = []
        if with_table:
            table = [["Acc.", "Worst", "Wait", "DAF", "DFF"], *map(self._legend_row, self.styles)]
        title = f"{self.setting}. {self.study.caveat(self.setting) or ''}"
        return panels(title, rows, columns, legend, height, table)

    def _legend_row(self, variant: Variant) -> list[str]:
        row = []
        for column in COMPANIONS:
            mean, _ = self._mean_and_sd(variant, column)
            row.append(f"{mean:.0f}")
        for score in SCORES:
            fair = "–".join(map(str, dict.fromkeys(self.study.fair_bounds(variant, score))))
            row.append(f"{fair}/{self.study.informative(variant, score).rounds}")
        return row


def _draw_band(axes: Axes, x: Any, low: Any, high: Any, colour: str) -> None:
    axes.fill_between(x, low, high, color=colour, alpha=0.12, linewidth=0)


def _tick_whole_numbers(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _say_not_measured(axes: Axes) -> None:
    text = "not measured"
    axes.text(0.5, 0.5, text, ha="center", va="center", color=MUTED, transform=axes.transAxes)
