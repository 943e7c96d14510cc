"""`faircfl export` writes a finished run's model as ONNX, with a model card."""

import argparse
from pathlib import Path

from faircfl.commands.model_flags import add_model_flags
from fairness.wording import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    whose = add_model_flags(parser)
    whose.add_argument(
        "--personal",
        action="store_true",
        help="add every client's personal model to the shared one",
    )
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="the folder to write (default: RUN/export)"
    )


def main(args: argparse.Namespace) -> int:
    """Write the model, the description of its inputs, a script that runs it, and its card."""
    from faircfl.inference.export import export
    from faircfl.inference.export_folder import CARD_FILE

    folder = export(
        args.run,
        args.output,
        client=args.client,
        shared=args.shared,
        personal=args.personal,
        number=args.model,
        state_dir=args.state_dir,
        code=args.code,
    )
    print(printable(f"Exported to {folder}. Start with its {CARD_FILE}."))
    return 0
