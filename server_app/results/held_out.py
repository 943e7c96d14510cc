"""This module scores the shared model on the clients that took no part in the run."""

from collections.abc import Sequence

import numpy as np
import torch

from continual.data.scaling import prepare_inputs
from continual.data.types import HeldOutClient
from continual.prediction import BATCH, best_classes, class_scores
from continual.state import State
from server_app.store.records import HeldOutScores
from strategies.strategy import FairStrategy


def score_held_out(
    strategy: FairStrategy, clients: Sequence[HeldOutClient]
) -> dict[str, HeldOutScores]:
    """Return each client's scores. There are none while tuning, or without a shared model."""
    is_wanted = strategy.config.evaluate_on == "test" and strategy.method.has_shared_model
    if not is_wanted or not strategy.agreement.known:
        return {}
    return {client.name: _scores_of(strategy, client) for client in clients}


def _scores_of(strategy: FairStrategy, client: HeldOutClient) -> HeldOutScores:
    labels, known = strategy.agreement.labels, strategy.agreement.known
    scores = _deciding_scores(strategy, client.x)
    is_right = np.array(labels)[best_classes(scores, known)] == client.labels
    present, counts = np.unique(client.labels, return_counts=True)
    trained = [labels[number] for number in known]
    auroc = None
    if len(trained) == 2 and set(present) == set(trained):
        from sklearn.metrics import roc_auc_score  # it is slow to load

        margins = scores[:, known[1]] - scores[:, known[0]]
        auroc = float(roc_auc_score(client.labels == trained[1], margins))
    by_label = [is_right[client.labels == label].mean() for label in present]
    figures = {
        "held_out_accuracy": float(is_right.mean()),
        "held_out_constant_accuracy": float(counts.max() / counts.sum()),
        "held_out_balanced_accuracy": float(np.mean(by_label)),
        "held_out_auroc": auroc,
    }
    return HeldOutScores(len(is_right), int((~np.isin(client.labels, trained)).sum()), figures)


def _deciding_scores(strategy: FairStrategy, raw: np.ndarray) -> np.ndarray:
    """Return the shared model's scores for raw samples, as calibrated on the members' data."""
    method, setup, agreement = strategy.method, strategy.setup, strategy.agreement
    predictor = method.predictor(setup, method.release(strategy.server), State())
    batches = []
    for start in range(0, len(raw), BATCH):
        inputs = prepare_inputs(agreement.spec, raw[start : start + BATCH], agreement.scaling)
        features = method.encode(setup, torch.from_numpy(inputs).to(setup.device))
        batches.append(class_scores(predictor, features, 0))
    scores = np.concatenate(batches)
    calibration = strategy.federation.deciding_calibrations.get("shared")
    return calibration.deciding_scores(scores, agreement.known) if calibration else scores
