"""This script runs Flower's SuperNode so that it answers messages sooner.

A SuperNode starts an executor, which starts a process for each message. Here the node waits less
between its looks for messages, and the executor forks each process from one that has done the slow
imports. Flower has no setting for either, so `time` and `subprocess` are replaced in two of its
modules. The script imports nothing of faircfl, because a message must run the bundle's code.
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
    "flwr.supernode.cli",
    "hydra",
    "joblib",
    "pandas",
    "PIL.Image",
    "safetensors.numpy",
    "scipy.linalg",
    "torch",
]
REPLY_WAIT = 0.05  # seconds between looks for the reply to a message that is being handled
SHORTEST_WAIT = 0.2  # seconds between looks for a new message, just after one
IDLE_SHARE = 0.1  # later, that wait is this share of the time since the last message
EXECUTOR_POLL = "0.2"  # seconds between the executor's looks for work


def command(arguments: Sequence[str], role: str = "node") -> list[str]:
    """Return the command that runs this script as a `node` or as its `executor`.

    It takes the same arguments as `flower-supernode` or `flower-superexec`.
    """
    return [sys.executable, "-P", __file__, role, *arguments]


class QuickTime:
    """This stands in for the module `time` in the node's loop, with a shorter `sleep`.

    The node looks for messages often just after one, and at Flower's own pace after half a minute.
    """

    def __init__(self) -> None:
        self._last_busy = time.monotonic()

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)

    def sleep(self, seconds: float) -> None:
        if seconds < 1:  # only the waits for a reply are so short, and those looks stay local
            self._last_busy = time.monotonic()
            seconds = REPLY_WAIT
        idle = time.monotonic() - self._last_busy
        time.sleep(min(seconds, max(SHORTEST_WAIT, IDLE_SHARE * idle)))


def run_node() -> None:
    """Run `flower-supernode` with shorter waits, and with our executor where Python can fork."""
    loop: Any = import_module("flwr.supernode.start_client_internal")
    loop.time = QuickTime()
    os.environ.setdefault("FLWR_SUPEREXEC_TASK_POLL_INTERVAL", EXECUTOR_POLL)
    if "forkserver" in multiprocessing.get_all_start_methods():
        loop.subprocess = SimpleNamespace(Popen=_start_executor)
    import_module("flwr.supernode.cli").flower_supernode()


def run_executor() -> None:
    """Run `flower-superexec` so that it forks each `ClientApp` from a warm process."""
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
    _, role, *arguments = sys.argv
    if role == "node":
        sys.argv = ["flower-supernode", *arguments]
        run_node()
    else:
        sys.argv = ["flower-superexec", *arguments]
        run_executor()
