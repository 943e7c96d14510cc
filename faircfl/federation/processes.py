"""This module runs programs in the background, and ends them with all that they started."""

import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from faircfl.core.errors import UserError
from faircfl.core.private import OTHER_ACCOUNTS, private_opener

START_SECONDS = 180
STOP_SECONDS = 15
KILL_SECONDS = 5
POLL_SECONDS = 0.1


class Service:
    """A service is a program that runs in the background. It starts when this object is made.

    Only its owner can read the files that it writes.

    Args:
        name: what messages call it.
        command: the program and its arguments.
        environment: all its environment variables.
        folder: its working folder, in which its output is appended to output.log.
    """

    def __init__(
        self, name: str, command: Sequence[str], environment: Mapping[str, str], folder: Path
    ) -> None:
        self.name, self.log = name, folder / "output.log"
        with open(self.log, "ab", opener=private_opener) as log:
            self._log_start = log.tell()
            # In its own session, so that Ctrl-C reaches only us, and we choose the order.
            self.process = psutil.Popen(
                command,
                env=environment,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                umask=OTHER_ACCOUNTS,
            )

    @property
    def output(self) -> str:
        """Return all that it has printed since this start."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def require_running(self) -> None:
        """Raise a `UserError` with its last lines if it has ended."""
        if self.process.poll() is not None:
            last_lines = "\n".join(self.output.strip().splitlines()[-6:])
            raise UserError(f"{self.name} ended. From {self.log}:\n{last_lines}")

    def wait_for(self, text: str) -> None:
        """Wait until it has printed this text. Raise a `UserError` if it ends or is too slow."""
        deadline = time.monotonic() + START_SECONDS
        while text not in self.output:
            self.require_running()
            if time.monotonic() > deadline:
                raise UserError(f"{self.name} did not start in {START_SECONDS} s; see {self.log}")
            time.sleep(POLL_SECONDS)


def family(process: psutil.Process) -> list[psutil.Process]:
    """Return a process and all its descendants, or nothing if it is gone."""
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def living(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Return the processes that have not ended. A zombie has."""
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def stop_processes(processes: Iterable[psutil.Process], grace: float = STOP_SECONDS) -> None:
    """Ask processes and their descendants to stop, and kill those left after `grace` seconds."""
    members = [member for process in processes for member in family(process)]
    if grace:
        _signal_and_wait(members, psutil.Process.terminate, grace)
    _signal_and_wait(members, psutil.Process.kill, KILL_SECONDS)


def _signal_and_wait(
    processes: Iterable[psutil.Process], send: Callable[[psutil.Process], None], seconds: float
) -> None:
    alive = living(processes)  # psutil would wait for a zombie until its parent collects it
    for process in alive:
        with suppress(psutil.NoSuchProcess):
            send(process)
    psutil.wait_procs(alive, seconds)


def free_port() -> int:
    return free_ports(1)[0]


def free_ports(count: int) -> list[int]:
    """Return free ports on loopback. All are held until the last is found, so they differ."""
    with ExitStack() as held:
        probes = [held.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in probes]
