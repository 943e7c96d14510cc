"""This benchmark shows when selection matters: its gain against the share that gets a turn."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

import faircfl
from benchmarks.sites import SEEDS, TABLES
from fairness.statistics import paired_difference

BASELINE, SELECTORS = "random", ("worst_off", "dynamic", "learnt")
FIGURES = {"average_accuracy": "mean client", "worst_tenth_accuracy": "worst tenth"}


class Job(NamedTuple):
    """A job is a federation, whose `selectors` are measured at some numbers of `picks` a round."""

    overrides: list[str]
    picks: tuple[int, ...]
    selectors: tuple[str, ...] = SELECTORS[:2]


def jobs(emnist: list[str], tables: str) -> dict[str, Job]:
    """Return the job of each column of the plot, by its name."""
    crowd = ["experiment=crowd", "sweeps=[]", *emnist]
    portal = [
        *("data=table", f"data.path={Path(tables, 'portal', 'portal.csv')}"),
        *TABLES["portal"].split(),
        *("method=ridge", "method.features=1024"),
        *("scenario.rounds_per_task=2", "scenario.learn_every_task=false"),
    ]
    return {
        "EMNIST crowd, ridge": Job(crowd, (1, 4, 10, 20, 40)),
        "EMNIST crowd, FedCIL": Job([*crowd, "method=fedcil", "data.encoder=edges"], (4, 20)),
        "Portal, ridge": Job(portal, (1, 3, 6, 12), SELECTORS),
    }


def measure(name: str, job: Job, output: Path) -> Iterator[dict[str, Any]]:
    """Sweep a job over its picks, the selectors and the seeds, and yield each run's figures."""
    folder = output / name.replace(",", "").replace(" ", "-").lower()
    grid = [
        f"strategy={','.join((BASELINE, *job.selectors))}",
        f"scenario.clients_per_round={','.join(map(str, job.picks))}",
        f"seed={SEEDS}",
    ]
    done = faircfl.sweep([*job.overrides, *grid, f"output={folder}"])
    if done.failures:
        raise SystemExit(f"{len(done.failures)} runs in {folder} failed")
    for run in (faircfl.resume(each, quiet=True) for each in done.finished):
        scenario = run.config.scenario
        yield {
            "job": name,
            "share": 100 * scenario.clients_per_round * scenario.rounds_per_task / scenario.clients,
            "strategy": run.config.strategy["name"],
            "seed": run.config.seed,
            **{figure: 100 * (run.figures[figure] or 0) for figure in FIGURES},
        }


def gains(by_run: pd.DataFrame) -> pd.DataFrame:
    """Return each selector's gain over the baseline, paired by seed, with its 95% interval."""
    rows = []
    for (job, share), runs in by_run.groupby(["job", "share"], sort=False):
        for figure in FIGURES:
            by_seed = runs.pivot(index="seed", columns="strategy", values=figure)
            for selector in by_seed.columns.drop(BASELINE):
                gain = paired_difference(by_seed[selector].to_dict(), by_seed[BASELINE].to_dict())
                where = {"job": job, "figure": figure, "share": share, "strategy": selector}
                found = {"gain": gain.mean, "low": gain.low, "high": gain.high}
                rows.append(where | {BASELINE: by_seed[BASELINE].mean()} | found)
    return pd.DataFrame(rows)


def plot(table: pd.DataFrame) -> Figure:
    """Draw `gains`, with a column for each job and a row for each figure."""
    names = table["job"].unique()
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    grid = figure.subplots(len(FIGURES), len(names), sharex=True, sharey="row", squeeze=False)
    for row, (key, title) in zip(grid, FIGURES.items(), strict=True):
        row[0].set_ylabel(f"gain of the {title} (points)")
        for axes, job in zip(row, names, strict=True):
            axes.axhline(0, color="0.3", linewidth=0.8)
            shown = table[(table["job"] == job) & (table["figure"] == key)].sort_values("share")
            for place, selector in enumerate(SELECTORS):
                own = shown[shown["strategy"] == selector]
                beside = own["share"] * 1.06 ** (place - 1)  # so that no interval hides another
                margin = own["high"] - own["gain"]
                axes.errorbar(beside, own["gain"], margin, marker="os^"[place], label=selector)
            axes.set(xscale="log", title=job if key == next(iter(FIGURES)) else "")
            axes.set_xticks(ticks := [2.5, 5, 10, 25, 50, 100], [f"{tick:g}" for tick in ticks])
            axes.minorticks_off()
            axes.grid(alpha=0.3)
    figure.supxlabel("picks in a task, as a share of the clients (%)", fontsize="medium")
    handles = axes.get_legend_handles_labels()
    figure.legend(*handles, title="gain over random picks", loc="outside upper center", ncols=3)
    return figure


def main(emnist: list[str], tables: str, output: str) -> None:
    """Print the gains, and write `turns.csv` and `turns.png`.

    Args:
        emnist: the overrides that locate EMNIST.
        tables: the folder that holds portal/portal.csv.
        output: the folder in which the runs are kept, and from which they are reused.
    """
    by_run = pd.DataFrame(
        row
        for name, job in jobs(emnist, tables).items()
        for row in measure(name, job, Path(output))
    )
    by_run.round(2).to_csv(Path(output, "turns.csv"), index=False)
    table = gains(by_run)
    print(table.round(1).to_string(index=False))
    plot(table).savefig(Path(output, "turns.png"), dpi=110)
