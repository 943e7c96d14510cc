"""These benchmarks measure what a withdrawal achieves, and how many drift warnings are false."""

import statistics
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import faircfl
from server_app.store.stored_run import StoredRun

SEEDS, SITES, PERIODS, SHUFFLES = 3, 5, 4, 10
BAD_SITE = SITES - 1
ROLES = {"label": "label", "client": "site", "task": "period"}


def withdrawal() -> None:
    """Print FedCIL's accuracy with a mislabelling site, once it is withdrawn, and without it."""
    accuracies: dict[str, list[float]] = {"with it": [], "withdrawn": [], "never had it": []}
    for seed in range(SEEDS):
        table, unseen = _digits_with_a_bad_site(seed)
        with tempfile.TemporaryDirectory() as folder:
            with_it = _train(table, seed, Path(folder, "with"))
            without_it = _train(table[table["site"] != BAD_SITE], seed, Path(folder, "without"))
            accuracies["with it"].append(_accuracy(with_it, unseen))
            faircfl.withdraw(with_it, str(BAD_SITE), data=faircfl.from_frame(table, **ROLES))
            accuracies["withdrawn"].append(_accuracy(with_it, unseen))
            accuracies["never had it"].append(_accuracy(without_it, unseen))
    for name, values in accuracies.items():
        print(f"{name}: {statistics.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})")


def _digits_with_a_bad_site(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the sites' table, in which each period has other classes, and rows that none has."""
    x, y = load_digits(return_X_y=True)
    sites = np.random.default_rng(seed).integers(SITES + 1, size=len(y))
    table = pd.DataFrame(x).add_prefix("pixel").assign(label=y, site=sites, period=y % PERIODS)
    table["label"] = np.where(sites == BAD_SITE, (y + 1) % 10, y)
    return table[sites < SITES], table[sites == SITES].drop(columns="site")


def _train(table: pd.DataFrame, seed: int, folder: Path) -> Path:
    overrides = [f"seed={seed}", "strategy=everyone", "scenario.rounds_per_task=5"]
    data = faircfl.from_frame(table, **ROLES)
    return faircfl.run(overrides, data=data, output=folder, quiet=True).folder


def _accuracy(folder: Path, unseen: pd.DataFrame) -> float:
    with warnings.catch_warnings(action="ignore"):  # of pixels that the first period hardly has
        answers = faircfl.load_model(folder).predict(unseen)
    return float(np.mean(answers == unseen["label"].astype(str)))


def drift(root: str) -> None:
    """Print how often drift is reported on NASS, and with years shuffled, so that there is none."""
    table = pd.read_csv(Path(root, "nass/nass.csv"))
    table = table.rename(columns={"severe": "label", "year": "period"})
    shuffled = [_with_periods_shuffled(table, seed) for seed in range(SHUFFLES)]
    for name, tables in (("as it is", [table]), ("years shuffled", shuffled)):
        warned = later_periods = 0
        for seed, rows in enumerate(tables):
            warned += _drift_warnings(rows, seed)
            later_periods += len(rows.groupby(["site", "period"])) - rows["site"].nunique()
        print(f"{name}: warnings in {warned} of the sites' {later_periods} later periods")


def _with_periods_shuffled(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    return table.assign(period=table.groupby("site")["period"].transform(rng.permutation))


def _drift_warnings(table: pd.DataFrame, seed: int) -> int:
    """Run on a table, and return how many of the sites' periods got a warning of drift."""
    warned: set[tuple[str, str | None]] = set()
    overrides = [
        *("method=ridge", "method.features=256", "strategy=everyone"),
        *("scenario.rounds_per_task=1", f"seed={seed}"),
    ]
    with tempfile.TemporaryDirectory() as folder:

        def collect(record: faircfl.RoundRecord) -> None:
            sites = StoredRun.open(folder).status.sites
            warned.update((name, site.period) for name, site in sites.items() if site.drift)

        data = faircfl.from_frame(table, **ROLES)
        faircfl.run(overrides, data=data, callbacks=[collect], output=folder, quiet=True)
    return len(warned)
