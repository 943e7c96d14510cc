"""This module measures how well predictions match the labels of data that a model has not seen."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from continual.data.names import listed, natural_key
from continual.data.readers.image_folders import split_of
from continual.data.samples import TRAIN
from continual.data.tables.numbers import is_missing
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning
from faircfl.inference.finished import FinishedRun
from faircfl.inference.inputs import Inputs
from faircfl.inference.predictions import Predictions, respelt
from fairness import Metric
from fairness.bins import DETECTION_METRICS
from fairness.groups import Gap, overall_gap, wilson_interval
from fairness.wording import NO_GAP

Z_95 = 1.959964  # 95% of a normal distribution lies within this many deviations of its mean


def _error_metric(name: str) -> Metric:
    return Metric(name, scale=1, decimals=3, unit="", higher_is_better=False)


METRICS = {
    "accuracy": Metric("Accuracy"),
    "constant_accuracy": Metric("Always the commonest label"),
    "balanced_accuracy": Metric("Balanced accuracy"),
    **DETECTION_METRICS,
    "brier": _error_metric("Brier score"),
    "constant_brier": _error_metric("Brier score of the labels' shares"),
}


@dataclass(frozen=True)
class Evaluation:
    """An evaluation holds a model's scores on new, labelled data. `Model.evaluate` returns one.

    Attributes:
        rows: the number of rows that have a label. The others are skipped.
        figures: the scores over all those rows, each None where it is undefined. Shares run from
            0 to 1.

            - `accuracy`: the share of right answers.
            - `constant_accuracy`: that of always giving the data's commonest label.
            - `balanced_accuracy`: the mean of the labels' accuracies, as in scikit-learn.
            - `sensitivity`: the share of the `positive` label's rows that were found.
            - `precision`: the share of the `positive` answers that were right.
            - `auroc`: the area under the ROC curve of the `positive` label's probability.
            - `brier`: the probabilities' mean squared error. With two labels it is that of one
              of them, and with more it is summed over all.
            - `constant_brier`: that of always giving the labels' shares in the data.
        tables: the accuracy by `label`, and by `client`, `task` and `group` where the data has
            the run's column for them. Each table has the columns `rows`, `accuracy`, and `low`
            and `high` for Wilson's 95% interval.
        positive: the label that sensitivity and precision are about, or None unless the model
            has exactly two.
        gap: the widest gap between two groups' accuracy on one label, or None if no groups could
            be compared. Its `uncompared` names the labels and groups that it leaves out.
        notes: how the data was read and scored, and any reasons to doubt the scores.
        groups: the counts behind `gap`, with columns label, group, correct and total. It is None
            if the data has no column of groups.
    """

    rows: int
    figures: dict[str, float | None]
    tables: dict[str, pd.DataFrame]
    positive: str | None
    gap: Gap | None
    notes: tuple[Note, ...]
    groups: pd.DataFrame | None = None


def evaluate(
    run: FinishedRun, inputs: Inputs, predictions: Predictions, source: object, positive: str | None
) -> Evaluation:
    """Compare predictions with their rows' labels.

    Args:
        run: the run whose model made the predictions.
        inputs: the rows.
        predictions: the model's results for them.
        source: what the inputs were read from. The path of the training data gets a warning.
        positive: the label that sensitivity and precision are about, or None for the run's own.

    Raises:
        UserError: if no row has a label that the model knows, or `positive` is not one of two.
    """
    if "label" not in inputs.roles:
        column = run.config.data.get("label")
        where = f"a column {column!r} (data.label)" if column else "class folders, y, or text;label"
        raise UserError(f"The data has no labels to compare with. It needs {where}.")
    rows = pd.DataFrame(inputs.roles | {"answer": predictions.answers})
    rows["label"] = respelt(inputs.roles["label"], run.labels)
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

    rows["correct"] = rows["label"] == rows["answer"]
    rows = rows[has_label]
    tables = {role: _accuracy_by(rows, role) for role in inputs.roles}
    figures: dict[str, float | None] = dict.fromkeys(METRICS) | {
        "accuracy": float(rows["correct"].mean()),
        "constant_accuracy": float(tables["label"]["rows"].max() / len(rows)),
        "balanced_accuracy": float(tables["label"]["accuracy"].mean()),
    }
    positive = positive_label(run, positive)
    if positive is not None:
        figures["sensitivity"] = _accuracy(rows[rows["label"] == positive])
        figures["precision"] = _accuracy(rows[rows["answer"] == positive])
    if predictions.probabilities is not None:
        probabilities = predictions.probabilities[has_label].dropna()  # some have no answer
        if len(probabilities):
            figures |= _probability_figures(
                probabilities, rows["label"][probabilities.index], positive
            )
    groups, gap = None, None
    if "group" in rows:
        groups = _group_counts(rows)
        gap = overall_gap(groups, [*run.labels, *tables["label"].index])
        if gap is None:
            notes.append(warning(NO_GAP))
    return Evaluation(len(rows), figures, tables, positive, gap, tuple(notes), groups)


def _label_notes(
    labels: "pd.Series[str]", has_label: "pd.Series[bool]", is_known: "pd.Series[bool]"
) -> list[Note]:
    """Return warnings of the rows whose label is missing, or new to the model."""
    notes = []
    if skipped := int((~has_label).sum()):
        notes.append(warning(f"Skipped {skipped:,} rows with no label."))
    new_labels = labels[has_label & ~is_known]
    if len(new_labels):
        notes.append(
            warning(
                f"{len(new_labels):,} rows have a label that the model never trained on, and count "
                f"as wrong: {listed(new_labels.unique(), 5)}."
            )
        )
    return notes


def _is_training_data(run: FinishedRun, source: object) -> bool:
    """Return whether a path is among the run's data, not held out, and no newer than its model."""
    trained_on = run.config.data.get("path")
    if not isinstance(source, str | Path) or trained_on is None:
        return False
    path, root = Path(source).expanduser().resolve(), Path(trained_on).resolve()
    if not path.is_relative_to(root):
        return False
    splits = [split_of(Path(part)) for part in path.relative_to(root).parts]
    is_held_out = any(split not in (None, TRAIN) for split in splits)
    return not is_held_out and path.stat().st_mtime <= run.origin.path.stat().st_mtime


def _accuracy(rows: pd.DataFrame) -> float | None:
    return float(rows["correct"].mean()) if len(rows) else None


def _accuracy_by(rows: pd.DataFrame, role: str) -> pd.DataFrame:
    """Return the table of `Evaluation.tables` for one role, in natural order."""
    table = rows.groupby(role)["correct"].agg(rows="size", accuracy="mean")
    table["low"], table["high"] = wilson_interval(table["accuracy"], table["rows"], Z_95)
    return table.loc[sorted(table.index, key=natural_key)]


def positive_label(run: FinishedRun, chosen: str | None) -> str | None:
    """Return the chosen label, or else the run's own, so that figures mean what they did there."""
    labels = run.labels
    if chosen is not None and (len(labels) != 2 or chosen not in labels):
        raise UserError(f"--positive {chosen!r} must be one of two labels, not of {listed(labels)}")
    if len(labels) != 2:
        return None
    return chosen or run.origin.usual_positive(labels)


def _probability_figures(
    probabilities: pd.DataFrame, labels: "pd.Series[str]", positive: str | None
) -> dict[str, float | None]:
    """Return the two Brier scores, and the AUROC where it is defined."""
    one_hot = pd.get_dummies(labels, dtype=float)
    probabilities, truth = probabilities.align(one_hot, axis=1, fill_value=0.0)
    brier = np.square(probabilities - truth).to_numpy().sum(1).mean()
    constant_brier = truth.var(ddof=0).sum()
    auroc = None
    if positive is not None:
        # Two labels' errors are equal, and it is usual to count only one of them.
        brier, constant_brier = brier / 2, constant_brier / 2
        if truth[positive].nunique() == 2:
            auroc = float(roc_auc_score(truth[positive], probabilities[positive]))
    return {"brier": float(brier), "constant_brier": float(constant_brier), "auroc": auroc}


def _group_counts(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `Evaluation.groups`, leaving out the rows whose group is empty."""
    correct = rows[rows["group"] != ""].groupby(["label", "group"])["correct"]
    return correct.agg(correct="sum", total="size").reset_index()
