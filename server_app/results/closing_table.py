"""This module lays out the tables that close a run, which `faircfl audit` prints too."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich import box
from rich.console import RenderableType
from rich.table import Table

from fairness import Audit
from fairness.bins import DETECTION_METRICS
from fairness.doubts import Doubt
from fairness.every_client import BEHIND_COLUMNS, could_be_left_behind
from fairness.figures import BUILT_IN
from fairness.intervals import Interval
from fairness.metrics import PERCENT, UNDEFINED
from fairness.scores import SCORES
from fairness.thresholds import THESIS_MIN_SIMILARITY
from fairness.wording import (
    gap_detail,
    gap_headline,
    left_behind_sentences,
    printable,
    unmeasured_sentences,
)
from server_app.results.fair_rounds import fair_rounds
from server_app.results.held_out_figures import HELD_OUT_METRICS
from server_app.results.run_results import Results

MOST_PERIODS = 36  # only the latest are printed
_TASK_HEADINGS = (
    "Task",
    "Accuracy on\ntasks so\nfar (%)",
    "Worst\nclient\n(%)",
    "Longest\nwait\n(rounds)",
    "Fair\nrounds\nby DAF",
    "Fair\nrounds\nby DFF",
    "Clients\nleft\nbehind",
)
_HELD_OUT_HEADINGS = (
    "Rows",
    "Accuracy\n(%)",
    "Always the\ncommonest\nlabel (%)",
    "Balanced\naccuracy\n(%)",
    "AUROC",
)

_EXPLANATION = (
    "DAF (delta accuracy fairness) asks whether similar clients' accuracy changed alike, and "
    "DFF (delta forgetting fairness) whether they have forgotten alike. A round is fair if at "
    'least {share:g}% of the pairs of clients did. "6 of 9" counts only the rounds in which '
    "results changed and differed between clients. A client is left behind if it lost at least "
    "{points:g} points more than the median client, beyond chance. A model that learns nothing "
    "also has fair rounds, so read them with the accuracy, the worst client and the longest wait."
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
    if results.final.held_out:
        yield _held_out(results)
    limits = audit.thresholds
    lines = [
        *left_behind_sentences(audit.summary.left_behind),
        _EXPLANATION.format(share=100 * limits.round_threshold, points=100 * limits.pair_threshold),
        *_similar_pairs_only(audit),
        *unmeasured_sentences(audit.why_unmeasured),
    ]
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
        "worst_tenth_over_time": "the mean of each round's",
        "worst_client_accuracy": repr(min(clients, key=clients.__getitem__, default="")),
        **dict.fromkeys(("sensitivity", "precision"), f"for the label {results.positive!r}"),
    }
    if results.figures["clients_left_behind"]:
        remarks["clients_left_behind"] = "in any round: see below"
    if results.audit.gap and results.audit.gap.uncompared:
        remarks["equalised_odds_gap"] = "incomplete: see below"
    intervals = results.audit.intervals.figures if results.audit.intervals else {}
    for name, metric in results.metrics.items():
        if name in HELD_OUT_METRICS:  # they have a table of their own
            continue
        value = results.figures[name]
        # Whether these apply depends on the data. A user's own metric is always shown.
        if value is not None or name not in (*BUILT_IN, *DETECTION_METRICS):
            number = metric.number(value).replace("−", "-")
            if metric.unit in ("rounds", "clients"):
                number = number.removesuffix(".0")
            if name in intervals:
                number += f" ({_range(intervals[name])})"
            table.add_row(printable(metric.heading), number, remarks.get(name, ""))
    return table


def _by_task(audit: Audit, caveat: str | None) -> Table:
    """Return each task's figures. Its accuracy is TA, the mean over the tasks up to it."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, **_captioned(caveat))
    for heading in _TASK_HEADINGS:
        table.add_column(heading, justify="right", overflow="fold")
    summary, waits = audit.summary, audit.history.groupby("task")["wait"].max()
    left_behind = _left_behind_by_task(audit)
    for task, accuracy in summary.temporal_accuracy.items():
        accuracies = [*map(PERCENT.number, (accuracy, summary.temporal_worst_client[task]))]
        if audit.intervals:
            accuracies[0] += f" ({_range(audit.intervals.temporal_accuracy[task])})"
        counts = (_fair_count(audit, score, task) for score in SCORES)
        table.add_row(
            str(task), *accuracies, str(waits[task]), *counts, left_behind.get(task, UNDEFINED)
        )
    counts = (_fair_count(audit, score) for score in SCORES)
    ever = audit.figure("clients_left_behind")
    table.add_row("all", "", "", "", *counts, UNDEFINED if ever is None else f"{ever:,.0f}")
    return table


def _left_behind_by_task(audit: Audit) -> dict[int, str]:
    """Count the clients left behind in each task whose rounds could tell."""
    history = audit.history
    # Fair rounds are counted under the round's task, which need not be the client's own.
    tasks = history["round"].map(audit.rounds.set_index("round")["task"])
    cells = {}
    for task, rows in history.groupby(tasks):
        if could_be_left_behind(rows):
            is_behind = rows[list(BEHIND_COLUMNS.values())].any(axis="columns")
            cells[int(task)] = f"{rows['client'][is_behind].nunique():,}"
    return cells


def _similar_pairs_only(audit: Audit) -> Iterator[str]:
    """Yield the fair rounds among very similar pairs, for comparison with the thesis' tables."""
    least = audit.thresholds.min_similarity
    if least > 0:
        yield f"Only pairs with a similarity of {least:g} or more were judged."
    if least == THESIS_MIN_SIMILARITY:
        return
    gated = audit.with_min_similarity(THESIS_MIN_SIMILARITY)
    measured = [score for score in SCORES if gated.informative(score).rounds]
    if counts := [f"{fair_rounds(gated, score)} by {score.upper()}" for score in measured]:
        yield (
            f"The code of Noor (2024) judges only pairs with a similarity of "
            f"{THESIS_MIN_SIMILARITY:g} or more. Then the fair rounds are {' and '.join(counts)}."
        )


def _by_period(results: Results) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, **_captioned(results.caveat))
    for heading in ("Period", "Accuracy before\ntraining on it (%)", "At the\nend (%)"):
        table.add_column(heading, justify="right", overflow="fold")
    for period, row in results.periods.tail(MOST_PERIODS).iterrows():
        table.add_row(
            printable(str(period)), _period_cell(row, "before"), _period_cell(row, "at_end")
        )
    return table


def _held_out(results: Results) -> Table:
    """Return the figures of the clients that took no part, which count in no other table."""
    caption = "They took no part. The final shared model is scored on all their rows."
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, caption=caption, caption_justify="left")
    table.add_column("Held-out client", overflow="fold")
    for heading in _HELD_OUT_HEADINGS:
        table.add_column(heading, justify="right", overflow="fold")
    for client, scores in results.final.held_out.items():
        cells = (metric.number(scores.figures.get(n)) for n, metric in HELD_OUT_METRICS.items())
        table.add_row(printable(client), f"{scores.rows:,}", *cells)
    return table


def _period_cell(row: "pd.Series[float]", column: str) -> str:
    number = PERCENT.number(row[column])
    if f"{column}_low" not in row:
        return number
    return f"{number} ({_range((row[f'{column}_low'], row[f'{column}_high']))})"


def _range(interval: Interval) -> str:
    return "-".join(f"{100 * bound:.1f}" for bound in interval)


def _fair_count(audit: Audit, score: str, task: int | None = None) -> str:
    """Return the cell with the fair ones among a task's informative rounds, or the whole log's."""
    if audit.informative(score, task).rounds:
        return fair_rounds(audit, score, task).replace(" to ", "-")  # the columns are narrow
    shares = audit.summary.temporal_fairness[score]
    has_ratio = bool(shares) if task is None else task in shares
    return "not measured" if has_ratio else UNDEFINED


def _captioned(caveat: str | None) -> dict[str, Any]:
    return {"caption": caveat, "caption_justify": "left", "caption_style": "bold"}
