"""Picking the clients that pay off most of what the model owes, with a guaranteed longest wait."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conf.fields import Share, Weight, Whole
from fairness import Standing, Tracker
from strategies.selectors.base import Ballot, Candidate, Pick, Selector, rounds_waited


@dataclass(frozen=True)
class Debt(Selector):
    """The model owes each class its error, and more if the class's holders lag their peers.

    Clients are picked one at a time, by the largest claim:

        rounds waited
        + `debt_weight` × (mean debt of its current classes + mean debt of its earlier ones)
        + `task_weight` × (1 + mean debt of its current classes), until it trains in this task

    Each pick pays off `repayment` of its classes' debts, so the next one covers other classes.
    A client that stays reachable waits at most `max_wait` rounds, if there are enough picks.
    """

    debt_weight: Weight = 30.0
    task_weight: Weight = 30.0
    gap_weight: Weight = 20.0
    repayment: Share = 0.7
    max_wait: Whole | None = None

    def select(self, ballot: Ballot, state: dict[str, Any]) -> tuple[list[Pick], dict[str, Any]]:
        candidates = ballot.candidates
        standings = [ballot.history.standing(candidate.name) for candidate in candidates]
        pairs = list(zip(candidates, standings, strict=True))
        owed = self._class_debts(ballot)
        debts = np.array(list(owed.values()))
        holdings = [_holdings(candidate, standing) for candidate, standing in pairs]
        current, earlier = (_shares(labels, owed) for labels in zip(*holdings, strict=True))
        waited = np.array([rounds_waited(ballot, s) if s else 0 for s in standings])
        untrained = np.array([not s or s.last_selected_task != c.task for c, s in pairs])

        limit = self.max_wait
        if limit is None:
            limit = 2 * math.ceil(len(candidates) / ballot.count)
        due = _due(ballot, limit)
        # Newcomers outrank the overdue, and those outrank any claim.
        rank = np.array(
            [(1 + rounds_waited(ballot, s)) * (c.name in due) if s else np.inf for c, s in pairs],
            dtype=float,
        )
        ties, picks = ballot.rng.random(len(candidates)), []
        for _ in range(min(ballot.count, len(candidates))):
            now, before = current @ debts, earlier @ debts
            claims = waited + self.debt_weight * (now + before)
            claims += self.task_weight * untrained * (1 + now)
            best = np.lexsort((ties, claims.round(9), rank))[-1]
            reason = f"claim {claims[best]:.1f}: its classes are owed {now[best]:.2f}"
            if standings[best] is None:
                reason = "not evaluated yet"
            elif rank[best]:
                reason = f"waited {waited[best]} rounds; the limit is {limit}"
            picks.append(Pick(candidates[best].name, reason))
            debts[current[best] + earlier[best] > 0] *= 1 - self.repayment
            rank[best] = -np.inf
        return picks, state

    def _class_debts(self, ballot: Ballot) -> dict[str, float]:
        """For every class of a reachable client. One that nobody was evaluated on is owed 1."""
        gaps = _gaps(ballot.history)
        holders: dict[str, list[tuple[float, float]]] = {}
        for candidate in ballot.candidates:
            if standing := ballot.history.standing(candidate.name):
                weight = 1 + self.gap_weight * gaps.get(candidate.name, 0.0)
                for label, accuracy in standing.class_accuracy.items():
                    holders.setdefault(label, []).append((1 - accuracy, weight))
        debts = {label: 1.0 for candidate in ballot.candidates for label in candidate.labels}
        if holders:
            errors, weights = np.array([np.mean(rows, axis=0) for rows in holders.values()]).T
            debts |= dict(zip(holders, errors * weights / weights.mean(), strict=True))
        return dict(sorted(debts.items()))


def _holdings(candidate: Candidate, standing: Standing | None) -> tuple[set[str], set[str]]:
    """Its current classes and its earlier ones."""
    if standing is None:
        return set(candidate.labels), set()
    # The log's names, where it has them yet, tell the domains of one label apart.
    logged = standing.current_classes if standing.task == candidate.task else ()
    current = set(logged or candidate.labels)
    return current, standing.class_accuracy.keys() - current


def _shares(holdings: Sequence[Iterable[str]], labels: Iterable[str]) -> np.ndarray:
    """A row for each client, which averages over the labels that it holds."""
    column = {label: place for place, label in enumerate(labels)}
    held = np.zeros((len(holdings), len(column)))
    for row, own in zip(held, holdings, strict=True):
        row[[column[label] for label in own]] = 1
    return held / np.maximum(held.sum(1, keepdims=True), 1)


def _gaps(history: Tracker) -> dict[str, float]:
    """How far each client's accuracy is under the similarity-weighted mean of the others'."""
    if (last := history.last) is None:
        return {}
    # A starved client resembles nobody, and must not go unnoticed for that.
    weights = last.similarity + 1e-3
    np.fill_diagonal(weights, 0)
    peers = weights @ last.accuracy / np.maximum(weights.sum(1), 1e-12)
    return dict(zip(last.clients, np.maximum(peers - last.accuracy, 0).tolist(), strict=True))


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
