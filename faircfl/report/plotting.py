"""What all figures share: style, layout, legend, and rendering without any global state."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from faircfl.report.groups import Group

_STYLE: Any = {
    # Names are the user's text: a dollar sign must not start a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a919c",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 9.5,
    "grid.color": "#e8eaee",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.5,
    "lines.markersize": 5,
    "svg.hashsalt": "faircfl",
    "pdf.fonttype": 42,
}
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a")
_CONTROL_COLOURS = ("#222222", "#7a7f87", "#8c6d46")
_WIDTH, _LEFT, _RIGHT, _GAP = 11.0, 0.65, 0.15, 0.62
_ABOVE, _BELOW, _LEGEND_LINE = 0.32, 0.5, 0.18
_LEGEND_CHARACTERS = 76

Style = dict[str, Any]


@dataclass(frozen=True)
class Plot:
    """A rendered figure."""

    key: str
    title: str
    caption: str
    svg: bytes
    pdf: bytes


@contextmanager
def report_style() -> Iterator[None]:
    """Draw and render inside this block."""
    with rc_context(_STYLE), warnings.catch_warnings():
        # A name in a script that the font lacks shows as boxes; the tables still spell it.
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def group_styles(groups: Sequence[Group]) -> dict[Group, Style]:
    """Contenders are solid and in colour; controls are hollow, dashed and muted."""
    contenders = zip(cycle(_COLOURS), cycle("osD^v"))
    controls = zip(cycle(_CONTROL_COLOURS), cycle("XsD^vPo"))
    styles: dict[Group, Style] = {}
    for group in groups:
        colour, marker = next(controls if group.control else contenders)
        styles[group] = {"color": colour, "marker": marker}
        if group.control:
            styles[group] |= {"markerfacecolor": "white", "linestyle": "--", "linewidth": 1.0}
    return styles


def restyled(style: Style, **changes: Any) -> Style:
    """`style` with some properties replaced."""
    return style | changes


def panels(
    title: str,
    rows: int,
    columns: int,
    legend: Sequence[tuple[str, Style]],
    height: float = 2.3,
) -> tuple[Figure, list[list[Axes]]]:
    """A grid of panels over a legend. Sizes are worked out here: automatic layout is far slower."""
    labels = [textwrap.fill(printable(label), _LEGEND_CHARACTERS) for label, _ in legend]
    half = (len(labels) + 1) // 2
    lines = max(
        sum(text.count("\n") + 1 for text in part) for part in (labels[:half], labels[half:])
    )
    legend_height, title_height = _LEGEND_LINE * lines + 0.2, 0.3
    total = title_height + rows * (_ABOVE + height + _BELOW) + legend_height
    width = (_WIDTH - _LEFT - _RIGHT - (columns - 1) * _GAP) / columns
    figure = Figure(figsize=(_WIDTH, total))
    grid = figure.subplots(
        rows,
        columns,
        squeeze=False,
        gridspec_kw={
            "left": _LEFT / _WIDTH,
            "right": 1 - _RIGHT / _WIDTH,
            "top": 1 - (title_height + _ABOVE) / total,
            "bottom": (legend_height + _BELOW) / total,
            "wspace": _GAP / width,
            "hspace": (_ABOVE + _BELOW) / height,
        },
    )
    for axes in grid.flat:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    figure.text(_LEFT / _WIDTH, 1 - 0.22 / total, printable(title), color="#59616d")
    handles = [Line2D([], [], **style) for _, style in legend]
    figure.legend(handles, labels, loc="lower center", ncols=2, frameon=False, fontsize=8.5)
    return figure, grid.tolist()


def render(figure: Figure, key: str, title: str, caption: str) -> Plot:
    """The figure as SVG for the page and as PDF for a paper, with no date in either."""
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Plot(key, title, caption, svg.getvalue(), pdf.getvalue())


def printable(text: str) -> str:
    """`text` without the control characters that XML forbids."""
    return "".join(mark if mark.isprintable() else " " for mark in text)
