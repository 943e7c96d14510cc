"""A worker is a warm process that runs the code which the gate has admitted, and no other.

The node reaches it through pipes, so it depends on no file that could be cleaned away.
"""

import json
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

import psutil

from faircfl.core.places import ROOT
from faircfl.federation.node import forking
from faircfl.federation.node.bundle import Bundle
from faircfl.federation.node.gate import Installed
from faircfl.federation.node.installed import CLIENT_APP
from faircfl.federation.processes import stop_processes

# Importing these is most of a small message's work. None starts a thread or touches a GPU.
LIBRARIES = [
    "flwr.supernode.cli",
    "hydra",
    "joblib",
    "opendp.prelude",
    "pandas",
    "PIL.Image",
    "safetensors.numpy",
    "scipy.linalg",
    "torch",
]
# A bundle's modules of these names might do either, so only the installed ones are preloaded.
OWN_MODULES = [
    "client_app.app",
    "client_app.learner",
    "continual.data.sites.source",
    "continual.methods.fedavg",
    "continual.methods.fedcil",
    "continual.methods.ridge",
    "continual.models.auto",
]
LOOK_SECONDS = 1.0
STOP_SECONDS = 2.0  # Flower gives a stopping node only five


class Worker:
    """A worker starts when this object is made.

    Args:
        code: what it runs.
        unpacked: the folder into which a bundle is unpacked afresh.
    """

    def __init__(self, code: Installed | Bundle, unpacked: Path) -> None:
        self._code, self._is_ready = code, False
        if isinstance(code, Bundle):
            code.unpack(unpacked)
            arguments = [str(unpacked), code.client_app, *LIBRARIES]
        else:
            arguments = [str(ROOT), CLIENT_APP, *LIBRARIES, *OWN_MODULES]
        command = [sys.executable, "-P", forking.__file__, *arguments]
        self._process = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._lines: SimpleQueue[bytes | None] = SimpleQueue()
        threading.Thread(target=self._read_lines, daemon=True).start()

    def can_run(self, code: Installed | Bundle) -> bool:
        """Return whether it lives and has loaded this code, and not an earlier version of it."""
        return self._process.poll() is None and code == self._code

    def wait_until_ready(self) -> None:
        """Wait until it has done its imports, or has ended."""
        if not self._is_ready and self._lines.get() is None:
            self._lines.put(None)  # for `run` to find
        self._is_ready = True

    def run(self, arguments: Sequence[str], is_alive: Callable[[], bool]) -> str:
        """Run `flwr-clientapp` to its end, and return how it ended, as in "exited with status 1".

        Args:
            arguments: that program's.
            is_alive: tells whether it still sends heartbeats. If not, it is killed.
        """
        with suppress(OSError):  # the worker has ended, which its output shows
            self._process.stdin.write(json.dumps(list(arguments)).encode() + b"\n")
            self._process.stdin.flush()
        while True:
            try:
                line = self._lines.get(timeout=LOOK_SECONDS)
            except Empty:
                if not is_alive():
                    self.stop()
                    return "stopped responding"
            else:
                status = self._process.wait() if line is None else int(line)
                if status < 0:
                    return f"was killed by signal {-status}"
                return f"exited with status {status}"

    def stop(self) -> None:
        """End it, together with any message's process."""
        stop_processes([self._process], STOP_SECONDS)
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()

    def _read_lines(self) -> None:
        with self._process.stdout as output:
            for line in output:
                self._lines.put(line)
        self._lines.put(None)
