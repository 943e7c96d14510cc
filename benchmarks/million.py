"""This benchmark compares the README's command with gradient boosting, on a million rows."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import faircfl
from benchmarks.processes import FAIRCFL, cost_of
from benchmarks.rivals import rows_of
from benchmarks.wide_rounds import write_table

ROWS = 1_000_000
# It takes the table, the mask of its training rows, and where to write its answers for the others.
BOOSTING = """
import sys, numpy as np, pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
table, train = pd.read_csv(sys.argv[1]), np.load(sys.argv[2])
label = table.pop("label")
model = HistGradientBoostingClassifier(random_state=0).fit(table[train], label[train])
np.save(sys.argv[3], model.predict(table[~train]))
"""


def main() -> None:
    """Print each side's cost, from its start to its scores, and its accuracy on the same rows."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        overrides = [
            "experiment=recommended",
            *write_table(folder, ROWS),
            f"output={folder / 'run'}",
        ]
        ours = cost_of([*FAIRCFL, "run", *overrides])
        run = faircfl.resume(folder / "run", quiet=True)
        our_accuracy = run.figures["final_pooled_accuracy"]
        _, _, y, train, test = rows_of(run)
        files = [folder / each for each in ("table.csv", "train.npy", "answers.npy")]
        np.save(files[1], train)
        theirs = cost_of([sys.executable, "-c", BOOSTING, *map(str, files)])
        answers = pd.Series(np.load(files[2]).astype(str), np.flatnonzero(~train))
    accuracies = (
        our_accuracy,
        (answers[np.flatnonzero(test)] == y[test]).mean(),
    )
    for side, cost, accuracy in zip(
        ("faircfl", "boosting"), (ours, theirs), accuracies, strict=True
    ):
        print(
            f"{side}: {cost.processor_seconds:.0f} processor seconds, "
            f"{cost.processor_seconds / theirs.processor_seconds:.2f} of boosting's, "
            f"peak {cost.peak_bytes / 1e9:.1f} GB, accuracy {accuracy:.4f}"
        )
