"""What a withdrawal achieves under FedCIL, and how many warnings of drift are false."""

import statistics
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import faircfl
from server_app.store.stored_run import StoredRun

SEEDS, SITES, PERIODS = 3, 5, 4
ROLES = {"label": "label", "client": "site", "task": "period"}


def withdrawal() -> None:
    """The digits as a table. Each period has other classes, and the last site mislabels all."""
    x, y = load_digits(return_X_y=True)
    found: dict[str, list[float]] = {"with it": [], "withdrawn": [], "never had it": []}
    for seed in range(SEEDS):
        sites = np.random.default_rng(seed).integers(SITES + 1, size=len(y))
        table = pd.DataFrame(x).add_prefix("pixel").assign(label=y, site=sites, period=y % PERIODS)
        new, table = table[sites == SITES].drop(columns="site"), table[sites < SITES]
        is_bad = table["site"] == SITES - 1
        table = table.assign(label=table["label"].mask(is_bad, (table["label"] + 1) % 10))
        with tempfile.TemporaryDirectory() as folder:
            lines = [f"seed={seed}", "strategy=everyone", "scenario.rounds_per_task=5"]
            whole, never = (
                _run(rows, lines, Path(folder, name))
                for name, rows in (("whole", table), ("never", table[~is_bad]))
            )
            found["with it"].append(_accuracy(whole, new))
            faircfl.withdraw(whole, str(SITES - 1), data=faircfl.from_frame(table, **ROLES))
            found["withdrawn"].append(_accuracy(whole, new))
            found["never had it"].append(_accuracy(never, new))
    for name, each in found.items():
        print(f"{name}: {statistics.mean(each):.3f} ({min(each):.3f} to {max(each):.3f})")


def drift(root: str) -> None:
    """On NASS, as it is and with each site's years shuffled, which leaves nothing to find."""
    table = pd.read_csv(Path(root, "nass/nass.csv"))
    table = table.rename(columns={"severe": "label", "year": "period"})
    for name, seeds in (("as it is", 1), ("years shuffled", 10)):
        warned = periods = 0
        for seed in range(seeds):
            rng, rows = np.random.default_rng(seed), table
            if seeds > 1:
                rows = table.assign(
                    period=table.groupby("site")["period"].transform(rng.permutation)
                )
            warned += _warnings(rows, seed)
            periods += len(rows.groupby(["site", "period"])) - rows["site"].nunique()
        print(f"{name}: warnings in {warned} of the sites' {periods} later periods")


def _warnings(table: pd.DataFrame, seed: int) -> int:
    warned: set[tuple[str, str | None]] = set()
    with tempfile.TemporaryDirectory() as folder:

        def look(record: faircfl.RoundRecord) -> None:
            sites = StoredRun.open(folder).status.sites
            warned.update((name, site.period) for name, site in sites.items() if site.drift)

        lines = ["method=ridge", "method.features=256", "strategy=everyone", f"seed={seed}"]
        data, lines = faircfl.from_frame(table, **ROLES), [*lines, "scenario.rounds_per_task=1"]
        faircfl.run(lines, data=data, callbacks=[look], output=folder, quiet=True)
    return len(warned)


def _run(table: pd.DataFrame, lines: list[str], folder: Path) -> Path:
    data = faircfl.from_frame(table, **ROLES)
    return faircfl.run(lines, data=data, output=folder, quiet=True).folder


def _accuracy(folder: Path, new: pd.DataFrame) -> float:
    with warnings.catch_warnings(action="ignore"):  # of pixels that the first period hardly has
        answers = faircfl.load_model(folder).predict(new)
    return float(np.mean(answers == new["label"].astype(str)))
