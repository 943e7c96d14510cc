"""This benchmark compares each real site's accuracy in the federation with its rivals'.

The rivals are the site training alone, the shared model, and scikit-learn's models.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.dummy import DummyClassifier

import faircfl
from benchmarks.rivals import boosting, logistic_regression, rows_of

TABLES = {
    "heart": "data.label=disease data.client=hospital",
    "nass": "data.label=severe data.client=site data.task=year data.group=sex",
    "portal": "data.label=species data.client=plot data.task=period data.ignore=[year]",
    "own_styles": "data.label=y data.client=wearer",
    "contraception": "data.label=use data.client=district data.categorical=[livch]",
}
RUNS = {"federation": [], "alone": ["control=alone"]}
# Ridge's final model does not depend on the rounds, so every site trains in a task's only one.
QUICKLY = ["strategy=everyone", "scenario.rounds_per_task=1"]
SEEDS, TOLERANCE = "range(5)", 0.01


class Score(NamedTuple):
    """A score is one model's accuracy at one site."""

    table: str
    site: str
    seed: int
    model: str
    accuracy: float


def main(root: str, output: str) -> None:
    """Print each table's mean accuracies, and write each site's to `sites.csv` in `output`.

    Args:
        root: the folder that holds TABLE/TABLE.csv for any of `TABLES`.
        output: the folder in which the runs are kept, and from which they are reused.
    """
    tables = [table for table in TABLES if Path(root, table).is_dir()]
    scores = pd.DataFrame([score for table in tables for score in _scores(table, root, output)])
    by_seed = scores.pivot_table("accuracy", ["table", "site", "seed"], "model", sort=False)
    sites = by_seed.groupby(["table", "site"], sort=False).mean()
    print((100 * sites.groupby("table").mean()).round(1).T)
    for rival in ("alone", "own logistic"):
        gains = (by_seed["federation"] - by_seed[rival]).groupby(["table", "site"], sort=False)
        # The seeds split the same rows anew, so this interval is narrower than the true one.
        half_width = gains.sem() * stats.t.ppf(0.975, gains.count() - 1)
        sites[f"gain over {rival}"] = gains.mean()
        sites[f"low over {rival}"] = gains.mean() - half_width
        sites[f"high over {rival}"] = gains.mean() + half_width
        unharmed = (gains.mean() >= -TOLERANCE - 1e-9).groupby("table").sum()
        print(f"sites at most a point under {rival}:", unharmed.to_dict(), "of", len(sites))
    (100 * sites).round(1).to_csv(Path(output, "sites.csv"))


def _scores(table: str, root: str, output: str) -> Iterator[Score]:
    """Sweep each of `RUNS` over the seeds on one table, and yield its scores and the rivals'."""
    data = ["data=table", f"data.path={Path(root, table, table)}.csv", *TABLES[table].split()]
    for model, control in RUNS.items():
        overrides = ["experiment=recommended", *QUICKLY, *data, *control, f"seed={SEEDS}"]
        for folder in faircfl.sweep([*overrides, f"output={Path(output, table)}"]).finished:
            run = faircfl.resume(folder, quiet=True)
            counts = run.audit.final.groupby("client")[["correct", "total"]].sum()
            for site, accuracy in (counts["correct"] / counts["total"]).items():
                yield Score(table, site, run.config.seed, model, accuracy)
            if model == "federation":
                for site, rival, accuracy in _rivals(run):
                    yield Score(table, site, run.config.seed, rival, accuracy)


def _rivals(run: faircfl.Run) -> Iterator[tuple[str, str, float]]:
    """Yield the site, the rival's name and its accuracy, for the shared model and scikit-learn's.

    Those get the run's own rows, with all periods at once.
    """
    table, x, y, train, test = rows_of(run)
    sites = table.pop(run.config.data["client"]).astype(str).to_numpy()
    answers = {name: np.empty(len(y), object) for name in ("own logistic", "own commonest")}
    with warnings.catch_warnings(action="ignore"):
        answers["shared"] = np.array(faircfl.load_model(run.folder).predict(table))
        answers["pooled logistic"] = logistic_regression().fit(x[train], y[train]).predict(x)
        answers["pooled boosting"] = boosting(x, run.config.seed).fit(x[train], y[train]).predict(x)
        for site in np.unique(sites[test]):
            own = sites == site
            rows = x[own & train], y[own & train]
            commonest = DummyClassifier().fit(*rows)
            logistic = logistic_regression().fit(*rows) if len(set(rows[1])) > 1 else commonest
            answers["own commonest"][own] = commonest.predict(x[own])
            answers["own logistic"][own] = logistic.predict(x[own])
            for name, given in answers.items():
                yield site, name, float(np.mean(given[own & test] == y[own & test]))
