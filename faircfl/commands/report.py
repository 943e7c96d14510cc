"""`faircfl report` compares runs, and writes one page with the verdict."""

import argparse
from pathlib import Path

from faircfl.commands.flags import (
    add_metric_flags,
    add_threshold_flags,
    chosen_metrics,
    threshold_changes,
)
from fairness.wording import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "directories",
        type=Path,
        nargs="+",
        metavar="DIR",
        help="run folders or sweep folders; the report is written into the first",
    )
    parser.add_argument(
        "--baseline",
        metavar="NAME",
        help="the variant that all others are compared with, by its name in the tables "
        "(default: random, or the variant that differs least)",
    )
    parser.add_argument(
        "--primary",
        metavar="METRIC",
        help="the metric that the verdict rests on, such as worst_tenth_accuracy; choose it before "
        "you look at the results (default: the sweep's primary_metric)",
    )
    paper = parser.add_argument_group("for a paper")
    paper.add_argument(
        "--columns",
        type=lambda text: [name.strip() for name in text.split(",")],
        default=[],
        metavar="A,B",
        help="the metrics that the main tables and the figure trade-off show, in this order",
    )
    paper.add_argument(
        "--name",
        action="append",
        default=[],
        metavar="OLD=NEW",
        help="rename a variant, a setting or a metric; may be given several times",
    )
    add_threshold_flags(parser)
    add_metric_flags(parser)


def main(args: argparse.Namespace) -> int:
    """Write the report, and print its verdict and its path."""
    # These are slow to load, and `--help` does not need them.
    from faircfl.report.page import write_page
    from faircfl.report.study import load_study
    from faircfl.report.verdict import judge

    study = load_study(
        *args.directories,
        thresholds=threshold_changes(args),
        baseline=args.baseline,
        metrics=chosen_metrics(args),
        positive=args.positive,
        primary=args.primary,
        columns=args.columns,
        names=args.name,
    )
    page = write_page(study, args.directories[0])
    lines = []
    for setting in study.settings:
        verdict = judge(study, setting)
        lines.append(f"{setting}: {verdict.headline}")
        if verdict.secondary:
            lines.append(f"Secondary: {verdict.secondary}")
        if verdict.caveat:
            lines.append(verdict.caveat)
        lines.append(f"Under {verdict.subject}:")
        lines += [f"  {answer.topic}: {answer.lead}" for answer in verdict.answers]
    lines += [f"Warning: {note}" for note in study.notes]
    lines += [f"Left out: {name}: {reason}" for name, reason in study.left_out.items()]
    print(*map(printable, lines), sep="\n")
    print(f"Report: {page}")
    return 0
