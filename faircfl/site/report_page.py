"""This module makes the HTML of a site's report. It has no script, and fetches nothing."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
from jinja2 import Environment, StrictUndefined

from client_app.site.periods import Periods
from continual.data.names import natural_key, printable
from faircfl.core.wording import counted
from faircfl.inference.evaluation import Z_95
from faircfl.inference.finished import FinishedRun
from faircfl.report.template_files import read_template
from faircfl.report.wording import interval
from faircfl.site.comparison import ALONE, COMMONEST, PERSONAL, SHARED, Comparison, Gain
from faircfl.site.verdict import verdict
from fairness.groups import wilson_interval
from fairness.metrics import PERCENT

MARK = b'<meta name="generator" content="faircfl site report">'  # by which an earlier page is known

_HEADINGS = {
    PERSONAL: "Personal model",
    SHARED: "Shared model",
    ALONE: "Training alone",
    COMMONEST: "Commonest label",
}


class _Accuracy(NamedTuple):
    """An accuracy is one model's on some rows, with Wilson's 95% interval."""

    right: int
    value: float
    low: float
    high: float


class _Line(NamedTuple):
    """A line of a table has each model's accuracy on some rows, and what joining gains there."""

    name: str
    rows: int
    accuracies: list[_Accuracy]
    gain: Gain | None


def site_page(run: FinishedRun, periods: Periods, comparison: Comparison) -> str:
    """Return the page of a site's comparison."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"percent": PERCENT.number, "counted": counted, "printable": printable}
    tables = {"Period": list(_lines(comparison, "period"))}
    if run.setup.grouped:
        tables["Group"] = sorted(_lines(comparison, "group"), key=lambda row: natural_key(row.name))
    return environment.from_string(read_template("report.site.html")).render(
        run=run,
        comparison=comparison,
        verdict=verdict(comparison),
        headings=[_HEADINGS[model] for model in comparison.models],
        overall=_line(comparison, "All", comparison.rows),
        tables=tables,
        training_rows=periods.training_rows.total(),
        interval=interval,
        style=read_template("report.css"),
    )


def _lines(comparison: Comparison, column: str) -> Iterator[_Line]:
    for name, rows in comparison.rows.groupby(column, sort=False):
        yield _line(comparison, str(name) or "(unknown)", rows)


def _line(comparison: Comparison, name: str, rows: pd.DataFrame) -> _Line:
    accuracies = []
    for model in comparison.models:
        right, share = int(rows[model].sum()), float(rows[model].mean())
        accuracies.append(_Accuracy(right, share, *wilson_interval(share, len(rows), Z_95)))
    gain = None
    if comparison.joined and ALONE in comparison.models:
        gain = Gain.of(rows, comparison.joined, ALONE)
    return _Line(name, len(rows), accuracies, gain)
