"""This benchmark measures time and peak memory as the federation grows."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.processes import FAIRCFL, cost_of

SIZES = (10, 100, 1000)
SAMPLES, SIDE, CLASSES = 60_000, 14, 47


def main() -> None:
    """Run each size in its own process: 10 rounds, in which a tenth train and all are scored."""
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
            cost = cost_of([*FAIRCFL, "run", *overrides])
            print(
                f"{clients} clients: {cost.processor_seconds:.1f} processor seconds, "
                f"peak {cost.peak_bytes / 1e9:.2f} GB"
            )
