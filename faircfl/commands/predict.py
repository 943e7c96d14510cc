"""`faircfl predict` labels new data with a finished run's model."""

import argparse
import sys
from pathlib import Path

from faircfl.commands.model_flags import add_data_flags, add_model_flags, scored_file
from faircfl.core.errors import UserError
from fairness.wording import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_model_flags(parser)
    add_data_flags(parser)
    parser.add_argument(
        "--output", type=Path, metavar="OUT.csv", help="where to write (default: standard output)"
    )


def main(args: argparse.Namespace) -> int:
    """Write the input's rows, each with its prediction and probabilities."""
    from continual.runtime.storage import write_atomically
    from faircfl.inference.csv_output import prediction_csv

    if args.positive and args.threshold is None:
        raise UserError("--positive names the label that --threshold is for. Give that too")
    output = args.output.expanduser() if args.output else None
    if output:
        _check_output(output, args.file.expanduser())
    _, inputs, predictions = scored_file(args, labelled=False)
    text, notes = prediction_csv(inputs.rows, predictions)
    for note in (*predictions.notes, *notes):
        print(printable(str(note)), file=sys.stderr)
    if output:
        write_atomically(output, text.encode())
        print(printable(f"Wrote {len(inputs.rows):,} rows to {output}"), file=sys.stderr)
    elif sys.stdout.isatty():
        for line in text.removesuffix("\n").split("\n"):
            print(printable(line))
    else:
        sys.stdout.buffer.write(text.encode())
    return 0


def _check_output(output: Path, file: Path) -> None:
    """Refuse an output that would replace the input, or that is not named as a CSV file."""
    if output.exists() and file.exists() and output.samefile(file):
        raise UserError(f"--output would replace {file}, which is the input. Name another file")
    if output.suffix.lower() != ".csv":
        raise UserError(f"--output is written as CSV. Give a name that ends in .csv, not {output}")
