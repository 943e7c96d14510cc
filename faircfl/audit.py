"""`faircfl audit`: score an evaluation log from any framework."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from faircfl.threshold_flags import add_threshold_flags, threshold_changes
from fairness import Audit, LogError, Thresholds, audit, read_log
from fairness.thresholds import THESIS_MIN_SIMILARITY
from server_app.stored_run import StoredRun


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="a CSV log of up to 512 MiB, or a run folder"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument(
        "--report",
        action="store_true",
        help="also write report.html, into the run folder or a folder named after FILE",
    )
    parser.add_argument(
        "--encoding", metavar="NAME", help="the file's encoding if it is not Unicode, e.g. cp1252"
    )
    add_threshold_flags(parser)


def main(args: argparse.Namespace) -> int:
    """Print the scores, and write the report if asked."""
    changes: dict[str, Any] = threshold_changes(args)
    path: Path = args.file
    run = StoredRun.open(path) if path.is_dir() else None
    log = run.log() if run else read_log(path, args.encoding)
    if not (log["round"] > 0).any():
        raise LogError(f"{path} has no rows to score: none after round 0 with a total above 0")
    if run and not run.finished:
        print(
            f"Note: this run is not finished ({run.status.state}); scoring its first "
            f"{run.status.round} of {run.status.rounds} rounds.",
            file=sys.stderr,
        )
    result = audit(log, replace(run.thresholds if run else Thresholds(), **changes))
    if args.json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    else:
        _print_tables(result)
    if args.report:
        # Plotting libraries take longer to load than most audits take to run.
        from faircfl.report import write_log_report, write_report

        if run:
            page = write_report([path], result.thresholds)
        else:
            page = write_log_report(result, path.name, path.with_name(f"{path.stem}-report"))
        print(f"Report: {page}", file=sys.stderr)
    return 0


def _print_tables(result: Audit) -> None:
    # Client names are the user's text: never markup, and quoted so they cannot move the cursor.
    console = Console(markup=False, emoji=False, highlight=False)
    summary, limits = result.summary, result.thresholds
    worst = min(summary.client_accuracy, key=summary.client_accuracy.__getitem__)
    console.print(f"{len(result.clients):,} clients, {len(result.rounds):,} rounds\n")
    overall = Table.grid(padding=(0, 2))
    overall.add_row("Average accuracy", _figure(summary.average_accuracy))
    overall.add_row("Worst client", f"{_figure(summary.worst_client_accuracy)} ({worst!r})")
    overall.add_row("Spread (SD of clients)", _figure(summary.spread))
    overall.add_row("Backward transfer", _figure(summary.backward_transfer))
    overall.add_row("Longest wait (rounds)", str(summary.longest_wait))
    overall.add_row("Jain's index of picks", _figure(summary.jain_index))
    console.print(overall)
    console.print(_task_table(result))
    console.print(
        "DAF and DFF: the share of a task's rounds that were fair by change in accuracy and by "
        f"forgetting (pair threshold {limits.pair_threshold:g}, round threshold "
        f"{limits.round_threshold:g}, trend window {limits.trend_window}). A model that learns "
        "nothing also scores well, so read them with the accuracy."
    )
    for warning in result.warnings():
        console.print(f"Warning: {warning}")


def _task_table(result: Audit) -> Table:
    judged = [result]
    if result.thresholds.min_similarity != THESIS_MIN_SIMILARITY:
        judged.append(result.with_min_similarity(THESIS_MIN_SIMILARITY))
    worst = result.summary.temporal_worst_client
    waits = result.history.groupby("task")["wait"].max()
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Task", "Accuracy\n(TA)", "Worst\nclient", "Longest\nwait"):
        table.add_column(heading, justify="right")
    shares = []
    for scores in judged:
        for name, by_task in scores.summary.temporal_fairness.items():
            heading = f"{name.upper()}\nS>={scores.thresholds.min_similarity:g}"
            table.add_column(heading, justify="right")
            shares.append(by_task)
    for task, accuracy in result.summary.temporal_accuracy.items():
        cells = [str(task), _figure(accuracy), _figure(worst[task]), str(waits[task])]
        table.add_row(*cells, *(_figure(by_task.get(task)) for by_task in shares))
    return table


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
