"""This module draws how DAF, DFF and the worst tenth moved over the rounds, for each variant."""

import math

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from faircfl.report.plots.canvas import (
    MUTED,
    Plot,
    Style,
    panels,
    render,
    say_not_measured,
    shorten_to_fit,
    text_width,
    tick_whole_numbers,
)
from faircfl.report.plots.frame import LEGEND_NOTE, Frame
from faircfl.report.study import Study
from faircfl.report.study.variants import Variant, short_names
from fairness.scores import SCORES

MOST_ROWS = 16  # which fill a paper's page
_WORST_TENTH = "worst_tenth_accuracy"
_TITLES = {
    "daf": "Fair pairs by DAF (%)",
    "dff": "Fair pairs by DFF (%)",
    _WORST_TENTH: "Accuracy of the worst tenth (%)",
}
_SHORT_TITLES = ("DAF (%)", "DFF (%)", "Worst tenth (%)")
_ROW_WIDTH = 2.6  # in inches
_OWN_LINE: Style = {"color": "#0072b2", "linewidth": 0.8}
_BASELINE: Style = {"color": "#b4b9c1", "linewidth": 0.8}
_THRESHOLD: Style = {"color": MUTED, "linestyle": ":", "linewidth": 0.7}


def round_means(study: Study, variant: Variant) -> pd.DataFrame:
    """Return each round's ρ by DAF and DFF and its worst tenth, as means over the seeds.

    A seed's ρ counts only in an informative round, since in the others it is high by construction.
    """
    rounds = pd.concat([run.audit.rounds for run in study.runs_of(variant)], ignore_index=True)
    rounds.loc[~rounds["informative"], list(SCORES)] = float("nan")
    return rounds.groupby("round")[list(_TITLES)].mean()


def over_rounds_plot(frame: Frame) -> Plot:
    """Plot a line for each variant: in shared panels if they are few, and else a row for each."""
    caption = (
        "Means over seeds. DAF and DFF are the share of fair pairs in each informative round, and "
        "a round is fair at or above the dotted line. The worst tenth is the least accurate tenth "
        "of the clients in that round."
    )
    if len(frame.few) == len(frame.styles):
        figure, caption = _in_shared_panels(frame), caption + LEGEND_NOTE
    else:
        shown = frame.best(MOST_ROWS)
        figure = _in_rows(frame, shown)
        caption += (
            " Over each row are its average accuracy and worst client in percent, and its longest "
            f"wait in rounds.{frame.omitted(shown)}"
        )
    return render(figure, "over-rounds", "Fairness and the worst tenth, round by round", caption)


def _in_shared_panels(frame: Frame) -> Figure:
    figure, grid = frame.panels(frame.few, (3, 1), 0.75, with_fair_rounds=True, share_x=True)
    means = {variant: round_means(frame.study, variant) for variant in frame.few}
    for [axes], (column, title) in zip(grid, _TITLES.items(), strict=True):
        for variant, table in means.items():
            _draw_line(axes, table[column], frame.styles[variant] | {"markersize": 2.5})
        _finish(axes, column, frame.study)
        axes.set_title(title)
    tick_whole_numbers(grid[-1][0])
    grid[-1][0].set_xlabel("Round")
    return figure


def _in_rows(frame: Frame, variants: list[Variant]) -> Figure:
    legend = [("variant", _OWN_LINE), ("its baseline", _BASELINE), ("threshold", _THRESHOLD)]
    figure, grid = panels(
        frame.title(variants), len(variants), 3, legend, 0.27, left_margin=0.24, share_x=True
    )
    means = {variant: round_means(frame.study, variant) for variant in frame.styles}
    limits = {column: _limits([each[column] for each in means.values()]) for column in _TITLES}
    for row, variant, name in zip(grid, variants, short_names(variants), strict=True):
        for axes, column in zip(row, _TITLES, strict=True):
            if variant.baseline:
                _draw_line(axes, means[variant.baseline][column], _BASELINE)
            _draw_line(axes, means[variant][column], _OWN_LINE)
            _finish(axes, column, frame.study)
            low, high = limits[column]
            axes.set(ylim=(low - (high - low) / 12, high + (high - low) / 12), yticks=[low, high])
        figures = "acc. {}, worst {}, wait {}".format(*frame.companions(variant))
        row[0].set_title(shorten_to_fit(name, _ROW_WIDTH - 0.1 - text_width(figures)), loc="left")
        row[-1].set_title(figures, loc="right", color=MUTED, fontsize=8)
    for axes, title in zip(grid[-1], _SHORT_TITLES, strict=True):
        tick_whole_numbers(axes, most=3)
        axes.set_xlabel(title)
    return figure


def _limits(lines: "list[pd.Series[float]]") -> tuple[int, int]:
    """Return the tens of percent between which all of a column's rows are drawn alike."""
    values = pd.concat(lines).dropna()
    if values.empty:
        return 0, 100
    high = max(10, 10 * math.ceil(10 * values.max()))
    return min(high - 10, 10 * math.floor(10 * values.min())), high


def _draw_line(axes: Axes, values: "pd.Series[float]", style: Style) -> None:
    """Draw a line through the rounds that have a value. A single one needs a marker to show."""
    defined = values.dropna()
    if len(defined):
        marks: Style = {
            "marker": "." if len(defined) == 1 else "",
            "markevery": len(defined) // 6 + 1,
        }
        axes.plot(defined.index, 100 * defined, **marks | style)


def _finish(axes: Axes, column: str, study: Study) -> None:
    if not axes.lines:
        say_not_measured(axes)
        axes.set_yticks([])
    elif column in SCORES:
        axes.axhline(100 * study.thresholds.round_threshold, **_THRESHOLD)
