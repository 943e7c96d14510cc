"""`faircfl predict` labels new data with a finished run's model."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from faircfl.commands.model_flags import add_data_flags, add_model_flags, opened_run, scored_file
from faircfl.core.errors import UserError
from fairness.wording import printable

if TYPE_CHECKING:
    from faircfl.inference.finished import FinishedRun


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_model_flags(parser)
    add_data_flags(parser)
    parser.add_argument(
        "--output", type=Path, metavar="OUT.csv", help="where to write (default: standard output)"
    )


def main(args: argparse.Namespace) -> int:
    """Write the input's rows, each with its prediction and probabilities."""
    from faircfl.inference.csv_output import prediction_csv
    from faircfl.outputs.replacing import write_file

    if args.positive and args.threshold is None:
        raise UserError("--positive names the label that --threshold is for. Give that too")
    run = opened_run(args)
    output = _checked_output(run, args) if args.output else None
    inputs, predictions = scored_file(run, args, labelled=False)
    text, notes = prediction_csv(inputs.rows, predictions)
    for note in (*predictions.notes, *notes):
        print(printable(str(note)), file=sys.stderr)
    if output:
        write_file(output, text.encode())
        print(printable(f"Wrote {len(inputs.rows):,} rows to {output}"), file=sys.stderr)
    elif sys.stdout.isatty():
        for line in text.removesuffix("\n").split("\n"):
            print(printable(line))
    else:
        sys.stdout.buffer.write(text.encode())
    return 0


def _checked_output(run: "FinishedRun", args: argparse.Namespace) -> Path:
    """Return where `--output` leads, unless anything but earlier predictions would be lost."""
    from faircfl.inference.csv_output import is_prediction_csv
    from faircfl.outputs.earlier import require_replaceable
    from faircfl.outputs.places import is_same_file, output_path, require_outside_data

    output = output_path(args.output)
    if is_same_file(output, args.file.expanduser()):
        raise UserError(f"--output would replace {args.file}, which is the input. Name another")
    if args.output.suffix.lower() != ".csv":
        raise UserError(
            f"--output is written as CSV. Give a name that ends in .csv, not {args.output}"
        )
    require_outside_data(output, run.config)
    is_earlier = partial(is_prediction_csv, needs_probabilities=run.origin.is_calibrated)
    require_replaceable(output, "file of predictions", is_earlier)
    return output
