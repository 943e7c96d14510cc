"""This benchmark compares each real site's accuracy in the federation with its rivals'.

The rivals are the site training alone, the shared model, and scikit-learn's models.
"""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import faircfl
from continual.data.scaling import combine_moments, moments, prepare_inputs
from continual.data.types import SplitName, Task
from faircfl.config import plugins
from faircfl.config.schema import Config

TABLES = {
    "heart": "data.label=disease data.client=hospital scenario.tasks=1",
    "nass": "data.label=severe data.client=site data.task=year data.group=sex scenario.tasks=6",
    "portal": "data.label=species data.client=plot data.task=period data.ignore=[year]",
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
        root: the folder that holds TABLE/TABLE.csv for each of `TABLES`.
        output: the folder in which the runs are kept, and from which they are reused.
    """
    scores = pd.DataFrame([score for table in TABLES for score in _scores(table, root, output)])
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
                for site, rival, accuracy in _rivals(run.config, faircfl.load_model(folder)):
                    yield Score(table, site, run.config.seed, rival, accuracy)


def _rivals(config: Config, shared: faircfl.Model) -> Iterator[tuple[str, str, float]]:
    """Yield the site, the rival's name and its accuracy, for the shared model and scikit-learn's.

    Those get the run's own rows, with all periods at once and a flag for each empty cell.
    """
    streams = plugins.load(config, "data").streams(config.scenario, config.seed)
    parts = {site: list(chain(*streams.tasks(site))) for site in streams.clients}
    scaling = combine_moments(streams.spec, [moments(streams.spec, own) for own in parts.values()])

    def rows(own: Task, split: SplitName) -> tuple[np.ndarray, np.ndarray]:
        raw = np.concatenate([part.raw(split) for part in own])
        flags = np.isnan(raw[:, list(streams.spec.scaled)])
        x = np.hstack([prepare_inputs(streams.spec, raw, scaling), flags])
        return x, np.repeat([part.label for part in own], [part.count(split) for part in own])

    everybody = rows(list(chain(*parts.values())), "train")
    # Without a penalty, boosting diverges on rare classes.
    boosting = HistGradientBoostingClassifier(
        l2_regularization=1, early_stopping=False, random_state=config.seed
    )
    pooled = {
        "pooled logistic": LogisticRegression(max_iter=1000).fit(*everybody),
        "pooled boosting": boosting.fit(*everybody),
    }
    for site, own in parts.items():
        x, y = rows(own, config.evaluate_on)
        raw = np.concatenate([part.raw(config.evaluate_on) for part in own])
        yield site, "shared", float(np.mean(shared.predict(raw) == y))
        models = pooled | {
            "own logistic": LogisticRegression(max_iter=1000).fit(*rows(own, "train")),
            "own commonest": DummyClassifier().fit(*rows(own, "train")),
        }
        for name, model in models.items():
            yield site, name, model.score(x, y)
