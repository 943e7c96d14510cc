"""This module computes what a run stores at its end, because its log alone cannot give it."""

from dataclasses import replace

import numpy as np

from fairness import Metric, Tracker
from fairness.bins import Bins
from fairness.metrics import MetricError
from server_app.store.records import Final
from strategies.federation_state import FederationState, Member


def final_results(federation: FederationState, history: Tracker) -> tuple[Final, list[str]]:
    """Return the contents of `final.json`, and why any of the user's metrics failed.

    A metric that fails is stored as undefined, since it must not cost the user the trained model.
    """
    assert federation.agreement is not None
    labels = federation.agreement.labels
    last = {name: each.last for name, each in sorted(federation.members.items()) if each.last}
    own = {name: evaluation.own for name, evaluation in last.items()}
    bins: dict[str, Bins] = {}
    noise = {}
    if len(labels) == 2:
        bins = {name: evaluation.bins for name, evaluation in last.items() if evaluation.bins}
        for name, member in sorted(federation.members.items()):
            if found := _noisy_bins(member):
                bins[name], noise[name] = found
    metrics, errors = _measure(history)
    return Final(labels, own, bins, metrics, noise), errors


def _noisy_bins(member: Member) -> tuple[Bins, float] | None:
    """Return a private site's latest bins of all its test rows, and the deviation on each."""
    periods = [each.bins for _, each in sorted(member.scores.get("test", {}).items()) if each.bins]
    if not periods:
        return None
    # The axes are the answer, the margin, and whether the answer was right.
    counts = np.rint(np.sum([each.values for each in periods], axis=0)).reshape(2, -1, 2)
    bins: list[dict[int, int]] = [{}, {}]
    for (answer, margin, is_right), count in np.ndenumerate(counts):
        label = answer if is_right else 1 - answer
        bins[label][(margin + 1) * (1 if answer else -1)] = int(count)
    return bins, float(np.linalg.norm([each.deviation for each in periods]))


def _measure(history: Tracker) -> tuple[dict[str, tuple[Metric, float | None]], list[str]]:
    if not history.metrics:
        return {}, []
    audit, metrics, errors = history.audit(), {}, []
    for name, metric in audit.metrics.items():
        try:
            value = audit.figure(name)
        except MetricError as error:
            value = None
            errors.append(str(error))
        metrics[name] = (replace(metric, function=None), value)
    return metrics, errors
