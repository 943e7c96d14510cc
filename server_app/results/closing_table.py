"""The tables that close a run, which `faircfl audit` prints too."""

from collections.abc import Iterator
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Table

from fairness import Audit
from fairness.bins import DETECTION_METRICS
from fairness.figures import BUILT_IN
from fairness.metrics import PERCENT, UNDEFINED
from fairness.scores import SCORES
from fairness.thresholds import THESIS_MIN_SIMILARITY
from fairness.wording import gap_detail, gap_headline, printable, unmeasured_sentences
from server_app.results.figures import Results

LAST_PERIODS = 36  # that are printed


def scorecard(results: Results) -> Iterator[RenderableType]:
    """For a console with markup off. Names are the user's text, and cannot move the cursor."""
    result = results.audit
    yield _overall(results)
    yield _by_task(result, results.mark)
    if len(results.periods):
        yield _by_period(results)
    lines = [
        "DAF (delta accuracy fairness) asks whether similar clients' accuracy changed alike, and "
        "DFF (delta forgetting fairness) whether they have forgotten alike. Each cell is the share "
        'of rounds that were fair. A count such as "6 of 9" is of informative rounds only, where '
        "results changed and differed between clients. A model that learns nothing also scores "
        "well, so read them with the average accuracy, the worst client and the longest wait.",
        *unmeasured_sentences(result),
        *([gap_headline(result.gap), gap_detail(result.gap, result.groups)] if result.gap else []),
        *(f"Warning: {warning}" for warning in results.warnings.values()),
    ]
    yield from map(printable, lines)


def _overall(results: Results) -> Table:
    table = Table(box=None, show_header=False, pad_edge=False, **_captioned(results.mark))
    table.add_column()
    table.add_column(justify="right")
    table.add_column()
    clients = results.audit.summary.client_accuracy
    remarks = {
        "average_accuracy": "AA: every task counts alike",
        "final_pooled_accuracy": "every test sample counts alike",
        "worst_client_accuracy": repr(min(clients, key=clients.__getitem__, default="")),
        **dict.fromkeys(("sensitivity", "precision"), f"for the label {results.positive!r}"),
    }
    for name, metric in results.metrics.items():
        value = results.figures[name]
        # Whether these apply depends on the data. A user's own metric is always shown.
        if value is not None or name not in (*BUILT_IN, *DETECTION_METRICS):
            number = metric.number(value).replace("−", "-")
            number = number.removesuffix(".0") if metric.unit == "rounds" else number
            table.add_row(printable(metric.heading), number, remarks.get(name, ""))
    return table


def _by_task(result: Audit, mark: str | None) -> Table:
    judged = [result]
    if result.thresholds.min_similarity != THESIS_MIN_SIMILARITY:
        judged.append(result.with_min_similarity(THESIS_MIN_SIMILARITY))
    columns = [(scores, score) for scores in judged for score in SCORES]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, **_captioned(mark))
    headings = ["Task", "Accuracy\n(TA, %)", "Worst\nclient", "Longest\nwait"]
    headings += [
        f"{s.upper()} (%)\nS>={scores.thresholds.min_similarity:g}" for scores, s in columns
    ]
    for heading in headings:
        table.add_column(heading, justify="right", overflow="fold")
    summary, waits = result.summary, result.history.groupby("task")["wait"].max()
    for task, accuracy in summary.temporal_accuracy.items():
        figures = map(PERCENT.number, (accuracy, summary.temporal_worst_client[task]))
        fair = (_fair(scores, score, task) for scores, score in columns)
        table.add_row(str(task), *figures, str(waits[task]), *fair)
    table.add_row("all", "", "", "", *(str(scores.informative(s)) for scores, s in columns))
    return table


def _by_period(results: Results) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, **_captioned(results.mark))
    for heading in ("Period", "Accuracy before\ntraining on it (%)", "At the\nend (%)"):
        table.add_column(heading, justify="right", overflow="fold")
    for period, *accuracies in (
        results.periods[["before", "at_end"]].tail(LAST_PERIODS).itertuples()
    ):
        table.add_row(printable(period), *map(PERCENT.number, accuracies))
    return table


def _fair(result: Audit, score: str, task: int) -> str:
    share = result.summary.temporal_fairness[score].get(task)
    if share is None:
        return UNDEFINED
    informative = result.informative(score, task)
    return f"{PERCENT.number(share)}\n{informative}" if informative.rounds else "not\nmeasured"


def _captioned(mark: str | None) -> dict[str, Any]:
    return {"caption": mark, "caption_justify": "left", "caption_style": "bold"}
