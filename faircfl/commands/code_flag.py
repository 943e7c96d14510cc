"""This module declares `--code`, which every command has that may need a stored run's plug-ins."""

import argparse


def add_code_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--code",
        action="append",
        default=[],
        metavar="PATH",
        help="let a run that was made elsewhere import its plug-ins from this file, folder or "
        "installed module; may be given several times",
    )
