"""`faircfl audit` scores an evaluation log from any framework."""

import argparse
import json
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

from faircfl.commands.flags import (
    add_metric_flags,
    add_threshold_flags,
    chosen_metrics,
    threshold_changes,
)
from faircfl.core.errors import UserError
from fairness import Audit, LogError, Thresholds, audit, read_log
from server_app.results.closing_table import closing_tables
from server_app.results.run_results import Results, check_positive
from server_app.store.stored_run import LOG_FILE, STEERING_FILE, StoredRun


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
    add_metric_flags(parser)


def main(args: argparse.Namespace) -> int:
    """Print the scores, and write the report if asked."""
    changes: dict[str, Any] = threshold_changes(args)
    path: Path = args.file
    run = StoredRun.open(path) if path.is_dir() else None
    log = run.log() if run else read_log(path, args.encoding)
    if not (log["round"] > 0).any():
        raise LogError(f"{path} has no rows to score: none after round 0 with a total above 0")
    if run and not run.status.is_settled:
        print(
            f"Note: this run is not finished ({run.status.state}); scoring its first "
            f"{run.status.round} of {run.status.rounds} rounds.",
            file=sys.stderr,
        )
    thresholds = replace(run.thresholds if run else Thresholds(), **changes)
    metrics = chosen_metrics(args)
    results = _with_its_run(audit(log, thresholds, metrics), path, run, args.positive)
    check_positive(args.positive, [results])
    if args.json:
        print(json.dumps(_as_json(results), allow_nan=False))
    else:
        _print_tables(results)
    if args.report:
        # Plotting libraries take longer to load than most audits take to run.
        from faircfl.report import write_log_report, write_report

        if run:
            page = write_report([path], thresholds, metrics=metrics, positive=args.positive)
        else:
            folder = path.with_name(f"{path.stem}-report")
            page = write_log_report(results, path.name, folder)
        print(f"Report: {page}", file=sys.stderr)
    return 0


def _with_its_run(
    result: Audit, path: Path, run: StoredRun | None, positive: str | None
) -> Results:
    """Join an audit with what its run folder knows, if it has one.

    That is `run`, or else the folder in which the file lies, if the file is one of that run's
    two logs and has the size that the run committed.
    """
    if run:
        return Results(result.with_design(run.design), run, positive)
    with suppress(UserError):
        owner = StoredRun.open(path.parent)
        size = path.stat().st_size
        if path.name == LOG_FILE and size == owner.status.log_bytes:
            return Results(result.with_design(owner.design), owner, positive)
        if path.name == STEERING_FILE and size == owner.status.steering_bytes:
            return Results(result.with_design(owner.design), is_steering_log=True)
    return Results(result)


def _as_json(results: Results) -> dict[str, Any]:
    """Return the object that `--json` prints."""
    splits = ("steer_on", "evaluate_on")
    config = results.stored.config if results.stored else {}
    if results.is_steering_log:
        config = dict.fromkeys(splits, "validation")
    return {
        **results.audit.to_dict(),
        **results.figures,
        "positive": results.positive,
        **{key: config.get(key) for key in splits},
        "periods": results.periods.to_dict("index"),
        "warnings": list(results.warnings.values()),
    }


def _print_tables(results: Results) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    result = results.audit
    thresholds = result.thresholds
    console.print(
        f"{len(result.clients):,} clients, {len(result.rounds):,} rounds; pair threshold "
        f"{thresholds.pair_threshold:g}, round threshold {thresholds.round_threshold:g}, "
        f"trend window {thresholds.trend_window}, similarity by {thresholds.similarity}\n"
    )
    for part in closing_tables(results):
        console.print(part)
