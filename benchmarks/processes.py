"""The released code beside this checkout's, and what a whole process of either costs."""

import io
import os
import subprocess
import sys
import tarfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

RELEASED = "d9f8810"
CHECKOUT = Path(__file__).resolve().parent.parent
FAIRCFL = [sys.executable, "-m", "faircfl"]


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    peak_bytes: int


def versions(folder: Path) -> dict[str, Path]:
    """The root of each. It needs a clone with its history."""
    archive = subprocess.check_output(["git", "archive", RELEASED], cwd=CHECKOUT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / RELEASED)
    return {RELEASED: folder / RELEASED, "now": CHECKOUT}


def environment_of(root: Path) -> dict[str, str]:
    """Python may keep compiled code, as it does for a user."""
    kept = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    return kept | {"PYTHONPATH": str(root)}


def cost_of(command: Sequence[str], root: Path = CHECKOUT) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=root, env=environment_of(root), stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"this failed: {' '.join(command)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak)
