"""Time and peak memory as the federation grows, each size in a process of its own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SIZES = (10, 100, 1000)
SAMPLES, SIDE, CLASSES = 60_000, 14, 47


def main() -> None:
    """A tenth of the clients train in each of 10 rounds, and all are evaluated."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "noise.npz")
        images = rng.integers(0, 256, (SAMPLES, SIDE, SIDE), dtype=np.uint8)
        np.savez(data, x=images, y=np.arange(SAMPLES) % CLASSES)
        for clients in SIZES:
            overrides = [
                *("data=npz", f"data.path={data}", f"output={folder}/{clients}", "device=cpu"),
                *(f"scenario.clients={clients}", f"scenario.clients_per_round={clients // 10}"),
                *("scenario.rounds_per_task=2", "method.local_steps=5", "method.server_steps=10"),
                "workers=1",
            ]
            command = [sys.executable, "-m", "faircfl", "run", *overrides]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise RuntimeError(f"the run of {clients} clients failed")
            peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            seconds = usage.ru_utime + usage.ru_stime
            print(f"{clients} clients: {seconds:.1f} processor seconds, peak {peak / 1e9:.2f} GB")
