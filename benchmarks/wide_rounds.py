"""This benchmark measures ridge's memory as a round's picks grow."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.processes import FAIRCFL, cost_of

COLUMNS, CLASSES, CLOUDS_PER_CLASS = 10, 10, 3
WIDE_ROWS, CLIENTS, PICKS = 50_000, 500, (10, 100, 500)


def memory() -> None:
    """Print the peak memory of one round, in which every pick sends its sums."""
    with tempfile.TemporaryDirectory() as name:
        folder, peaks = Path(name), []
        data = write_table(folder, WIDE_ROWS)
        for picks in PICKS:
            output = folder / f"run-{picks}"
            overrides = [
                *("method=ridge", "scenario.tasks=1", "scenario.rounds_per_task=1"),
                *(f"scenario.clients={CLIENTS}", f"scenario.clients_per_round={picks}"),
            ]
            cost = cost_of([*FAIRCFL, "run", *data, *overrides, f"output={output}"])
            peaks.append(cost.peak_bytes)
            [record] = map(json.loads, (output / "rounds.jsonl").read_text().splitlines())
            print(
                f"{len(record['trained'])} picks: peak {peaks[-1] / 1e9:.2f} GB, "
                f"{peaks[-1] / peaks[0]:.2f} times that of {PICKS[0]}",
                flush=True,
            )


def write_table(folder: Path, rows: int) -> list[str]:
    """Write a made-up table, and return the overrides that read it.

    Each class is several clouds of points, so that no linear model separates the classes.
    """
    rng, path = np.random.default_rng(0), folder / "table.csv"
    centres = rng.normal(size=(CLOUDS_PER_CLASS * CLASSES, COLUMNS))
    cloud_of_row = np.arange(rows) % len(centres)
    x = centres[cloud_of_row] + rng.normal(size=(rows, COLUMNS))
    table = pd.DataFrame(x.round(3)).add_prefix("x").assign(label=cloud_of_row % CLASSES)
    table.to_csv(path, index=False)
    return ["data=table", f"data.path={path}", "data.label=label", "device=cpu"]
