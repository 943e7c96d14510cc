"""What all figures share: style, layout, legend, and rendering without any global state.

A figure is as wide as a narrow column of a paper, with no text under 8 pt.
"""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from faircfl.report.groups import Group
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
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a")
_CONTROL_COLOURS = ("#222222", "#7a7f87", "#8c6d46")
MUTED = "#59616d"
# In inches.
_WIDTH, _LEFT, _RIGHT, _GAP = 3.0, 0.38, 0.08, 0.36
_ABOVE, _BELOW, _LINE, _HANDLE, _INDENT = 0.2, 0.31, 0.125, 0.24, 0.04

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
            styles[group] |= {"markerfacecolor": "white", "linestyle": "--", "linewidth": 0.7}
    return styles


def restyled(style: Style, **changes: Any) -> Style:
    """`style` with some properties replaced."""
    return style | changes


def panels(
    title: str,
    rows: int,
    columns: int,
    legend: Sequence[tuple[str, Style]],
    height: float = 1.0,
    figures: Sequence[Sequence[str]] = (),
    left: float = _LEFT,
) -> tuple[Figure, list[list[Axes]]]:
    """A grid of panels over a legend. Sizes are worked out here: automatic layout is far slower.

    `figures` is a row of headings and a row for each entry of the legend, to print beside it.
    """
    heading = _wrapped(title, _WIDTH - 0.04)
    cells = _legend_cells(legend, figures)
    top = _LINE * len(heading) + 0.02
    bottom = _LINE * (1.4 + max(line for _, line, _ in cells))
    total = top + rows * (_ABOVE + height + _BELOW) + bottom
    gap = _GAP if left == _LEFT else _GAP / 2
    width = (_WIDTH - left - _RIGHT - (columns - 1) * gap) / columns
    figure = Figure(figsize=(_WIDTH, total))
    grid = figure.subplots(
        rows,
        columns,
        squeeze=False,
        gridspec_kw={
            "left": left / _WIDTH,
            "right": 1 - _RIGHT / _WIDTH,
            "top": 1 - (top + _ABOVE) / total,
            "bottom": (bottom + _BELOW) / total,
            "wspace": gap / width,
            "hspace": (_ABOVE + _BELOW) / height,
        },
    )
    for axes in grid.flat:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    figure.text(0.005, 1 - 0.02 / total, "\n".join(heading), color=MUTED, va="top")
    for x, line, content in cells:
        y = (bottom - _LINE * (line + 0.8)) / total
        if isinstance(content, str):
            figure.text(x / _WIDTH, y, content, va="center")
        else:
            ends = [(x + step * (_HANDLE - 0.06) / 2) / _WIDTH for step in range(3)]
            figure.add_artist(Line2D(ends, [y] * 3, markevery=[1], **content))
    return figure, grid.tolist()


def text_width(text: str) -> float:
    """In inches, at the style's size."""
    return text_to_path.get_text_width_height_descent(text, FontProperties(), False)[0] / 72


def fitted(name: str, room: float) -> str:
    """As much of a name's end as fits: names that share a start differ there."""
    name = printable(name)[-100:]
    while text_width(name) > room:
        name = "…" + name[2:]
    return name


def _legend_cells(
    legend: Sequence[tuple[str, Style]], figures: Sequence[Sequence[str]]
) -> list[tuple[float, int, str | Style]]:
    """Each handle and text of a legend, with its left edge and its line."""
    cells: list[tuple[float, int, str | Style]] = []
    widths = [max(map(text_width, column)) + 0.06 for column in zip(*figures, strict=True)]
    room = _WIDTH - 0.02 - sum(widths)

    def beside(row: Sequence[str], line: int) -> None:
        for at, text in enumerate(row):
            cells.append((room + sum(widths[: at + 1]) - text_width(text), line, text))

    x, line = _INDENT, 0
    if figures:
        beside(figures[0], 0)
        line = 1
    for at, (name, style) in enumerate(legend, 1):
        lines = _wrapped(name, room - _HANDLE - _INDENT)
        width = _HANDLE + max(map(text_width, lines))
        if x > _INDENT and x + width > room:
            x, line = _INDENT, line + 1
        cells.append((x, line, style))
        cells += [(x + _HANDLE, line + step, text) for step, text in enumerate(lines)]
        x += width + 0.1
        if figures:
            beside(figures[at], line)
        if figures or len(lines) > 1:
            x, line = _INDENT, line + len(lines)
    return cells


def _wrapped(text: str, room: float) -> list[str]:
    lines: list[str] = []
    for word in printable(text).split():
        if lines and text_width(f"{lines[-1]} {word}") <= room:
            lines[-1] += f" {word}"
        else:
            lines.append(fitted(word, room))
    return lines or [""]


def render(figure: Figure, key: str, title: str, caption: str) -> Plot:
    """The figure as SVG for the page and as PDF for a paper, with no date in either."""
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Plot(key, title, caption, svg.getvalue(), pdf.getvalue())
