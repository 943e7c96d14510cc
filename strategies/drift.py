"""These functions warn that a client's new task is unlike its earlier ones."""

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import NormalDist

import scipy  # its statistics take long to load, so they do on first use

from continual.data.names import listed
from fairness.noise import SCORE_NOISE, TOTAL_NOISE, estimate
from strategies.scored_period import Scoring
from strategies.screening import summed

# A drop must be worth acting on, and rare enough by chance for a year of many sites' months.
LEAST_DROP, CHANCE = 0.05, 0.001


def column_warnings(columns: Sequence[str], period: str | None) -> list[str]:
    """Return a warning that names the columns which a client found shifted, if there are any."""
    return [f"In {period}, these columns have shifted: {listed(columns)}."] if columns else []


def accuracy_warnings(
    before: tuple[int, int],
    preview: Mapping[str, tuple[int, int]],
    labels: Collection[str],
    period: str | None,
) -> list[str]:
    """Return a warning if the model does clearly worse on the new task than on the earlier ones.

    Args:
        before: the correct answers and the samples of the client's last evaluation.
        preview: the same counts on the new task before training on it, by logged class.
        labels: the new task's labels.
        period: the new task's name.
    """
    # A class is logged under its bare label only when it is new, and that is no drift.
    returning = [tally for name, tally in preview.items() if name not in labels]
    right, total = summed(returning)
    if not (total and before[1]):
        return []
    was, now = before[0] / before[1], right / total
    table = [[right, total - right], [before[0], before[1] - before[0]]]
    if (
        was - now < LEAST_DROP
        or scipy.stats.fisher_exact(table, alternative="less").pvalue > CHANCE
    ):
        return []
    return [_fell(period, was, now)]


def noisy_accuracy_warnings(
    before: Sequence[Scoring], preview: Scoring, labels: Collection[str], period: str | None
) -> list[str]:
    """Return the warning of `accuracy_warnings`, if neither chance nor noise explains the drop.

    Args:
        before: the latest scoring of each of the client's earlier periods.
        preview: that of the new period, before training on it.
        labels: the new period's labels.
        period: its name.
    """
    returning = [cell for cell in preview.cells if cell.name not in labels]
    if not (before and returning):
        return []
    was, was_doubt = _noisy_accuracy(before)
    now, now_doubt = _noisy_accuracy([preview.model_copy(update={"cells": returning})])
    least = max(LEAST_DROP, NormalDist().inv_cdf(1 - CHANCE) * math.hypot(was_doubt, now_doubt))
    return [_fell(period, was, now)] if was - now >= least else []


def _noisy_accuracy(scorings: Sequence[Scoring]) -> tuple[float, float]:
    """Return a pooled accuracy, and its deviation by noise and sampling together."""
    correct, total = summed((c.correct, c.total) for each in scorings for c in each.cells)
    counts = {"correct": float(correct), "total": float(total)}
    for noise in (SCORE_NOISE, TOTAL_NOISE):
        counts[noise] = math.sqrt(sum(len(s.cells) * getattr(s, noise) ** 2 for s in scorings))
    found = estimate(counts)
    accuracy = float(found.accuracy)
    sampling = math.sqrt(accuracy * (1 - accuracy) / max(total, 1))
    return accuracy, math.hypot(float(found.deviation + found.bias), sampling)


def _fell(period: str | None, was: float, now: float) -> str:
    return f"In {period}, accuracy before training fell to {now:.0%}, from {was:.0%} until then."
