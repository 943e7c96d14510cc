"""This benchmark measures what privacy costs: the accuracy and the worst tenth at each ε."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import faircfl
from benchmarks.sites import QUICKLY, SEEDS, TABLES

EPSILONS = (0.5, 1, 3, 8)
NO_NOISE, ALONE = "none", "alone"
FIGURES = {"average_accuracy": "average accuracy (%)", "worst_tenth_accuracy": "worst tenth (%)"}
PERSONAL = ", personal"


def main(emnist: list[str], tables: str, output: str) -> None:
    """Print the figures' means over the seeds, and write `privacy.csv` and `privacy.png`.

    Args:
        emnist: the overrides that locate EMNIST.
        tables: the folder that holds heart/heart.csv, and likewise nass and portal.
        output: the folder in which the runs are kept, and from which they are reused.
    """
    rows = [
        row
        for job, overrides in jobs(emnist, tables).items()
        for row in measure(job, overrides, Path(output))
    ]
    by_run = pd.DataFrame(rows)
    by_run.round(2).to_csv(Path(output, "privacy.csv"), index=False)
    means = by_run.groupby(["job", "epsilon"], sort=False)[[*FIGURES, "mean_site"]].mean()
    for figure in means:
        print(f"{figure}:\n{means[figure].unstack(sort=False).round(1)}")
    _plot(means).savefig(Path(output, "privacy.png"), dpi=110)


def jobs(emnist: list[str], tables: str) -> dict[str, list[str]]:
    """Return the overrides of each line of the plot, by its name."""
    found = {
        "EMNIST, replay": ["experiment=replay", "sweeps=[]", "data=emnist", *emnist],
        "EMNIST, ridge": ["experiment=recommended", "data=emnist", *emnist],
    }
    for table, name in (("heart", "Heart"), ("nass", "NASS"), ("portal", "Portal")):
        data = ["data=table", f"data.path={Path(tables, table, table)}.csv", *TABLES[table].split()]
        found[name + PERSONAL] = ["experiment=recommended", *QUICKLY, *data]
        found[f"{name}, shared"] = [*found[name + PERSONAL], "method.personalise=false"]
    return found


def measure(job: str, overrides: list[str], output: Path) -> Iterator[dict[str, Any]]:
    """Sweep one job over ε and the seeds, and yield each run's figures as percentages."""
    sweeps = [f"privacy.epsilon={','.join(map(str, EPSILONS))},null"]
    if job.endswith(PERSONAL):
        sweeps.append("control=alone")
    for sweep in sweeps:
        folder = output / job.replace(", ", "-").lower()
        done = faircfl.sweep([*overrides, sweep, f"seed={SEEDS}", f"output={folder}"])
        for run in (faircfl.resume(each, quiet=True) for each in done.finished):
            epsilon = f"{run.config.epsilon:g}" if run.config.epsilon else NO_NOISE
            counts = run.audit.final.groupby("client")[["correct", "total"]].sum()
            yield {
                "job": job,
                "epsilon": ALONE if run.config.train_alone else epsilon,
                "seed": run.config.seed,
                **{name: 100 * (run.figures[name] or 0) for name in FIGURES},
                "mean_site": 100 * (counts["correct"] / counts["total"]).mean(),
            }


def _plot(means: pd.DataFrame) -> Figure:
    """Draw each figure against ε. A data set has one colour, and its second job is dashed."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    steps = [*(f"{epsilon:g}" for epsilon in EPSILONS), NO_NOISE]
    for axes, (name, title) in zip(
        figure.subplots(1, 2, sharey=True), FIGURES.items(), strict=True
    ):
        for place, job in enumerate(means.index.unique("job")):
            style = {"color": f"C{place // 2}", "linestyle": "--" if place % 2 else "-"}
            axes.plot(steps, means[name][job][steps], marker="o", label=job, **style)
        axes.set(xlabel="ε", title=title)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
