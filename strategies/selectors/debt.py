"""Picking the clients that the federation owes most, with a guaranteed longest wait."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from conf.fields import Weight, Whole
from fairness import Standing, Tracker
from strategies.selectors.base import Ballot, Candidate, Pick, Selector, lowest, rounds_waited

OVERDUE = 1e100  # ranks above any debt


@dataclass(frozen=True)
class Debt(Selector):
    """Each round adds to a client's debt, and training pays it off. It grows by

        1
        + `gap_weight`  × how far its accuracy is under that of the clients similar to it
        + `lack_weight` × the model's error on its current classes
        + `lack_weight` × (1 + that error), until it has trained in its current task.

    A client that stays reachable waits at most `max_wait` rounds, if there are enough picks.
    """

    gap_weight: Weight = 10.0
    lack_weight: Weight = 10.0
    max_wait: Whole | None = None

    def select(self, ballot: Ballot, state: dict[str, Any]) -> tuple[list[Pick], dict[str, Any]]:
        history, debts = ballot.history, dict(state.get("debts", {}))
        gaps, errors = _gaps(history), _class_errors(ballot)
        limit = self.max_wait
        if limit is None:
            limit = 2 * math.ceil(len(ballot.candidates) / ballot.count)
        due = _due(ballot, limit)

        def claim(candidate: Candidate, standing: Standing) -> tuple[float, str]:
            gap = gaps.get(candidate.name, 0.0)
            lack = sum(errors.get(label, 1.0) for label in candidate.labels) / len(candidate.labels)
            growth = 1 + self.gap_weight * gap + self.lack_weight * lack
            if standing.last_selected_task != candidate.task:
                growth += self.lack_weight * (1 + lack)
            debt = debts[candidate.name] = debts.get(candidate.name, 0.0) + growth
            if candidate.name in due:
                waited = rounds_waited(ballot, standing)
                return -OVERDUE * (1 + waited), f"waited {waited} rounds; the limit is {limit}"
            return (
                -debt,
                f"debt {debt:.1f}: {gap:.2f} under its peers, error {lack:.2f} on its task",
            )

        picks = lowest(ballot, claim)
        return picks, {"debts": debts | {pick.client: 0.0 for pick in picks}}


def _gaps(history: Tracker) -> dict[str, float]:
    """How far each client's accuracy is under the similarity-weighted mean of the others'."""
    if (last := history.last) is None:
        return {}
    # A starved client resembles nobody, and must not go unnoticed for that.
    weights = last.similarity + 1e-3
    np.fill_diagonal(weights, 0)
    peers = weights @ last.accuracy / np.maximum(weights.sum(1), 1e-12)
    return dict(zip(last.clients, np.maximum(peers - last.accuracy, 0).tolist(), strict=True))


def _class_errors(ballot: Ballot) -> dict[str, float]:
    """The model's mean error on each class that a reachable client was last evaluated on."""
    seen: dict[str, list[float]] = {}
    for candidate in ballot.candidates:
        if standing := ballot.history.standing(candidate.name):
            for label, accuracy in standing.class_accuracy.items():
                seen.setdefault(label, []).append(1 - accuracy)
    return {label: math.fsum(errors) / len(errors) for label, errors in seen.items()}


def _due(ballot: Ballot, limit: int) -> set[str]:
    """Those that must train now, so that the later rounds' picks can meet every deadline."""
    standings = [(c.name, ballot.history.standing(c.name)) for c in ballot.candidates]
    ties = ballot.rng.random(len(standings))
    queue = sorted(
        (max(0, limit - rounds_waited(ballot, standing)), tie, name)
        for (name, standing), tie in zip(standings, ties, strict=True)
        if standing
    )
    needed = (place - slack * ballot.count for place, (slack, *_) in enumerate(queue, 1))
    return {name for *_, name in queue[: max([0, *needed])]}
