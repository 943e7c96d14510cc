"""The `faircfl` command."""

import argparse
import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from faircfl.core.errors import LogError, UserError
from faircfl.core.output import escape_what_output_lacks
from faircfl.core.places import require_unshadowed

# name: (module with `add_arguments` and `main`, summary). Only the chosen one is imported.
COMMANDS = {
    "run": ("faircfl.commands.run", "train a federation, or a sweep of them"),
    "tune": ("faircfl.commands.tune", "choose options on validation data, then test the winners"),
    "resume": ("faircfl.commands.resume", "go on with a run or a sweep, or give a run new data"),
    "status": ("faircfl.commands.status", "say where a run stands, and whether it is well"),
    "withdraw": ("faircfl.commands.withdraw", "take one site's part out of a run's model"),
    "predict": ("faircfl.commands.predict", "label new data with a run's model"),
    "evaluate": ("faircfl.commands.evaluate", "score a run's model on labelled data"),
    "export": ("faircfl.commands.export", "write a run's model as ONNX, with a model card"),
    "report": ("faircfl.commands.report", "write the tables, tests and plots of runs"),
    "audit": ("faircfl.commands.audit", "score an evaluation log from any framework"),
    "federation": ("faircfl.commands.federation", "start a real federation on this machine"),
    "flower": ("faircfl.commands.flower", "start a Flower program that contacts no outside host"),
}
WITH_OVERRIDES = ("run", "tune", "federation", "predict", "evaluate", "withdraw")
BAD_INPUT, INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if not words or words[0] not in COMMANDS:
        parser = argparse.ArgumentParser(
            "faircfl", description="Fair continual federated learning."
        )
        commands = parser.add_subparsers(required=True, metavar="COMMAND")
        for name, (_, summary) in COMMANDS.items():
            commands.add_parser(name, help=summary)
        parser.parse_args(words)
    name, (module, summary) = words[0], COMMANDS[words[0]]
    escape_what_output_lacks()
    if arguments is None:  # the process is ours, and most of its objects are those of imports
        gc.set_threshold(50_000, 20, 100)
        atexit.register(gc.freeze)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        require_unshadowed()
        command = import_module(module)
        parser = argparse.ArgumentParser(f"faircfl {name}", description=summary)
        command.add_arguments(parser)
        parse = parser.parse_intermixed_args if name in WITH_OVERRIDES else parser.parse_args
        return int(command.main(parse(words[1:])))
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
        if arguments is None:
            sys.stdout.flush()
            os._exit(INTERRUPTED)  # Python would wait for the clients that are still training
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous)
