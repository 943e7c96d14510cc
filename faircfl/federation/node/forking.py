"""This script does the slow imports once, and then forks a process for each message.

Its arguments are the folder of the code to run, the `ClientApp` as MODULE:NAME, and the modules to
import beforehand. Each line of its input is a JSON list of arguments for `flwr-clientapp`. It
prints a line when it is ready, and then each process's exit status. It imports nothing of faircfl
itself, since the code to run may be an approved bundle's.
"""

import gc
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any


def serve(folder: str, client_app: str, preloaded: Sequence[str]) -> None:
    """Handle messages until the node closes this process's input."""
    requests, answers = os.fdopen(os.dup(0)), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what an app prints goes to the node's output
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # at Ctrl-C, the node ends this process
    if folder not in sys.path:
        sys.path.insert(0, folder)
    for module in preloaded:
        with suppress(Exception):  # a message that needs it meets the error again, and reports it
            import_module(module)
    _use_only(client_app)
    gc.freeze()  # or each fork's collections would copy all these pages

    os.write(answers, b"ready\n")
    for line in requests:
        if not hasattr(os, "fork"):  # so the node starts this script again for each message
            os._exit(_handle(json.loads(line)))
        child = os.fork()
        if not child:
            os.close(answers)
            os._exit(_handle(json.loads(line)))
        os.write(answers, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _use_only(client_app: str) -> None:
    """Have Flower run this app, and neither unpack nor load what the run names."""
    runtime: Any = import_module("flwr.supernode.runtime.run_clientapp")
    runtime.install_from_fab = lambda *_, **__: None
    runtime.get_project_dir = lambda *_: None
    runtime.get_load_client_app_fn = lambda **_: lambda *_: partial(_call, client_app)


def _call(client_app: str, **arguments: Any) -> Any:
    module, _, name = client_app.partition(":")
    try:
        app: Callable[..., Any] = attrgetter(name)(import_module(module))
        return app(**arguments)
    except SystemExit as ending:
        if isinstance(ending.code, int):  # Flower itself ends so at a signal
            raise
        raise RuntimeError(f"the app exited: {ending.code}") from ending


def _handle(arguments: Sequence[str]) -> int:
    """Run `flwr-clientapp` for one message, and return its exit status."""
    sys.argv = ["flwr-clientapp", *arguments]
    status = 1
    try:
        import_module("flwr.supernode.cli").flwr_clientapp()
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else 1
    except BaseException:
        traceback.print_exc()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    return status


if __name__ == "__main__":
    with suppress(BrokenPipeError):  # the node has ended
        serve(sys.argv[1], sys.argv[2], sys.argv[3:])
