"""This benchmark compares the README's command with boosting and logistic regression, on tables."""

import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

import faircfl
from benchmarks.rivals import accuracy_and_auroc, boosting, logistic_regression, rows_of

SEEDS = range(5)
# Each file under the folder of tables, with the roles of its columns.
TABLES = {
    "hpc/hpc.csv": "data.label=class",
    "storms/storms.csv": "data.label=status data.ignore=[category]",
    "covertype/train.csv": "data.label=Cover_Type",
    "heart/heart.csv": "data.label=disease",
    "nass/nass.csv": "data.label=severe",
    "portal/portal.csv": "data.label=species",
    # These had no part in the design.
    "adult/adult.csv": "data.label=income",
    "phoneme/phoneme.csv": "data.label=class",
    "wine/winequality-white.csv": "data.label=quality",
}


def main(root: str, tables: Mapping[str, str] = TABLES, seeds: Iterable[int] = SEEDS) -> None:
    """Print each model's mean accuracy and AUROC on those of the `tables` that are in `root`."""
    for name, roles in tables.items():
        if not Path(root, name).exists():
            print(f"{name} is not in {root}")
            continue
        scores = pd.concat([measure(Path(root, name), roles.split(), seed) for seed in seeds])
        means = scores.groupby(level=0, sort=False).mean()
        line = (
            f"{model} {accuracy:.1f} ({auroc:.1f})" for model, accuracy, auroc in means.itertuples()
        )
        print(f"{name}, accuracy (AUROC): {', '.join(line)}", flush=True)


def measure(file: Path, settings: Sequence[str], seed: int) -> pd.DataFrame:
    """Train faircfl and its rivals on the same rows, and score all on the same test rows."""
    overrides = ["experiment=recommended", "data=table", f"data.path={file}", f"seed={seed}"]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        run = faircfl.run([*overrides, *settings], output=Path(folder, "run"), quiet=True)
        table, x, y, train, test = rows_of(run)
        found = {"faircfl": faircfl.load_model(run.folder).predict_proba(table[test]).fillna(0)}
        for name, model in (("boosting", boosting(x, seed)), ("logistic", logistic_regression())):
            model.fit(x[train], y[train])
            found[name] = pd.DataFrame(model.predict_proba(x[test]), columns=model.classes_)
    scores = {name: accuracy_and_auroc(y[test], each) for name, each in found.items()}
    return pd.DataFrame(scores, index=["accuracy", "auroc"]).T
