"""The figures of one setting."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from faircfl.report.client_figures import clients_plot
from faircfl.report.groups import Group, short_names
from faircfl.report.metrics import COMPANIONS, FAIR_SHARES, METRICS, task_column, tasks_of
from faircfl.report.plotting import (
    MUTED,
    Plot,
    group_styles,
    panels,
    render,
    report_style,
    restyled,
)
from faircfl.report.run_view import spread_out
from faircfl.report.study import Study
from fairness import temporal_fairness
from fairness.metrics import PERCENT
from fairness.scores import SCORES
from fairness.statistics import mean_and_sd

ROUND_THRESHOLDS = np.arange(21) / 20
MAX_TASK_PANELS = 5
MAX_POINTS_PER_GROUP = 400
_KEY = (
    " The legend gives average accuracy and the worst client in percent, the longest wait in "
    "rounds, and the fair ones among the informative rounds of all seeds."
)


def setting_plots(study: Study, setting: str) -> dict[str, Plot]:
    """Every figure of one setting, by key."""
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


def threshold_curves(study: Study, group: Group, score: str) -> pd.DataFrame:
    """Mean temporal fairness: a row for each of `ROUND_THRESHOLDS`, a column for each task."""
    curves = []
    for run in study.runs_of(group):
        tasks, ratios = (run.audit.rounds[column].to_numpy() for column in ("task", score))
        shares = [temporal_fairness(tasks, ratios, limit) for limit in ROUND_THRESHOLDS]
        curves.append(pd.DataFrame(shares, index=ROUND_THRESHOLDS))
    return pd.concat(curves).groupby(level=0).mean()


class _Painter:
    def __init__(self, study: Study, setting: str) -> None:
        self.study, self.setting = study, setting
        self.styles = group_styles(study.groups_in(setting))

    def trade_off(self) -> Plot | None:
        if len(self.styles) == 1:
            return None
        figure, grid = self._panels(2, 2, height=0.85, lines=False, with_figures=True)
        titles = [f"Fair by {score.upper()} (%)" for score in SCORES]
        titles += [METRICS[key].heading for key in COMPANIONS[1:]]
        keys = (*FAIR_SHARES, *COMPANIONS[1:])
        for axes, key, title in zip([*grid[0], *grid[1]], keys, titles, strict=True):
            for group, style in self.styles.items():
                x, x_error = self._mean(group, "average_accuracy")
                y, y_error = self._mean(group, key)
                mark = restyled(style, linestyle="", elinewidth=0.6)
                axes.errorbar(x, y, y_error, x_error, **mark)
            axes.set(xlabel="Avg. accuracy (%)", title=title)
            if key in FAIR_SHARES:
                axes.set_ylim(-8, 108)
                if not any(self.study.informative(group, key).rounds for group in self.styles):
                    _say(axes, "not measured")
        caption = (
            "Each mark is a variant's mean, with bars of one SD; hollow marks are controls. Only "
            "informative rounds count. A variant that is high on DAF or DFF but far to the left "
            "treats clients equally badly."
        )
        return render(figure, "trade-off", "Accuracy against fairness", caption + _KEY)

    def gap(self) -> Plot | None:
        found = {group: gaps for group in self.styles if (gaps := self.study.group_gaps(group))}
        if not found:
            return None
        figure, [[axes]] = self._panels(1, 1, height=1.3)
        subject = self.study.subject(self.setting)
        for group, gaps in found.items():
            rounds = gaps.by_round
            line = restyled(self.styles[group], markevery=max(1, len(rounds) // 6))
            axes.plot(rounds.index, 100 * rounds["gap"], **line)
            if group is subject:
                _band(axes, rounds.index, 100 * rounds["low"], 100 * rounds["high"], line["color"])
        axes.set(xlabel="Round", title="Gap between groups (points)")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        caption = (
            "The widest gap between two groups' accuracy on one label, from the seeds' mean "
            f"counts. The band is the 95% interval under {subject.name}: where it reaches 0, "
            "the gap may be noise."
        )
        return render(figure, "gap-by-round", "The gap between groups, round by round", caption)

    def engagement(self) -> Plot:
        figure, grid = self._panels(1, 2, height=1.1, lines=False)
        outcomes = {"average_accuracy": "Average accuracy (%)", "forgetting": "Forgetting (%)"}
        for group, style in self.styles.items():
            clients = pd.concat([run.audit.clients for run in self.study.runs_of(group)])
            clients = clients.iloc[:: -(-len(clients) // MAX_POINTS_PER_GROUP)]
            share = 100 * clients["selections"] / clients["rounds"]
            mark = restyled(style, linestyle="", alpha=0.7, markersize=2.5)
            for axes, column in zip(grid[0], outcomes, strict=True):
                axes.plot(share, 100 * clients[column], **mark)
        for axes, title in zip(grid[0], outcomes.values(), strict=True):
            axes.set(xlabel="Rounds trained (%)", title=title)
        caption = (
            "Each mark is one client at the end of one run (an even sample, where a variant has "
            f"more than {MAX_POINTS_PER_GROUP}). Marks in one column trained equally often."
        )
        return render(figure, "engagement", "Accuracy and forgetting against engagement", caption)

    def by_task(self) -> Plot:
        figure, grid = self._panels(3, 1, height=0.7)
        titles = {
            "ta": "Average accuracy so far (TA, %)",
            "bwt": "Backward transfer (points)",
            "relative_accuracy": "Relative accuracy (%)",
        }
        for [axes], (prefix, title) in zip(grid, titles.items(), strict=True):
            tasks = tasks_of(list(self.study.runs.columns), prefix)
            for group, style in self.styles.items():
                points = [self._mean(group, task_column(prefix, task)) for task in tasks]
                mean, deviation = np.array(points).reshape(-1, 2).T
                axes.plot(tasks, mean, **style)
                if not group.control:
                    _band(axes, tasks, mean - deviation, mean + deviation, style["color"])
            axes.set(xlabel="At the end of task", title=title)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        caption = (
            "Means over seeds, with bands of one SD. Backward transfer is the accuracy on earlier "
            "tasks minus what it was when they were learnt. Relative accuracy is the first panel "
            "as a share of its value after the first task."
        )
        return render(figure, "by-task", "Accuracy and backward transfer by task", caption)

    def thresholds(self) -> Plot | None:
        curves = {
            (group, score): threshold_curves(self.study, group, score)
            for group in self.styles
            for score in SCORES
        }
        tasks = sorted({int(task) for table in curves.values() for task in table.columns})
        if not any(self.study.informative(group, score).rounds for group, score in curves):
            return None
        shown = spread_out(tasks, MAX_TASK_PANELS)
        figure, grid = self._panels(len(shown), 2, height=0.5, with_figures=True)
        for row, task in zip(grid, shown, strict=True):
            for axes, score in zip(row, SCORES, strict=True):
                for group, style in self.styles.items():
                    if self.study.informative(group, task_column(score, task)).rounds:
                        line = restyled(style, markevery=4, markersize=2.5)
                        axes.plot(ROUND_THRESHOLDS, 100 * curves[group, score][task], **line)
                if axes.lines:
                    axes.axvline(self.study.thresholds.round_threshold, color=MUTED, linestyle=":")
                else:
                    _say(axes, "not measured")
                axes.set(xlim=(-0.04, 1.04), ylim=(-8, 108), xlabel="Round threshold")
                axes.set_title(f"{score.upper()}, task {task} (%)")
        caption = (
            "The share of all a task's rounds that is fair, if a round needs this share of fair "
            "pairs. The dotted line is the threshold that the tables use."
        )
        if len(shown) < len(tasks):
            caption += f" {len(shown)} of the {len(tasks)} tasks are shown."
        return render(
            figure, "thresholds", "Fair rounds for thresholds from 0 to 1", caption + _KEY
        )

    def _mean(self, group: Group, key: str) -> tuple[float, float]:
        scale = METRICS.get(key, PERCENT).scale
        mean, deviation = mean_and_sd(self.study.values(group, key))
        return scale * mean, scale * float(np.nan_to_num(deviation))

    def _panels(
        self, rows: int, columns: int, height: float, lines: bool = True, with_figures: bool = False
    ) -> tuple[Figure, list[list[Axes]]]:
        marks = (style if lines else style | {"linestyle": ""} for style in self.styles.values())
        legend = list(zip(short_names(list(self.styles)), marks, strict=True))
        # So that no exported share of fair rounds is without its companions and its counts.
        headings = ["Acc.", "Worst", "Wait", "DAF", "DFF"]
        figures = [headings, *map(self._figures, self.styles)] if with_figures else ()
        title = f"{self.setting}. {self.study.mark(self.setting) or ''}"
        return panels(title, rows, columns, legend, height, figures)

    def _figures(self, group: Group) -> list[str]:
        means = (self._mean(group, key)[0] for key in COMPANIONS)
        counts = (self.study.informative(group, score) for score in SCORES)
        return [*(f"{mean:.0f}" for mean in means), *(f"{fair}/{all_}" for fair, all_ in counts)]


def _band(axes: Axes, x: Any, low: Any, high: Any, colour: str) -> None:
    axes.fill_between(x, low, high, color=colour, alpha=0.12, linewidth=0)


def _say(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", color=MUTED, transform=axes.transAxes)
