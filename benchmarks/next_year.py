"""This benchmark trains on NASS up to 2001, and scores the probabilities for an unlabelled 2002."""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import brier_score_loss

import faircfl
from benchmarks.rivals import logistic_regression
from faircfl import cli

LABEL, SEEDS = "severe", 3
SETTINGS = {"file and label": [], "sites and years": ["data.client=site", "data.task=year"]}


def main(root: str) -> None:
    """Print the Brier scores of two simple rivals and of faircfl. `root` holds nass/nass.csv."""
    table = pd.read_csv(Path(root, "nass/nass.csv"))
    old, new = table[table["year"] < 2002], table[table["year"] == 2002]
    truth, unlabelled = new[LABEL] == "yes", new.drop(columns=LABEL)
    # The rival trains on all of the old rows, and faircfl on the 70% that it does not hold out.
    rival = logistic_regression().fit(old.drop(columns=LABEL), old[LABEL] == "yes")
    share = np.full(len(new), (old[LABEL] == "yes").mean())
    print(f"the old years' share: Brier {brier_score_loss(truth, share):.4f}")
    chances = rival.predict_proba(unlabelled)[:, 1]
    print(f"logistic regression: Brier {brier_score_loss(truth, chances):.4f}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        old.to_csv(folder / "old.csv", index=False)
        unlabelled.to_csv(folder / "new.csv", index=False)
        for number, (setting, roles) in enumerate(SETTINGS.items()):
            for seed in range(SEEDS):
                ours, exported = _probabilities(
                    folder, f"{number}-{seed}", [*roles, f"seed={seed}"]
                )
                print(
                    f"{setting}, seed {seed}: Brier {brier_score_loss(truth, ours):.4f}, "
                    f"ONNX within {np.abs(ours - exported).max():.1e}",
                    flush=True,
                )


def _probabilities(folder: Path, name: str, overrides: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Train on old.csv, and return new.csv's probabilities from `predict` and from the export."""
    data = ["data=table", f"data.path={folder / 'old.csv'}", f"data.label={LABEL}"]
    run = faircfl.run(
        ["experiment=recommended", *data, *overrides], output=folder / name, quiet=True
    )
    new, output = str(folder / "new.csv"), folder / f"{name}.csv"
    cli.main(["predict", str(run.folder), new, "--output", str(output)])
    exported = faircfl.export(run.folder, personal="data.client=site" in overrides)
    script = [sys.executable, str(exported / "predict.py"), new]
    printed = io.BytesIO(subprocess.run(script, capture_output=True, check=True).stdout)
    return pd.read_csv(output)["p_yes"].to_numpy(), pd.read_csv(printed)["p_yes"].to_numpy()
