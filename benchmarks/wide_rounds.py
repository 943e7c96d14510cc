"""Ridge's memory as a round's picks grow, and its time on a million rows, beside the release's."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.released import CHECKOUT, FAIRCFL, RELEASED, cost_of, versions
from server_app.store.stored_run import StoredRun

CLIENTS, ROWS, COLUMNS, CLASSES = 500, 1_000_000, 10, 10
# The release would need over 20 GB for 500.
PICKS = {RELEASED: (10, 100), "now": (10, 100, 500)}
FEWER = "method.features=1024"


def memory() -> None:
    """One round, in which every pick sends its sums."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = _table(folder, 50_000)
        for version, root in versions(folder).items():
            for picks in PICKS[version]:
                lines = [f"scenario.clients={CLIENTS}", f"scenario.clients_per_round={picks}"]
                lines += ["scenario.tasks=1", "scenario.rounds_per_task=1", "method=ridge"]
                output = folder / f"{version}-{picks}"
                cost = cost_of([*FAIRCFL, "run", *data, *lines, f"output={output}"], root)
                [record] = map(json.loads, (output / "rounds.jsonl").read_text().splitlines())
                peak = f"peak {cost.peak_bytes / 1e9:.2f} GB"
                print(f"{version}, {len(record['trained'])} picks: {peak}", flush=True)


def million() -> None:
    """What a user gets from the README's command: 5 clients, 5 tasks and 50 rounds."""
    with tempfile.TemporaryDirectory() as name:
        folder, seconds = Path(name), {}
        data = _table(folder, ROWS)
        for number, (version, root) in enumerate([*versions(folder).items(), (FEWER, CHECKOUT)]):
            output, lines = folder / f"run-{number}", [*data, *[FEWER] * (version == FEWER)]
            command = [*FAIRCFL, "run", "experiment=recommended", *lines, f"output={output}"]
            cost = cost_of(command, root)
            seconds[version] = cost.processor_seconds
            accuracy = StoredRun.open(output).audit().summary.average_accuracy
            print(
                f"{version}: {cost.processor_seconds:.0f} processor seconds, "
                f"{seconds[version] / seconds[RELEASED]:.2f} of the release's, peak "
                f"{cost.peak_bytes / 1e9:.1f} GB, AA {accuracy:.4f}",
                flush=True,
            )


def _table(folder: Path, rows: int) -> list[str]:
    """Each class is three clouds, so that no linear model separates them. Returns the overrides."""
    rng, path = np.random.default_rng(0), folder / "table.csv"
    clouds = np.arange(rows) % (3 * CLASSES)
    x = rng.normal(size=(3 * CLASSES, COLUMNS))[clouds] + rng.normal(size=(rows, COLUMNS))
    table = pd.DataFrame(x.round(3)).add_prefix("x").assign(label=clouds % CLASSES)
    table.to_csv(path, index=False)
    return ["data=table", f"data.path={path}", "data.label=label", "device=cpu"]
