"""This module runs the checkout's code in a process of its own, and measures what that costs."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parent.parent
FAIRCFL = [sys.executable, "-m", "faircfl"]


class Cost(NamedTuple):
    """A cost is the time and memory of a whole process, start-up included."""

    seconds: float
    processor_seconds: float
    peak_bytes: int


def checkout_environment() -> dict[str, str]:
    """Return variables under which Python imports this checkout, and keeps its compiled code."""
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # a user does not compile at every start
    return environment


def cost_of(command: Sequence[str]) -> Cost:
    """Run a command to its end, without its standard output, and return what it cost."""
    start = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=CHECKOUT, env=checkout_environment(), stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"this failed: {' '.join(command)}")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return Cost(
        seconds=time.perf_counter() - start,
        processor_seconds=usage.ru_utime + usage.ru_stime,
        peak_bytes=usage.ru_maxrss * bytes_per_unit,
    )
