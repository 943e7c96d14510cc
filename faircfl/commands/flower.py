"""`faircfl flower`: Flower's own programs, without telemetry, update checks or cloud probes."""

import argparse
import os

from faircfl.offline import flower_environment

PROGRAMS = ("flwr", "flower-superlink", "flower-supernode")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", choices=PROGRAMS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)


def main(args: argparse.Namespace) -> int:
    os.execvpe(args.program, [args.program, *args.arguments], flower_environment(args.program))
