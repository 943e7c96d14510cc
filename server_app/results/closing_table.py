"""This module lays out the tables that close a run, which `faircfl audit` prints too."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import pandas as pd
from rich import box
from rich.console import RenderableType
from rich.table import Table

from fairness import Audit
from fairness.bins import DETECTION_METRICS
from fairness.doubts import Doubt
from fairness.figures import BUILT_IN
from fairness.intervals import Interval
from fairness.metrics import PERCENT, UNDEFINED
from fairness.scores import SCORES
from fairness.thresholds import THESIS_MIN_SIMILARITY
from fairness.wording import gap_detail, gap_headline, printable, unmeasured_sentences
from server_app.results.fair_rounds import fair_rounds
from server_app.results.run_results import Results

MOST_PERIODS = 36  # only the latest are printed


_EXPLANATION = (
    "DAF (delta accuracy fairness) asks whether similar clients' accuracy changed alike, and "
    "DFF (delta forgetting fairness) whether they have forgotten alike. Each cell is the share "
    'of rounds that were fair. A count such as "6 of 9" is of informative rounds only, where '
    "results changed and differed between clients. A model that learns nothing also scores "
    "well, so read them with the average accuracy, the worst client and the longest wait."
)
_NOISE_EXPLANATION = (
    "The counts hold privacy noise. Each range is a 95% interval for the figure without that "
    'noise. DAF and DFF judge only counts that are fresh in a round, and "2-6 of 9" gives '
    "the rounds that are surely fair and those that may be. Only the shared model is scored."
)


def closing_tables(results: Results) -> Iterator[RenderableType]:
    """Yield the tables and the lines below them, for a console that has markup off.

    Names are the user's text, so they are stripped of whatever could move the cursor.
    """
    audit = results.audit
    yield _overall(results)
    yield _by_task(audit, results.caveat)
    if len(results.periods):
        yield _by_period(results)
    lines = [_EXPLANATION, *unmeasured_sentences(audit.why_unmeasured)]
    if audit.intervals:
        lines.append(_NOISE_EXPLANATION)
    if audit.gap:
        lines += [gap_headline(audit.gap), gap_detail(audit.gap, audit.groups)]
    if results.privacy:
        lines.append(f"Privacy: {_spelt_out(results.privacy.headline)}")
    for kind, warning in results.warnings.items():
        if kind != Doubt.INCOMPLETE_GAP:  # the gap's headline has said it
            lines.append(f"Warning: {warning}")
    yield from map(printable, lines)


def _spelt_out(text: str) -> str:
    """Spell out the Greek letters, which not every terminal can print."""
    return text.replace("ε", "epsilon").replace("δ", "delta")


def _overall(results: Results) -> Table:
    """Return the table of the whole run's figures, each with a remark on what it is."""
    table = Table(box=None, show_header=False, pad_edge=False, **_captioned(results.caveat))
    table.add_column()
    table.add_column(justify="right")
    table.add_column()
    clients = results.audit.summary.client_accuracy
    remarks = {
        "average_accuracy": "AA: every task counts alike",
        "final_pooled_accuracy": "every test sample counts alike",
        "pooled_balanced_accuracy": "every label counts alike",
        "balanced_accuracy": "a client's classes count alike",
        "worst_client_accuracy": repr(min(clients, key=clients.__getitem__, default="")),
        **dict.fromkeys(("sensitivity", "precision"), f"for the label {results.positive!r}"),
    }
    if results.audit.gap and results.audit.gap.uncompared:
        remarks["equalised_odds_gap"] = "incomplete: see below"
    intervals = results.audit.intervals.figures if results.audit.intervals else {}
    for name, metric in results.metrics.items():
        value = results.figures[name]
        # Whether these apply depends on the data. A user's own metric is always shown.
        if value is not None or name not in (*BUILT_IN, *DETECTION_METRICS):
            number = metric.number(value).replace("−", "-")
            if metric.unit == "rounds":
                number = number.removesuffix(".0")
            if name in intervals:
                number += f" ({_range(intervals[name])})"
            table.add_row(printable(metric.heading), number, remarks.get(name, ""))
    return table


def _by_task(audit: Audit, caveat: str | None) -> Table:
    """Return each task's figures, with DAF and DFF at the run's and the thesis' similarity."""
    audits = [audit]
    if audit.thresholds.min_similarity != THESIS_MIN_SIMILARITY:
        audits.append(audit.with_min_similarity(THESIS_MIN_SIMILARITY))
    fairness_columns = list(product(audits, SCORES))
    headings = ["Task", "Accuracy\n(TA, %)", "Worst\nclient", "Longest\nwait"]
    for each, score in fairness_columns:
        headings.append(f"{score.upper()} (%)\nS>={each.thresholds.min_similarity:g}")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, **_captioned(caveat))
    for heading in headings:
        table.add_column(heading, justify="right", overflow="fold")
    summary, waits = audit.summary, audit.history.groupby("task")["wait"].max()
    for task, accuracy in summary.temporal_accuracy.items():
        accuracies = [*map(PERCENT.number, (accuracy, summary.temporal_worst_client[task]))]
        if audit.intervals:
            accuracies[0] += f"\n{_range(audit.intervals.temporal_accuracy[task])}"
        shares = (_fair_share(each, score, task) for each, score in fairness_columns)
        table.add_row(str(task), *accuracies, str(waits[task]), *shares)
    counts = (_fair_count(each, score) for each, score in fairness_columns)
    table.add_row("all", "", "", "", *counts)
    return table


def _by_period(results: Results) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, **_captioned(results.caveat))
    for heading in ("Period", "Accuracy before\ntraining on it (%)", "At the\nend (%)"):
        table.add_column(heading, justify="right", overflow="fold")
    for period, row in results.periods.tail(MOST_PERIODS).iterrows():
        table.add_row(
            printable(str(period)), _period_cell(row, "before"), _period_cell(row, "at_end")
        )
    return table


def _period_cell(row: "pd.Series[float]", column: str) -> str:
    number = PERCENT.number(row[column])
    if f"{column}_low" not in row:
        return number
    return f"{number} ({_range((row[f'{column}_low'], row[f'{column}_high']))})"


def _range(interval: Interval, decimals: int = 1) -> str:
    return "-".join(f"{100 * bound:.{decimals}f}" for bound in interval)


def _fair_share(audit: Audit, score: str, task: int) -> str:
    """Return the cell with a task's share of fair rounds, above its informative rounds."""
    share = audit.summary.temporal_fairness[score].get(task)
    if share is None:
        return UNDEFINED
    if not audit.informative(score, task).rounds:
        return "not\nmeasured"
    number = PERCENT.number(share)
    if audit.intervals:
        number += f"\n{_range(audit.intervals.temporal_fairness[score][task], 0)}"
    return f"{number}\n{_fair_count(audit, score, task)}"


def _fair_count(audit: Audit, score: str, task: int | None = None) -> str:
    return fair_rounds(audit, score, task).replace(" to ", "-")  # the columns are narrow


def _captioned(caveat: str | None) -> dict[str, Any]:
    return {"caption": caveat, "caption_justify": "left", "caption_style": "bold"}
