"""`faircfl flower`: Flower's own programs, without telemetry, update checks or cloud probes."""

import argparse
import os
import sys
from pathlib import Path

from faircfl.offline import private_home

PROGRAMS = ("flwr", "flower-superlink", "flower-supernode")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", choices=PROGRAMS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)


def flower_environment() -> dict[str, str]:
    # Not temporary: the SuperLink that `flwr run` starts outlives it.
    flower_home = Path(os.environ.get("FLWR_HOME", Path.home() / ".flwr"))
    # Flower starts its helpers by name, and they must be those of this installation.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return os.environ | private_home(flower_home / "faircfl-home") | {"PATH": path}


def main(args: argparse.Namespace) -> int:
    os.execvpe(args.program, [args.program, *args.arguments], flower_environment())
