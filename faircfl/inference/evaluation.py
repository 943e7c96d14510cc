"""How well predictions match the labels of data that the model has not seen."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from continual.data.names import listed, natural_key
from continual.data.readers.image_folders import role_of
from continual.data.samples import TRAIN
from continual.data.tables.numbers import is_missing
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning
from faircfl.inference.finished import FinishedRun
from faircfl.inference.inputs import Inputs
from faircfl.inference.predictions import Predictions, spelt_as
from fairness import Metric
from fairness.bins import DETECTION_METRICS, usual_positive
from fairness.groups import Gap, overall_gap, wilson
from server_app.store.stored_run import StoredRun

Z_95 = 1.959964
_SCORE: dict[str, Any] = {"scale": 1, "decimals": 3, "unit": "", "higher_is_better": False}
METRICS = {
    "accuracy": Metric("Accuracy"),
    "constant_accuracy": Metric("Always the commonest label"),
    "balanced_accuracy": Metric("Balanced accuracy"),
    **DETECTION_METRICS,
    "brier": Metric("Brier score", **_SCORE),
    "constant_brier": Metric("Brier score of the labels' shares", **_SCORE),
}


@dataclass(frozen=True)
class Evaluation:
    rows: int  # that have a label
    figures: dict[str, float | None]  # by the names of `METRICS`; None where undefined
    # By `label`, `client`, `task` and `group`: rows, accuracy, and its 95% interval low to high.
    tables: dict[str, pd.DataFrame]
    positive: str | None  # of two labels, the one that sensitivity and precision are about
    gap: Gap | None  # between groups, within a label
    notes: tuple[Note, ...]


def evaluate(
    run: FinishedRun,
    inputs: Inputs,
    predictions: Predictions,
    source: object = None,
    positive: str | None = None,
) -> Evaluation:
    if "label" not in inputs.roles:
        column = run.config.data.get("label")
        where = f"a column {column!r} (data.label)" if column else "class folders, y, or text;label"
        raise UserError(f"The data has no labels to compare with. It needs {where}.")
    rows = pd.DataFrame(inputs.roles | {"answer": predictions.answers})
    rows["label"] = spelt_as(inputs.roles["label"], run.labels)
    is_known = rows["label"].isin(run.labels)
    has_label = is_known | ~rows["label"].map(is_missing)
    if not is_known.any():
        raise UserError(
            f"None of the data's labels ({listed(rows['label'].unique(), 5)}) is one that the "
            f"model knows ({listed(run.labels, 5)})."
        )
    notes = [*predictions.notes, *_label_notes(rows["label"], has_label, is_known)]
    if _is_training_data(run, source):
        notes.append(warning("The model was trained on this file, so these scores flatter it."))
    rows = rows[has_label].assign(correct=lambda each: each["label"] == each["answer"])
    tables = {role: _accuracy_by(rows, role) for role in inputs.roles}
    figures: dict[str, float | None] = dict.fromkeys(METRICS) | {
        "accuracy": float(rows["correct"].mean()),
        "constant_accuracy": float(tables["label"]["rows"].max() / len(rows)),
        "balanced_accuracy": float(tables["label"]["accuracy"].mean()),
    }
    positive = _positive(run, positive)
    if positive is not None:
        figures["sensitivity"] = _share(rows["correct"][rows["label"] == positive])
        figures["precision"] = _share(rows["correct"][rows["answer"] == positive])
    if predictions.probabilities is not None:
        figures |= _probability_figures(
            predictions.probabilities[has_label], rows["label"], positive
        )
    return Evaluation(len(rows), figures, tables, positive, _gap(rows), tuple(notes))


def _label_notes(labels: "pd.Series[str]", has_label: Any, is_known: Any) -> list[Note]:
    notes = []
    if skipped := int((~has_label).sum()):
        notes.append(warning(f"Skipped {skipped:,} rows with no label."))
    if len(new := labels[has_label & ~is_known]):
        notes.append(
            warning(
                f"{len(new):,} rows have a label that the model never trained on, and count "
                f"as wrong: {listed(new.unique(), 5)}."
            )
        )
    return notes


def _is_training_data(run: FinishedRun, source: object) -> bool:
    trained_on = run.config.data.get("path")
    if not isinstance(source, str | Path) or trained_on is None:
        return False
    given, root = Path(source).expanduser().resolve(), Path(trained_on).resolve()
    if not given.is_relative_to(root):
        return False
    held_out = any(
        role_of(Path(part)) not in (None, TRAIN) for part in given.relative_to(root).parts
    )
    return not held_out and given.stat().st_mtime <= run.file.stat().st_mtime


def _accuracy_by(rows: pd.DataFrame, role: str) -> pd.DataFrame:
    table = rows.groupby(role)["correct"].agg(rows="size", accuracy="mean")
    table["low"], table["high"] = wilson(table["accuracy"], table["rows"], Z_95)
    return table.loc[sorted(table.index, key=natural_key)]


def _positive(run: FinishedRun, wanted: str | None) -> str | None:
    """By default the run's own, so that the figures mean what they did there."""
    labels = run.labels
    if wanted is not None and (len(labels) != 2 or wanted not in labels):
        raise UserError(f"--positive {wanted!r} must be one of two labels, not of {listed(labels)}")
    if len(labels) != 2:
        return None
    final = StoredRun.open(run.path).final()
    if final.bins:
        return wanted or usual_positive(final.labels, final.bins.values())
    return wanted or usual_positive(labels, [[{}, {}]])


def _share(correct: "pd.Series[bool]") -> float | None:
    return float(correct.mean()) if len(correct) else None


def _probability_figures(
    chances: pd.DataFrame, labels: "pd.Series[str]", positive: str | None
) -> dict[str, float | None]:
    """With two labels the Brier score is of one of them, as is usual, and else summed over all."""
    chances, truth = chances.align(pd.get_dummies(labels, dtype=float), axis=1, fill_value=0.0)
    halved = 1 if positive is None else 2
    figures: dict[str, float | None] = {
        "brier": float(np.square(chances - truth).to_numpy().sum(1).mean() / halved),
        "constant_brier": float(truth.var(ddof=0).sum() / halved),
    }
    if positive is not None and truth[positive].nunique() == 2:
        figures["auroc"] = float(roc_auc_score(truth[positive], chances[positive]))
    return figures


def _gap(rows: pd.DataFrame) -> Gap | None:
    if "group" not in rows:
        return None
    by_cell = rows[rows["group"] != ""].groupby(["label", "group"])["correct"]
    return overall_gap(by_cell.agg(correct="sum", total="size").reset_index())
