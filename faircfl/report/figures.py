"""The figures of one setting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from faircfl.report.groups import Group
from faircfl.report.metrics import COMPANIONS, GATED, METRICS, SCORES, task_column, tasks_of
from faircfl.report.plotting import Plot, group_styles, panels, render, report_style, restyled
from faircfl.report.study import Study
from fairness import temporal_fairness
from fairness.statistics import mean_and_sd

ROUND_THRESHOLDS = np.arange(21) / 20
MAX_TASK_PANELS = 6
MAX_POINTS_PER_GROUP = 400


def setting_plots(study: Study, setting: str) -> dict[str, Plot]:
    """Every figure of one setting, by key."""
    with report_style():
        painter = _Painter(study, setting)
        plots = [painter.trade_off(), painter.engagement(), painter.by_task(), painter.thresholds()]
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
        figure, grid = self._panels(2, 3, height=2.0)
        layout = [
            (score, score + GATED, other)
            for score, other in zip(SCORES, COMPANIONS[1:], strict=True)
        ]
        for row, keys in zip(grid, layout, strict=True):
            for axes, key in zip(row, keys, strict=True):
                for group, style in self.styles.items():
                    x, x_error = self._mean(group, "average_accuracy", 100)
                    y, y_error = self._mean(group, key, METRICS[key].scale)
                    mark = restyled(style, linestyle="", markersize=7, elinewidth=0.8)
                    axes.errorbar(x, y, y_error, x_error, **mark)
                axes.set(xlabel=METRICS["average_accuracy"].heading, title=METRICS[key].heading)
                if key not in COMPANIONS:
                    axes.set_ylim(-5, 105)
        caption = (
            "Each mark is a group's mean, with bars of one SD. Hollow marks are controls. A group "
            "that is high on DAF or DFF but far to the left treats clients equally badly."
        )
        return render(figure, "trade-off", "Accuracy against fairness", caption)

    def engagement(self) -> Plot:
        figure, grid = self._panels(1, 2, height=2.7, lines=False)
        outcomes = {
            "average_accuracy": "Client's accuracy (%)",
            "forgetting": "Client's forgetting (%)",
        }
        for group, style in self.styles.items():
            clients = pd.concat([run.audit.clients for run in self.study.runs_of(group)])
            clients = clients.iloc[:: -(-len(clients) // MAX_POINTS_PER_GROUP)]
            share = 100 * clients["selections"] / clients["rounds"]
            for axes, column in zip(grid[0], outcomes, strict=True):
                axes.plot(share, 100 * clients[column], **restyled(style, linestyle="", alpha=0.7))
        for axes, title in zip(grid[0], outcomes.values(), strict=True):
            axes.set(xlabel="Rounds in which the client trained (%)", title=title)
        caption = (
            "Each mark is one client at the end of one run (an even sample, where a group has more "
            f"than {MAX_POINTS_PER_GROUP}). Clients that trained equally often should lie close."
        )
        return render(figure, "engagement", "Accuracy and forgetting against engagement", caption)

    def by_task(self) -> Plot:
        figure, grid = self._panels(1, 3, height=2.5)
        titles = {
            "ta": "Temporal accuracy (%)",
            "bwt": "Backward transfer (points)",
            "relative_accuracy": "Relative accuracy (%)",
        }
        for axes, (prefix, title) in zip(grid[0], titles.items(), strict=True):
            tasks = tasks_of(list(self.study.runs.columns), prefix)
            for group, style in self.styles.items():
                points = [self._mean(group, task_column(prefix, task), 100) for task in tasks]
                mean, deviation = np.array(points).reshape(-1, 2).T
                axes.plot(tasks, mean, **style)
                if not group.control:
                    band = {"color": style["color"], "alpha": 0.1, "linewidth": 0}
                    axes.fill_between(tasks, mean - deviation, mean + deviation, **band)
            axes.set(xlabel="At the end of task", title=title)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        caption = (
            "Means over seeds, with bands of one SD. Negative backward transfer is forgetting. "
            "Relative accuracy is temporal accuracy as a share of its value after the first task."
        )
        return render(figure, "by-task", "Accuracy and backward transfer by task", caption)

    def thresholds(self) -> Plot | None:
        curves = {
            (group, score): threshold_curves(self.study, group, score)
            for group in self.styles
            for score in SCORES
        }
        tasks = sorted({int(task) for table in curves.values() for task in table.columns})
        if not tasks:
            return None
        shown = _spread_out(tasks, MAX_TASK_PANELS)
        figure, grid = self._panels(2, len(shown), height=1.7)
        for row, score in zip(grid, SCORES, strict=True):
            row[0].set_ylabel("Fair rounds (%)")
            for axes, task in zip(row, shown, strict=True):
                for group, style in self.styles.items():
                    if task in (table := curves[group, score]).columns:
                        line = restyled(style, markevery=4, markersize=4)
                        axes.plot(ROUND_THRESHOLDS, 100 * table[task], **line)
                if axes.lines:
                    limit = self.study.thresholds.round_threshold
                    axes.axvline(limit, color="#8a919c", linestyle=":")
                else:
                    axes.text(0.5, 50, "no pair judged", ha="center", color="#59616d")
                axes.set(xlim=(-0.04, 1.04), ylim=(-5, 105), xlabel="Round threshold")
                axes.set_title(f"{score.upper()}, task {task}")
        caption = "The dotted line is the round threshold that the tables use."
        if len(shown) < len(tasks):
            caption += f" {len(shown)} of the {len(tasks)} tasks are shown."
        return render(figure, "thresholds", "Temporal fairness for thresholds from 0 to 1", caption)

    def _mean(self, group: Group, key: str, scale: float) -> tuple[float, float]:
        mean, deviation = mean_and_sd(self.study.values(group, key))
        return scale * mean, scale * float(np.nan_to_num(deviation))

    def _panels(
        self, rows: int, columns: int, height: float, lines: bool = True
    ) -> tuple[Figure, list[list[Axes]]]:
        # The legend carries the three companions, so that no exported figure is without them.
        legend: list[tuple[str, dict[str, Any]]] = []
        for group, style in self.styles.items():
            accuracy, worst, wait = (
                self._mean(group, key, METRICS[key].scale)[0] for key in COMPANIONS
            )
            name = f"{group.name} (control)" if group.control else group.name
            label = f"{name}: accuracy {accuracy:.0f}%, worst {worst:.0f}%, longest wait {wait:.3g}"
            legend.append((label, style if lines else style | {"linestyle": ""}))
        return panels(self.setting, rows, columns, legend, height)


def _spread_out(items: Sequence[int], most: int) -> list[int]:
    positions = np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    return [items[position] for position in positions]
