"""`faircfl export` writes a finished run's model as ONNX, with a model card."""

import argparse
from pathlib import Path

from faircfl.commands.model_flags import add_model_flags
from fairness.wording import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_model_flags(parser)
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="the folder to write (default: RUN/export)"
    )


def main(args: argparse.Namespace) -> int:
    """Write the model, the description of its inputs, a script that runs it, and its card."""
    from faircfl.inference.export import CARD_FILE, export

    folder = export(
        args.run,
        args.output,
        client=args.client,
        shared=args.shared,
        state_dir=args.state_dir,
        code=args.code,
    )
    print(printable(f"Exported to {folder}. Start with its {CARD_FILE}."))
    return 0
