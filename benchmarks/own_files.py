"""The README's command on ordinary tables, beside logistic regression on the same rows."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import faircfl
from continual.data.names import numbered
from continual.data.splitting import split_rows
from faircfl.config import plugins

SMALL_SEEDS = 5
# Under the folder of tables: the label, and the columns that are no input.
TABLES = {
    "heart/heart.csv": ("disease", []),
    "nass/nass.csv": ("severe", []),
    "portal/portal.csv": ("species", []),
    "covertype/train.csv": ("Cover_Type", ["Id"]),
}


def main(root: str | None) -> None:
    """Without `root`, only scikit-learn's own tables."""
    print(
        "table, seeds, tasks, AA: test rows right, by logistic regression, difference (its range)"
    )
    with tempfile.TemporaryDirectory() as folder:
        for file, label, ids, seeds in _tables(Path(folder), root):
            output = Path(folder, f"{file.parent.name}-{file.stem}")
            rows = [_measured(file, label, ids, seed, output / str(seed)) for seed in range(seeds)]
            tasks, average, ours, theirs = np.array(rows).T
            gaps = ours - theirs
            print(
                f"{file.name}, {seeds}, {tasks[0]:.0f}, {average.mean():.1f}: "
                f"{ours.mean():.1f}, {theirs.mean():.1f}, "
                f"{gaps.mean():+.1f} ({gaps.min():+.1f} to {gaps.max():+.1f})",
                flush=True,
            )


def logistic_regression() -> Pipeline:
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    return make_pipeline(columns, LogisticRegression(max_iter=1000))


def _tables(folder: Path, root: str | None) -> Iterator[tuple[Path, str, list[str], int]]:
    for name in ("iris", "wine", "breast_cancer"):
        file = folder / f"{name}.csv"
        getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv(file, index=False)
        yield file, "target", [], SMALL_SEEDS
    for name, (label, ids) in TABLES.items() if root else ():
        yield Path(str(root), name), label, ids, 1


def _measured(
    file: Path, label: str, ids: list[str], seed: int, output: Path
) -> tuple[int, float, float, float]:
    lines = ["experiment=recommended", "data=table", f"data.path={file}", f"data.label={label}"]
    run = faircfl.run([*lines, f"seed={seed}"], output=output, quiet=True)
    table = pd.read_csv(file, na_values="?").drop(columns=ids)
    classes, y = numbered(table.pop(label).astype(str).tolist())
    train, _, test = split_rows(y, classes, seed)
    used = plugins.load(run.config, "data").load(seed)
    if not (np.array_equal(used.train.y, y[train]) and np.array_equal(used.test.y, y[test])):
        raise RuntimeError(f"the run did not split {file} as its rival does")
    rival = logistic_regression().fit(table.iloc[train], y[train])
    answers = faircfl.load_model(run.folder).predict(table.iloc[test])
    ours = np.mean(np.array(answers) == np.array(classes)[y[test]])
    theirs, average = rival.score(table.iloc[test], y[test]), run.summary.average_accuracy or 0
    return run.config.scenario.tasks, 100 * average, 100 * ours, 100 * theirs
