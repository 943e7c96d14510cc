"""`faircfl flower` starts one of Flower's programs, without telemetry, update checks or probes."""

import argparse
import os
import platform
import shutil
import subprocess
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress

from client_app.ray_home import flower_home
from faircfl.core.needs_ray import has_ray, require_ray
from faircfl.core.private import OTHER_ACCOUNTS
from faircfl.federation import quick_node, streamed_run, superlink
from faircfl.federation.privacy import make_flower_state_private
from faircfl.offline import flower_environment

PROGRAMS = ("flwr", "flower-superlink", "flower-supernode")
# For a connection with one of these addresses, `flwr` starts a simulating SuperLink itself.
LOCAL_ADDRESSES = (":local:", ":local-in-memory:", None)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", choices=PROGRAMS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)


def main(args: argparse.Namespace) -> int:
    if not has_ray() and _starts_simulation(args.program, args.arguments):
        require_ray("Flower's simulation", advice="Use `faircfl run`")
    if args.program == "flower-supernode":
        command = quick_node.command(args.arguments)
    elif args.program == "flower-superlink":
        command = superlink.command(args.arguments)
    elif args.program == "flwr" and args.arguments[:1] == ["run"] and "--stream" in args.arguments:
        command = streamed_run.command(args.arguments)
    else:
        command = [args.program, *args.arguments]
    environment = flower_environment(args.program)
    make_flower_state_private(flower_home(), args.arguments)
    if platform.system() != "Windows":
        os.umask(OTHER_ACCOUNTS)  # for the program's database, logs and all else that it writes
        # This never returns. The program takes our place, so a service manager's signals reach it.
        os.execvpe(command[0], command, environment)
    return _run_as_child(command, environment)


def _run_as_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run a command to its end, and return its exit status.

    Windows has no real `exec`: it would return at once, and split arguments at their spaces.
    """
    # Windows would search this process's PATH, and not that of `environment`.
    program = shutil.which(command[0], path=environment["PATH"]) or command[0]
    child = subprocess.Popen([program, *command[1:]], env=environment)
    while True:
        with suppress(KeyboardInterrupt):  # Ctrl-C reaches the child too, which decides when to end
            return child.wait()


def _starts_simulation(program: str, arguments: Sequence[str]) -> bool:
    """Return whether a command would run Flower's simulation on this machine."""
    if "--help" in arguments or "-h" in arguments:
        return False
    if program == "flower-superlink":
        return "--simulation" in arguments
    is_flwr_run = program == "flwr" and list(arguments[:1]) == ["run"]
    return is_flwr_run and _uses_local_superlink(arguments[1:])


def _uses_local_superlink(arguments: Sequence[str]) -> bool:
    """Return whether the connection that `flwr run`'s arguments name, or the default, is local."""
    try:
        text = (flower_home() / "config.toml").read_text(encoding="utf-8")
        connections = tomllib.loads(text)["superlink"]
    except FileNotFoundError:  # `flwr` will write one with `local`, the default, and `supergrid`
        return "supergrid" not in arguments
    except (ValueError, KeyError):
        return False  # `flwr` says what is wrong with the file
    named = [word for word in arguments if isinstance(connections.get(word), dict)]
    connection = connections.get(named[-1] if named else connections.get("default"))
    return isinstance(connection, dict) and connection.get("address") in LOCAL_ADDRESSES
