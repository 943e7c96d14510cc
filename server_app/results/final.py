"""This module computes what a run stores at its end, because its log alone cannot give it."""

from dataclasses import replace

from fairness import Metric, Tracker
from fairness.metrics import MetricError
from server_app.store.records import Final
from strategies.federation_state import FederationState


def final_results(federation: FederationState, history: Tracker) -> tuple[Final, list[str]]:
    """Return the contents of `final.json`, and why any of the user's metrics failed.

    A metric that fails is stored as undefined, since it must not cost the user the trained model.
    """
    assert federation.agreement is not None
    labels = federation.agreement.labels
    last = {name: each.last for name, each in sorted(federation.members.items()) if each.last}
    own = {name: evaluation.own for name, evaluation in last.items()}
    bins = {}
    if len(labels) == 2:
        bins = {name: evaluation.bins for name, evaluation in last.items() if evaluation.bins}
    metrics, errors = _measure(history)
    return Final(labels, own, dict(bins), metrics), errors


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
