"""This benchmark spoils one of six NASS sites, and sees whether ridge names it and holds it off.

Most cases need only the sites' summaries. A few go through whole runs, with their calibration.
"""

import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.linalg import lapack

import faircfl
from continual.data.readers.table import Table
from continual.data.scaling import prepare_inputs
from continual.data.types import Scaling
from continual.methods.base import Setup
from continual.methods.ridge import TunedRidge
from continual.methods.ridge.harm import contributions_of
from continual.methods.ridge.summary import SUMMARY_FEATURES, Summary
from continual.models.mlp import Mlp
from server_app.store.stored_run import last_status

SEEDS, SITES, COPIES = range(10, 20), 6, 1_000_000
NASS: dict[str, Any] = {"label": "severe", "client": "site"}
HONEST_TABLES: dict[str, dict[str, Any]] = {
    "nass": NASS,
    "heart": {"label": "disease", "client": "hospital"},
    "portal": {"label": "species", "client": "plot", "ignore": ["year"]},
    "own_styles": {"label": "y", "client": "wearer"},
}
Sites = dict[str, Summary]


def main(root: str) -> None:
    """Print how often sites are flagged, and the others' Brier scores.

    Args:
        root: the folder that holds nass/nass.csv, and TABLE/TABLE.csv for any of `HONEST_TABLES`.
    """
    paths = {name: Path(root, name, f"{name}.csv") for name in HONEST_TABLES}
    count_flags(paths["nass"])
    for name, options in HONEST_TABLES.items():
        if paths[name].is_file():
            count_false_alarms(paths[name], options)
    compare_runs(paths["nass"], SEEDS[0])


def count_flags(path: Path) -> None:
    """Print for each case in how many seeds its site is flagged, and in how many another is."""
    named, others = Counter[str](), Counter[str]()
    for seed in SEEDS:
        sites, first_rows = site_summaries(path, NASS, seed)
        odd, *honest = _drawn(list(sites), seed)
        site, the_rest = sites[odd], [sites[name] for name in sites if name not in honest]
        cases = {
            "clean": site,
            "joined with all undrawn sites": Summary.pooled(the_rest),
            "flipped": Summary(site.products, site.totals[:, ::-1], site.counts[::-1]),
            "a million copies": site.plus(first_rows[odd], COPIES),
            **{f"scaled by {times}": site.plus(site, times - 1) for times in (3, 5, 10, 1000)},
        }
        for case, summary in cases.items():
            flagged = _flagged({name: sites[name] for name in honest} | {odd: summary})
            named[case] += odd in flagged
            others[case] += bool(flagged - {odd})
    for case in named:
        print(f"{case}: flagged in {named[case]} of {len(SEEDS)} seeds, another in {others[case]}")


def count_false_alarms(path: Path, options: dict[str, Any]) -> None:
    """Print in how many seeds an honest site is flagged: among all, among six, and among two."""
    alarms = Counter[int]()
    for seed in SEEDS:
        sites, _ = site_summaries(path, options, seed)
        drawn = _drawn(list(sites), seed)
        for names in {tuple(sorted(each)) for each in (sites, drawn, drawn[:2])}:
            alarms[len(names)] += bool(_flagged({name: sites[name] for name in names}))
    counts = ", ".join(f"{count} among {size} sites" for size, count in sorted(alarms.items()))
    print(f"{path.stem}, seeds of {len(SEEDS)} with a false alarm: {counts}", flush=True)


def compare_runs(path: Path, seed: int) -> None:
    """Run each case, and print the Brier scores on rows of the honest sites that no run has."""
    table = pd.read_csv(path)
    odd, *honest = _drawn(table["site"].unique().tolist(), seed)
    is_new = np.random.default_rng(seed).random(len(table)) < 0.25
    new, others = (table[table["site"].isin(honest) & rows] for rows in (is_new, ~is_new))
    for case, rows in _spoilt(table[table["site"] == odd], seed):
        with tempfile.TemporaryDirectory() as name:
            file, folder = Path(name, "table.csv"), Path(name, "run")
            pd.concat([others, rows]).to_csv(file, index=False)
            data = ["data=table", f"data.path={file}", *(f"data.{k}={v}" for k, v in NASS.items())]
            overrides = ["experiment=recommended", *data, "scenario.tasks=1", f"seed={seed}"]
            faircfl.run(overrides, output=folder, quiet=True)
            flagged = [site for site, status in last_status(folder).sites.items() if status.harm]
            personal, shared = (_brier(folder, each) for each in (new, new.drop(columns="site")))
        print(
            f"{case} at {odd}: flagged {flagged}, the others' Brier score {personal:.4f} with "
            f"personal models and {shared:.4f} with the shared one",
            flush=True,
        )


def _spoilt(rows: pd.DataFrame, seed: int) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name of each case, and what it makes of one site's rows."""
    yield "clean", rows
    yield "flipped", rows.assign(severe=np.where(rows["severe"] == "yes", "no", "yes"))
    yield "scaled by 100", pd.concat([rows] * 100)
    copies = rows.iloc[np.zeros(COPIES, int)]
    yield "a million copies", pd.concat([rows, copies])
    ages = copies["ageOFocc"] + np.random.default_rng(seed).normal(0, 0.5, COPIES).round(4)
    yield "a million jittered copies", pd.concat([rows, copies.assign(ageOFocc=ages)])


def _brier(folder: Path, rows: pd.DataFrame) -> float:
    model = faircfl.load_model(folder)
    with warnings.catch_warnings(action="ignore"):
        chances = np.asarray(model.predict_proba(rows))[:, list(model.classes).index("yes")]
    return float(np.mean(np.square(chances - (rows["severe"] == "yes"))))


def _drawn(names: list[str], seed: int) -> list[str]:
    """Return up to `SITES` of the names, in a random order."""
    drawn: list[str] = np.random.default_rng(seed).permutation(sorted(names))[:SITES].tolist()
    return drawn


def _flagged(sites: Sites) -> set[str]:
    return {name for name, each in contributions_of(sites).items() if each.harm}


def site_summaries(path: Path, options: dict[str, Any], seed: int) -> tuple[Sites, Sites]:
    """Return each site's summary of its training rows, and that of its first row alone."""
    data = Table(path=str(path), **options).load(seed)
    setup, train = Setup(data.spec, len(data.classes), Mlp(), seed=seed), data.train

    def summary_of(rows: np.ndarray) -> Summary:
        inputs = torch.from_numpy(prepare_inputs(data.spec, train.x[rows], Scaling()))
        phi = TunedRidge().encode(setup, inputs)[:, :SUMMARY_FEATURES].numpy()
        labels = np.eye(setup.capacity, dtype=np.int64)[train.y[rows]]
        return Summary(lapack.dtrttp(phi.T @ phi)[0], phi.T @ labels, labels.sum(0))

    assert train.client is not None
    rows = {str(name): np.flatnonzero(train.client == name) for name in np.unique(train.client)}
    return (
        {name: summary_of(own) for name, own in rows.items()},
        {name: summary_of(own[:1]) for name, own in rows.items()},
    )
