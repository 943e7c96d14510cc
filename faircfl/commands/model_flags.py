"""This module declares the arguments that `faircfl predict`, `evaluate` and `export` share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from faircfl.commands.code_flag import add_code_flag
from faircfl.config.overrides import as_names, as_text, parse
from faircfl.core.errors import UserError

if TYPE_CHECKING:
    from faircfl.inference.finished import FinishedRun
    from faircfl.inference.inputs import Inputs
    from faircfl.inference.predictions import Predictions


def add_model_flags(parser: argparse.ArgumentParser) -> "argparse._MutuallyExclusiveGroup":
    """Declare the run, and return the group of the flags that say whose model to use."""
    parser.add_argument(
        "run", type=Path, metavar="RUN", help="the folder of a run, or a real site's own"
    )
    parser.add_argument(
        "--model", type=int, metavar="N", help="use this numbered model (default: the newest)"
    )
    whose = parser.add_mutually_exclusive_group()
    whose.add_argument("--client", metavar="NAME", help="use only this client's personal model")
    whose.add_argument("--shared", action="store_true", help="use only the shared model")
    parser.add_argument(
        "--state-dir", metavar="DIR", help="beside a run's folder, a real site's, for --client"
    )
    add_code_flag(parser)
    return whose


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    """Declare the file to score, how it is written, and how it is scored."""
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="P",
        help="with two labels, give the positive one from this probability on (default: 0.5)",
    )
    parser.add_argument(
        "--positive",
        metavar="LABEL",
        help="which of two labels is the positive one (default: yes, true or 1, or else the rarer)",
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
        help="how FILE is written: data.encoding, data.decimal, data.dates, data.sheet, "
        "data.columns or data.label",
    )


def _given_options(args: argparse.Namespace) -> dict[str, object]:
    """Return the values of the `data.KEY=VALUE` arguments, by their KEY."""
    given: dict[str, object] = {}
    for override in parse(args.overrides):
        key = override.key_or_group
        given[key] = as_names(override) if key == "data.columns" else as_text(override)
    if others := [key for key in given if not key.startswith("data.")]:
        raise UserError(f"{others[0]} was settled by the run. Only data.KEY=VALUE can follow FILE")
    return {key.removeprefix("data."): value for key, value in given.items()}


def opened_run(args: argparse.Namespace) -> "FinishedRun":
    """Return the run that the arguments name, at the model that they name."""
    from faircfl.inference.finished import FinishedRun

    return FinishedRun(args.run, args.state_dir, number=args.model, code=args.code)


def scored_file(
    run: "FinishedRun", args: argparse.Namespace, labelled: bool
) -> tuple["Inputs", "Predictions"]:
    """Return the file's rows and their predictions, as the arguments ask for them."""
    from faircfl.inference.evaluation import positive_label
    from faircfl.inference.inputs import file_options
    from faircfl.inference.predictions import at_threshold, predict
    from faircfl.inference.reading import read_inputs

    options = file_options(_given_options(args))
    inputs = read_inputs(run, args.file, options, labelled)
    predictions = predict(run, inputs, args.client, args.shared)
    if args.threshold is not None:
        predictions = at_threshold(predictions, args.threshold, positive_label(run, args.positive))
    return inputs, predictions
