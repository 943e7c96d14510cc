"""This benchmark compares the README's command with logistic regression, on ordinary tables."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import faircfl
from continual.data.names import index_names
from continual.data.splitting import split_rows
from faircfl.config import plugins

SMALL_SEEDS = 5
# Each file under the folder of tables, with its label and the columns that are no input.
TABLES = {
    "heart/heart.csv": ("disease", []),
    "nass/nass.csv": ("severe", []),
    "portal/portal.csv": ("species", []),
    "covertype/train.csv": ("Cover_Type", ["Id"]),
}


class Case(NamedTuple):
    """A case is a table to learn, and how many seeds to try on it."""

    file: Path
    label: str
    id_columns: list[str]
    seeds: int


class Result(NamedTuple):
    """A result holds one seed's number of tasks, and its accuracies in percent."""

    tasks: int
    average_accuracy: float
    ours: float
    rival: float


def main(root: str | None) -> None:
    """Print a line for each of scikit-learn's own tables, and for those in `root` if given."""
    print(
        "table, seeds, tasks, AA: test rows right, by logistic regression, difference (its range)"
    )
    with tempfile.TemporaryDirectory() as folder:
        for case in _cases(Path(folder), root):
            output = Path(folder, f"{case.file.parent.name}-{case.file.stem}")
            results = [_measure(case, seed, output / str(seed)) for seed in range(case.seeds)]
            tasks, average, ours, rival = np.array(results).T
            leads = ours - rival
            print(
                f"{case.file.name}, {case.seeds}, {tasks[0]:.0f}, {average.mean():.1f}: "
                f"{ours.mean():.1f}, {rival.mean():.1f}, "
                f"{leads.mean():+.1f} ({leads.min():+.1f} to {leads.max():+.1f})",
                flush=True,
            )


def logistic_regression() -> Pipeline:
    """Return the rival, which imputes and scales the numbers, and one-hot codes other columns."""
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    return make_pipeline(columns, LogisticRegression(max_iter=1000))


def _cases(folder: Path, root: str | None) -> Iterator[Case]:
    """Yield scikit-learn's tables, which it writes into `folder`, and then those in `root`."""
    for name in ("iris", "wine", "breast_cancer"):
        file = folder / f"{name}.csv"
        getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv(file, index=False)
        yield Case(file, "target", [], SMALL_SEEDS)
    if root:
        for name, (label, id_columns) in TABLES.items():
            yield Case(Path(root, name), label, id_columns, seeds=1)


def _measure(case: Case, seed: int, output: Path) -> Result:
    """Train faircfl and its rival on the same rows, and score both on the same test rows."""
    data = ["data=table", f"data.path={case.file}", f"data.label={case.label}"]
    run = faircfl.run(["experiment=recommended", *data, f"seed={seed}"], output=output, quiet=True)
    table = pd.read_csv(case.file, na_values="?").drop(columns=case.id_columns)
    classes, y = index_names(table.pop(case.label).astype(str).tolist())
    train, _, test = split_rows(y, classes, seed)
    used = plugins.load(run.config, "data").load(seed)
    if not (np.array_equal(used.train.y, y[train]) and np.array_equal(used.test.y, y[test])):
        raise RuntimeError(f"the run did not split {case.file} as its rival does")
    rival = logistic_regression().fit(table.iloc[train], y[train])
    answers = faircfl.load_model(run.folder).predict(table.iloc[test])
    return Result(
        tasks=run.config.scenario.tasks,
        average_accuracy=100 * (run.summary.average_accuracy or 0),
        ours=100 * np.mean(np.array(answers) == np.array(classes)[y[test]]),
        rival=100 * rival.score(table.iloc[test], y[test]),
    )
