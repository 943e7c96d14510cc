"""A site calibrates a model on its own validation rows, where the server could not."""

import numpy as np
import torch

from client_app.protocol.requests import Agreement
from client_app.site.periods import Periods
from continual.calibration import Calibration, count_margins
from continual.calibration_fit import fit_calibration
from continual.data.scaling import prepare_inputs
from continual.methods.base import Method, Predictor, Setup
from continual.prediction import BATCH, class_scores

# Fewer validation rows than this would shift the answers by chance, so they set only the slope.
ROWS_FOR_OFFSETS = 50


def fit_at_site(
    method: Method, setup: Setup, predictor: Predictor, agreement: Agreement, periods: Periods
) -> Calibration | None:
    """Return a predictor's calibration, or None if no validation row has a label that it knows."""
    classes = {agreement.labels[number]: number for number in agreement.known}
    parts = [part for task in periods.tasks.values() for part in task if part.label in classes]
    scores, labels = [], []
    for part in parts:
        labels += [classes[part.label]] * part.count("validation")
        raw = part.raw("validation")
        for start in range(0, len(raw), BATCH):
            x = prepare_inputs(agreement.spec, raw[start : start + BATCH], agreement.scaling)
            features = method.encode(setup, torch.from_numpy(x).to(setup.device))
            scores.append(class_scores(predictor, features, 0))
    if not labels:
        return None
    counts = count_margins(np.concatenate(scores), np.array(labels), agreement.known)
    rows = periods.training_rows
    training = {number: rows[label] for label, number in classes.items()}
    may_change_answers = setup.kind != "task" and not method.answers_any_class
    with_offsets = may_change_answers and len(labels) >= ROWS_FOR_OFFSETS
    return fit_calibration([counts], len(labels), with_offsets, training)
