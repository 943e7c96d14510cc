"""`faircfl report`: compare runs and write one page with the verdict."""

import argparse
from pathlib import Path

from faircfl.threshold_flags import add_threshold_flags, threshold_changes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "directories",
        type=Path,
        nargs="+",
        metavar="DIR",
        help="run folders or sweep folders; the report is written into the first",
    )
    add_threshold_flags(parser)


def main(args: argparse.Namespace) -> int:
    """Write the report, and print its verdict and its path."""
    from faircfl.report.page import write_page
    from faircfl.report.study import load_study
    from faircfl.report.verdict import judge

    study = load_study(*args.directories, thresholds=threshold_changes(args))
    page = write_page(study, args.directories[0])
    lines = [f"{setting}: {judge(study, setting).headline}" for setting in study.settings]
    lines += [f"Left out: {name}: {reason}" for name, reason in study.left_out.items()]
    for line in lines:
        # Names come from files, and must not be able to drive the terminal.
        print("".join(mark if mark.isprintable() else " " for mark in line))
    print(f"Report: {page}")
    return 0
