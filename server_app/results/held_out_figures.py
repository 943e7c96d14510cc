"""This module names the figures of held-out clients, for readers that do not load torch."""

from collections.abc import Sequence

import numpy as np

from fairness import Metric
from server_app.store.records import HeldOutScores

HELD_OUT_METRICS = {
    "held_out_accuracy": Metric("Held out: accuracy"),
    "held_out_constant_accuracy": Metric("Held out: always the commonest label"),
    "held_out_balanced_accuracy": Metric("Held out: balanced accuracy"),
    "held_out_auroc": Metric("Held out: AUROC", scale=1, decimals=3, unit=""),
}


def mean_figures(scores: Sequence[HeldOutScores]) -> dict[str, float | None]:
    """Return each figure's mean over the clients, or None unless it is defined for them all."""
    figures: dict[str, float | None] = {}
    for name in HELD_OUT_METRICS:
        values = [value for each in scores if (value := each.figures.get(name)) is not None]
        figures[name] = float(np.mean(values)) if values and len(values) == len(scores) else None
    return figures
