"""`faircfl resume`."""

import argparse
from pathlib import Path

from faircfl.config.schema import OPERATIONAL
from faircfl.sweeps.sweep import SWEEP_FILE, resume_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run or a sweep")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help=f"new values for {', '.join(OPERATIONAL[1:])} or data.path",
    )


def main(args: argparse.Namespace) -> int:
    if (args.folder / SWEEP_FILE).exists():
        return 1 if resume_sweep(args.folder, args.overrides).failures else 0
    from faircfl.running.runs import resume

    resume(args.folder, args.overrides)
    return 0
