"""`faircfl flower`: Flower's own programs, without telemetry, update checks or cloud probes."""

import argparse
import os

from faircfl.federation import quick_node
from faircfl.offline import flower_environment

PROGRAMS = ("flwr", "flower-superlink", "flower-supernode")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", choices=PROGRAMS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)


def main(args: argparse.Namespace) -> int:
    words = [args.program, *args.arguments]
    if args.program == "flower-supernode":
        words = quick_node.command(args.arguments)
    os.execvpe(words[0], words, flower_environment(args.program))
