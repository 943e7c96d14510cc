"""Flower's SuperNode, with shorter waits, and with each message's process forked from a warm one.

Flower has no setting for either, so this replaces two of its modules' `time` and `subprocess`.
It runs as a script and imports nothing of faircfl: a message must run the bundle's code.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from types import SimpleNamespace
from typing import Any

# Importing these is most of a small message's work. None starts a thread or touches a GPU.
PRELOADED = [
    *("flwr.supernode.cli", "hydra", "joblib", "pandas", "PIL.Image", "safetensors.numpy"),
    *("scipy.linalg", "torch"),
]
REPLY_WAIT, SHORTEST_WAIT, IDLE_SHARE = 0.05, 0.2, 0.1
EXECUTOR_POLL = "0.2"


def command(arguments: Sequence[str], role: str = "node") -> list[str]:
    """What to run in place of `flower-supernode`."""
    return [sys.executable, "-P", __file__, role, *arguments]


class Waits:
    """A node looks often just after a message, and as seldom as Flower's after half a minute."""

    def __init__(self) -> None:
        self._busy = time.monotonic()

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)

    def sleep(self, seconds: float) -> None:
        if seconds < 1:  # only the waits for a reply are so short, and they call nobody
            self._busy, seconds = time.monotonic(), REPLY_WAIT
        idle = time.monotonic() - self._busy
        time.sleep(min(seconds, max(SHORTEST_WAIT, IDLE_SHARE * idle)))


def run_node() -> None:
    loop: Any = import_module("flwr.supernode.start_client_internal")
    loop.time = Waits()
    os.environ.setdefault("FLWR_SUPEREXEC_TASK_POLL_INTERVAL", EXECUTOR_POLL)
    if "forkserver" in multiprocessing.get_all_start_methods():
        loop.subprocess = SimpleNamespace(Popen=_start_executor)
    import_module("flwr.supernode.cli").flower_supernode()


def run_executor() -> None:
    forking = multiprocessing.get_context("forkserver")
    forking.set_forkserver_preload(PRELOADED)
    forking.Process().start()  # so that the first message does not wait for the imports

    def start(words: list[str], **options: Any) -> None:
        # An app with packages of its own needs an interpreter that has loaded none of ours.
        if words[0] != "flwr-clientapp" or "--allow-runtime-dependency-installation" in words:
            subprocess.Popen(words, **options)
        else:
            forking.Process(target=_run_client_app, args=(words,)).start()

    executor: Any = import_module("flwr.supercore.superexec.executor.subprocess_executor")
    executor.subprocess = SimpleNamespace(Popen=start, DEVNULL=subprocess.DEVNULL)
    import_module("flwr.supercore.cli").flower_superexec()


def _start_executor(words: list[str]) -> None:
    subprocess.Popen(command(words[1:], role="executor"))


def _run_client_app(words: list[str]) -> None:
    sys.argv = words
    import_module("flwr.supernode.cli").flwr_clientapp()


if __name__ == "__main__":
    program, run = {
        "node": ("flower-supernode", run_node),
        "executor": ("flower-superexec", run_executor),
    }[sys.argv[1]]
    sys.argv[:2] = [program]
    run()
