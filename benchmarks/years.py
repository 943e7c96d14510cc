"""This benchmark shows how a run's cost grows over ten years of monthly files."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.processes import FAIRCFL, cost_of

SITES, ROWS = 5, 200


def main() -> None:
    """Print the processor time of whole runs and of one more month, start-up included."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        whole = {months: _run(folder / str(months), months) for months in (5, 12, 120)}
        more = {months: _add_month(folder / str(months), months + 1) for months in (5, 120)}
        stored = sum(file.stat().st_size for file in (folder / "120" / "run").rglob("*"))
    print(
        f"12 months {whole[12]:.1f} s, 120 months {whole[120]:.1f} s: {whole[120] / whole[12]:.1f}×"
    )
    print(f"month 6 {more[5]:.1f} s, month 121 {more[120]:.1f} s: {more[120] / more[5]:.1f}×")
    print(f"the run folder then has {stored / 1e6:,.0f} MB")


def write_month(folder: Path, month: int) -> None:
    """Write one month's file for each site, with six numbers, a category and a label."""
    for site in range(SITES):
        rng = np.random.default_rng([site, month])
        table = pd.DataFrame(rng.normal(size=(ROWS, 6)).round(2)).add_prefix("x")
        table["ward"] = rng.choice(["day", "general", "icu"], ROWS)
        risk = table["x0"] * table["x1"] + table["x2"] + (table["ward"] == "icu")
        table["ill"] = np.where(risk + rng.normal(size=ROWS) > 1, "yes", "no")
        year, month_of_year = divmod(month - 1, 12)
        file = folder / "sites" / f"site-{site}" / f"{2015 + year}-{month_of_year + 1:02}.csv"
        file.parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(file, index=False)


def _run(folder: Path, months: int) -> float:
    for month in range(1, months + 1):
        write_month(folder, month)
    data = ["data=sites", f"data.path={folder / 'sites'}", "data.label=ill"]
    command = [*FAIRCFL, "run", "experiment=recommended", *data, f"output={folder / 'run'}"]
    return cost_of(command).processor_seconds


def _add_month(folder: Path, month: int) -> float:
    write_month(folder, month)
    return cost_of([*FAIRCFL, "resume", str(folder / "run")]).processor_seconds
