"""The arguments that `faircfl predict`, `evaluate` and `export` share."""

import argparse
from pathlib import Path

from faircfl.config.overrides import as_names, as_text, parse
from faircfl.core.errors import UserError


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a run")
    whose = parser.add_mutually_exclusive_group()
    whose.add_argument("--client", metavar="NAME", help="use only this client's personal model")
    whose.add_argument("--shared", action="store_true", help="use only the shared model")
    parser.add_argument(
        "--state-dir", metavar="DIR", help="at a real site, its state folder, for --client"
    )


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", type=int, metavar="N", help="use this numbered model (default: the newest)"
    )
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="what training took: a table, text, a folder of images or an .npz file",
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="data.KEY=VALUE",
        help="how FILE is written: data.encoding, data.decimal, data.sheet, data.columns or "
        "data.label",
    )


def given_options(args: argparse.Namespace) -> dict[str, object]:
    given = {
        each.key_or_group: (as_names if each.key_or_group == "data.columns" else as_text)(each)
        for each in parse(args.overrides)
    }
    if others := [key for key in given if not key.startswith("data.")]:
        raise UserError(f"{others[0]} was settled by the run. Only data.KEY=VALUE can follow FILE")
    return {key.removeprefix("data."): value for key, value in given.items()}
