"""This module is the `faircfl` command. It runs a subcommand, and turns errors into messages."""

import argparse
import atexit
import gc
import os
import signal
import sys
import tomllib
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from faircfl.core.errors import LogError, UserError
from faircfl.core.output import escape_unencodable_output
from faircfl.core.places import ROOT, require_unshadowed

# Each has a module of its name in `faircfl.commands`, and only the chosen one is imported.
COMMANDS = {
    "run": "train a federation, or a sweep of them",
    "schema": "draft the statement of the labels and columns that a federation shares",
    "tune": "choose options on validation data, then test the winners",
    "resume": "go on with a run or a sweep, or give a run new data",
    "status": "say where a run stands, and whether it is well",
    "withdraw": "take one site's part out of a run's model",
    "predict": "label new data with a run's model",
    "evaluate": "score a run's model on labelled data",
    "export": "write a run's model as ONNX, with a model card",
    "report": "write the tables, tests and plots of runs",
    "audit": "score an evaluation log from any framework",
    "federation": "start a real federation on this machine",
    "site": "at a real site: check its data, read its log, report on it, or leave",
    "flower": "start a Flower program that contacts no outside host",
}
# These take KEY=VALUE words, which may stand before, between and after their flags.
WITH_OVERRIDES = (
    "run",
    "schema",
    "tune",
    "resume",
    "federation",
    "predict",
    "evaluate",
    "withdraw",
)
# Exit statuses.
BAD_INPUT = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status.

    Args:
        arguments: the words after `faircfl`. None takes those of this process, which is then ours
            to tune and to end.
    """
    owns_process = arguments is None
    words = list(sys.argv[1:] if arguments is None else arguments)
    if not words or words[0] not in COMMANDS:
        _exit_without_command(words)
    escape_unencodable_output()
    if owns_process:  # most objects come from imports, and collecting among them only costs time
        gc.set_threshold(50_000, 20, 100)
        atexit.register(gc.freeze)
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C
    try:
        return _run_command(words[0], words[1:])
    except BrokenPipeError:  # the reader has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (UserError, LogError, OSError) as error:
        print(f"faircfl: {error}", file=sys.stderr)
        return BAD_INPUT
    except MemoryError as error:
        print(f"faircfl: out of memory. Use less data, or fewer workers. {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt as interruption:
        print(f"faircfl: interrupted. {interruption}".strip(), file=sys.stderr, flush=True)
        if owns_process:
            sys.stdout.flush()
            os._exit(INTERRUPTED)  # Python would wait for the clients that are still training
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _run_command(name: str, words: Sequence[str]) -> int:
    require_unshadowed()
    command = import_module(f"faircfl.commands.{name}")
    parser = argparse.ArgumentParser(f"faircfl {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    parse = parser.parse_intermixed_args if name in WITH_OVERRIDES else parser.parse_args
    return int(command.main(parse(words)))


def _exit_without_command(words: Sequence[str]) -> NoReturn:
    """Print the help, the version or what is wrong with these words, and exit."""
    parser = argparse.ArgumentParser("faircfl", description="Fair continual federated learning.")
    parser.add_argument("--version", action="version", version=f"faircfl {_version()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(words)
    parser.error("the command must come first")


def _version() -> str:
    """Return the installed version, or else that of the checkout or Flower bundle that runs."""
    from importlib import metadata  # slow to import

    try:
        return metadata.version("faircfl")
    except metadata.PackageNotFoundError:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
        return project["project"]["version"]
