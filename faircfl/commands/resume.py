"""`faircfl resume` goes on with a run or a sweep from where it stopped."""

import argparse
from pathlib import Path

from faircfl.commands.code_flag import add_code_flag
from faircfl.config.schema import OPERATIONAL_KEYS
from faircfl.sweeps.sweep import resume_sweep
from server_app.store.sweep_file import SWEEP_FILE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    keys = [key for key in OPERATIONAL_KEYS if key != "output"]
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run or a sweep")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help=f"new values for {', '.join(keys)} or data.path",
    )
    add_code_flag(parser)


def main(args: argparse.Namespace) -> int:
    if (args.folder / SWEEP_FILE).exists():
        return 1 if resume_sweep(args.folder, args.overrides, args.code).failures else 0
    from faircfl.running.runs import resume  # only here, since Flower takes seconds to load

    resume(args.folder, args.overrides, code=args.code)
    return 0
