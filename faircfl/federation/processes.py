"""Programs in the background, each with a log, that end together with all they started."""

import socket
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from faircfl.core.errors import UserError

START_SECONDS, STOP_SECONDS, POLL_SECONDS = 180, 15, 0.1


class Service:
    def __init__(
        self, name: str, command: Sequence[str], environment: Mapping[str, str], folder: Path
    ) -> None:
        self.name, self.log = name, folder / "output.log"
        with self.log.open("ab") as log:
            self._logged_before = log.tell()
            # In its own session, so that Ctrl-C reaches only us, and we choose the order.
            self.process = psutil.Popen(
                command,
                env=environment,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self) -> str:
        return self.log.read_bytes()[self._logged_before :].decode(errors="replace")

    def require_running(self) -> None:
        if self.process.poll() is not None:
            last_lines = "\n".join(self.output.strip().splitlines()[-6:])
            raise UserError(f"{self.name} ended. From {self.log}:\n{last_lines}")

    def wait_for(self, text: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while text not in self.output:
            self.require_running()
            if time.monotonic() > deadline:
                raise UserError(f"{self.name} did not start in {START_SECONDS} s; see {self.log}")
            time.sleep(POLL_SECONDS)


def family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def living(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def end(processes: Iterable[psutil.Process], grace: float = STOP_SECONDS) -> None:
    """Ask these and their descendants to stop, and kill those that have not after `grace`."""
    members = [member for process in processes for member in family(process)]
    steps = [(psutil.Process.terminate, grace)] if grace else []
    for send, patience in (*steps, (psutil.Process.kill, STOP_SECONDS)):
        for member in living(members):
            with suppress(psutil.NoSuchProcess):
                send(member)
        deadline = time.monotonic() + patience
        while living(members) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)


def free_port() -> int:
    return free_ports(1)[0]


def free_ports(count: int) -> list[int]:
    """All are held until the last is found, so that they differ."""
    with ExitStack() as held:
        probes = [held.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in probes]
