"""This module gives all figures their style, layout and legend, and renders them.

A figure is as wide as a narrow column of a paper, with no text under 8 pt. Nothing here
changes Matplotlib's global state.
"""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from faircfl.report.links import ClientLink
from faircfl.report.study.variants import Variant
from fairness.wording import printable

_STYLE: Any = {
    # Names are the user's text: a dollar sign must not start a formula.
    "text.parse_math": False,
    "text.usetex": False,
    # STIX comes with Matplotlib, is narrow, and matches the Times of most papers.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": 8,
    "axes.linewidth": 0.6,
    "axes.labelpad": 1.5,
    "axes.titlepad": 3,
    "axes.formatter.useoffset": False,
    "grid.linewidth": 0.5,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a919c",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 8.5,
    "grid.color": "#e8eaee",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0.7,
    "svg.hashsalt": "faircfl",
    "pdf.fonttype": 42,
}
# Readers with any common colour blindness can tell Okabe and Ito's colours apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a")
_CONTROL_COLOURS = ("#222222", "#7a7f87", "#8c6d46")
MUTED = "#59616d"

# All lengths are in inches.
_WIDTH = 3.0
_LEFT_MARGIN = 0.38
_RIGHT_MARGIN = 0.08
_PANEL_GAP = 0.36
_ABOVE_PANEL = 0.2  # for its title
_BELOW_PANEL = 0.31  # for its ticks and its label
_LINE_HEIGHT = 0.125
_HANDLE_WIDTH = 0.24  # a handle is the legend's sample of a line or a marker
_LEGEND_INDENT = 0.04

# A style holds keyword arguments for Matplotlib's `plot`.
Style = dict[str, Any]


class LinkedRow(NamedTuple):
    """A row's `top` and `height` are shares of its figure's height."""

    link: ClientLink
    top: float
    height: float


@dataclass(frozen=True)
class Plot:
    """A plot is a rendered figure. Its `key` names it in the template, and names its PDF file.

    Each of its `rows` is a band across the figure that leads to a client's view.
    """

    key: str
    title: str
    caption: str
    svg: bytes
    pdf: bytes
    rows: Sequence[LinkedRow] = ()


class _LegendItem(NamedTuple):
    """A legend item is a text, or a handle in some style, with its left edge and its line."""

    left: float
    line: int
    content: str | Style


@contextmanager
def report_style() -> Iterator[None]:
    """Apply the report's style. Figures must be drawn and rendered inside this block."""
    with rc_context(_STYLE), warnings.catch_warnings():
        # A name in a script that the font lacks shows as boxes; the tables still spell it.
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def variant_styles(variants: Sequence[Variant]) -> dict[Variant, Style]:
    """Give each variant a style: contenders solid and in colour, controls hollow and dashed."""
    contenders = zip(cycle(_COLOURS), cycle("osD^v"))
    controls = zip(cycle(_CONTROL_COLOURS), cycle("XsD^vPo"))
    styles: dict[Variant, Style] = {}
    for variant in variants:
        colour, marker = next(controls if variant.control else contenders)
        styles[variant] = {"color": colour, "marker": marker}
        if variant.control:
            styles[variant] |= {"markerfacecolor": "white", "linestyle": "--", "linewidth": 0.7}
    return styles


def panels(
    title: str,
    rows: int,
    columns: int,
    legend: Sequence[tuple[str, Style]],
    height: float,
    legend_table: Sequence[Sequence[str]] = (),
    left_margin: float | None = None,
    share_x: bool = False,
) -> tuple[Figure, list[list[Axes]]]:
    """Make a figure that has a title, a grid of empty panels, and a legend.

    The sizes are worked out here, because Matplotlib's automatic layout is far slower.

    Args:
        title: the text at the top, which is wrapped to fit.
        rows, columns: the shape of the grid.
        legend: the name and style of each entry.
        height: the height of one panel.
        legend_table: a row of headings and then a row for each entry, to print beside the legend.
        left_margin: room for names left of the first panel. The other panels are then taken to
            have at most short numbers on that side, and stand closer together.
        share_x: whether only the last row has room for ticks and a label under it.

    Returns:
        The figure, and its panels by row and column.
    """
    title_lines = _wrap(title, _WIDTH - 0.04)
    items = _lay_out_legend(legend, legend_table)
    top = _LINE_HEIGHT * len(title_lines) + 0.02
    bottom = _LINE_HEIGHT * (1.4 + max(item.line for item in items))
    row_gap = _ABOVE_PANEL if share_x else _ABOVE_PANEL + _BELOW_PANEL
    grid_height = _ABOVE_PANEL + rows * height + (rows - 1) * row_gap + _BELOW_PANEL
    total_height = top + grid_height + bottom
    if left_margin is None:
        left_margin, gap = _LEFT_MARGIN, _PANEL_GAP
    else:
        gap = _PANEL_GAP * 2 / 3
    width = (_WIDTH - left_margin - _RIGHT_MARGIN - (columns - 1) * gap) / columns

    figure = Figure(figsize=(_WIDTH, total_height))
    grid = figure.subplots(
        rows,
        columns,
        squeeze=False,
        sharex=share_x,
        gridspec_kw={
            "left": left_margin / _WIDTH,
            "right": 1 - _RIGHT_MARGIN / _WIDTH,
            "top": 1 - (top + _ABOVE_PANEL) / total_height,
            "bottom": (bottom + _BELOW_PANEL) / total_height,
            "wspace": gap / width,
            "hspace": row_gap / height,
        },
    )
    for axes in grid.flat:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    for line, text in enumerate(title_lines):
        figure.text(0.005, 1 - _LINE_HEIGHT * (line + 0.85) / total_height, text, color=MUTED)
    for item in items:
        _draw_legend_item(figure, item, (bottom - _LINE_HEIGHT * (item.line + 0.8)) / total_height)
    return figure, grid.tolist()


def render(figure: Figure, key: str, title: str, caption: str) -> Plot:
    """Render a figure as SVG for the page and as PDF for a paper, with no date in either."""
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Plot(key, title, caption, svg.getvalue(), pdf.getvalue())


def tick_whole_numbers(axes: Axes, most: int = 6) -> None:
    """Mark the horizontal axis at whole numbers only, as rounds and tasks are."""
    axes.xaxis.set_major_locator(MaxNLocator(most, integer=True, min_n_ticks=1))


def say_not_measured(axes: Axes) -> None:
    """Write across an empty panel why it is empty."""
    text = "not measured"
    axes.text(0.5, 0.5, text, ha="center", va="center", color=MUTED, transform=axes.transAxes)


def text_width(text: str) -> float:
    """Return the width of a text in inches, in the current font."""
    points, _, _ = text_to_path.get_text_width_height_descent(text, FontProperties(), False)
    return points / 72


def shorten_to_fit(name: str, room: float) -> str:
    """Keep as much of a name's end as fits, since names that share a start differ there."""
    name = printable(name)[-100:]
    while len(name) > 2 and text_width(name) > room:
        name = "…" + name[2:]
    return name


def _lay_out_legend(
    legend: Sequence[tuple[str, Style]], table: Sequence[Sequence[str]]
) -> list[_LegendItem]:
    """Place each handle and text of a legend, and of the table to its right if it has one.

    Entries follow one another like words. An entry has its lines to itself if it has a row of the
    table beside it, or if its name needs several.
    """
    items: list[_LegendItem] = []
    column_widths = [max(map(text_width, column)) + 0.06 for column in zip(*table, strict=True)]
    room = _WIDTH - 0.02 - sum(column_widths)

    def place_table_row(row: Sequence[str], line: int) -> None:
        for column, text in enumerate(row):
            right = room + sum(column_widths[: column + 1])
            items.append(_LegendItem(right - text_width(text), line, text))

    left, line = _LEGEND_INDENT, 0
    if table:
        place_table_row(table[0], line)
        line += 1
    for row, (name, style) in enumerate(legend, 1):
        name_lines = _wrap(name, room - _HANDLE_WIDTH - _LEGEND_INDENT)
        width = _HANDLE_WIDTH + max(map(text_width, name_lines))
        if left > _LEGEND_INDENT and left + width > room:
            left, line = _LEGEND_INDENT, line + 1
        items.append(_LegendItem(left, line, style))
        for offset, text in enumerate(name_lines):
            items.append(_LegendItem(left + _HANDLE_WIDTH, line + offset, text))
        left += width + 0.1
        if table:
            place_table_row(table[row], line)
        if table or len(name_lines) > 1:
            left, line = _LEGEND_INDENT, line + len(name_lines)
    return items


def _draw_legend_item(figure: Figure, item: _LegendItem, y: float) -> None:
    """Draw a text, or a short line with a marker in its middle, at `y` of the figure's height."""
    if isinstance(item.content, str):
        figure.text(item.left / _WIDTH, y, item.content, va="center")
    else:
        xs = [(item.left + step * (_HANDLE_WIDTH - 0.06) / 2) / _WIDTH for step in range(3)]
        figure.add_artist(Line2D(xs, [y] * 3, markevery=[1], **item.content))


def _wrap(text: str, room: float) -> list[str]:
    """Break text at spaces into lines that fit. A word that is too wide by itself is shortened."""
    lines: list[str] = []
    for word in printable(text).split():
        if lines and text_width(f"{lines[-1]} {word}") <= room:
            lines[-1] += f" {word}"
        else:
            lines.append(shorten_to_fit(word, room))
    return lines or [""]
