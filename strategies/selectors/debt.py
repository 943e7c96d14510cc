"""The `debt` selector favours the classes that the model serves worst, and bounds each wait."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from faircfl.config.fields import Share, Weight, Whole
from faircfl.core.wording import counted
from fairness import Standing
from strategies.selectors.base import (
    Candidate,
    Pick,
    Selection,
    SelectionContext,
    Selector,
)
from strategies.selectors.waiting import Queue


@dataclass(frozen=True)
class Debt(Selector):
    """This selector picks the clients whose classes the model serves worst.

    The model owes each class a debt, which is its error on that class. Clients are picked
    one at a time, by the largest claim:

        rounds waited
        + `debt_weight` × (mean debt of its current classes + mean debt of its earlier ones)
        + `task_weight` × (1 + mean debt of its current classes), until it trains in this task

    Each pick pays off `repayment` of its classes' debts, so the next one covers other classes.
    A client that stays reachable waits at most `max_wait` rounds, if there are enough picks.

    Attributes:
        debt_weight: what the debts of a client's classes count, against one round of waiting.
        task_weight: what it counts that a client has not trained in its current task yet.
        repayment: the share of its classes' debts that a pick pays off within the round.
        max_wait: the longest wait in rounds. None is twice the time that taking turns needs.
    """

    debt_weight: Weight = 30.0
    task_weight: Weight = 30.0
    repayment: Share = 0.7
    max_wait: Whole | None = None

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        candidates = context.candidates
        standings = [context.history.standing(candidate.name) for candidate in candidates]
        pairs = list(zip(candidates, standings, strict=True))
        debt_by_class = _class_debts(context)
        debts = np.array(list(debt_by_class.values()))
        holdings = [_holdings(candidate, standing) for candidate, standing in pairs]
        current = _shares([now for now, _ in holdings], debt_by_class)
        earlier = _shares([before for _, before in holdings], debt_by_class)
        untrained = np.array([_is_untrained(*pair) for pair in pairs])

        queue = Queue(context, self.max_wait)
        ties, picks = context.rng.random(len(candidates)), []
        for _ in range(min(context.count, len(candidates))):
            current_debt, earlier_debt = current @ debts, earlier @ debts
            claims = queue.waited + self.debt_weight * (current_debt + earlier_debt)
            claims += np.where(untrained, self.task_weight * (1 + current_debt), 0.0)
            best = queue.take(claims, ties)
            reason = queue.reason(best) or _reason(
                queue.waited[best], untrained[best], current_debt[best], earlier_debt[best]
            )
            picks.append(Pick(candidates[best].name, reason))
            debts[current[best] + earlier[best] > 0] *= 1 - self.repayment
        return picks, state


def _is_untrained(candidate: Candidate, standing: Standing | None) -> bool:
    """Return whether the client has yet to train in its current task."""
    return standing is None or standing.last_selected_task != candidate.task


def _reason(waited: int, is_untrained: bool, current_debt: float, earlier_debt: float) -> str:
    """Return the parts of a client's claim that count for anything, in words."""
    parts = {
        "it has not trained in this task": is_untrained,
        f"its current classes are owed {current_debt:.2f}": round(current_debt, 2),
        f"its earlier classes are owed {earlier_debt:.2f}": round(earlier_debt, 2),
        f"it has waited {counted(waited, 'round')}": waited,
    }
    return "; ".join(text for text, counts in parts.items() if counts) or "no claim is larger"


def _class_debts(context: SelectionContext) -> dict[str, float]:
    """Return the mean error on each candidate's classes, or 1 where nobody was evaluated."""
    errors: dict[str, list[float]] = {}
    for candidate in context.candidates:
        if standing := context.history.standing(candidate.name):
            for label, accuracy in standing.class_accuracy.items():
                errors.setdefault(label, []).append(1 - accuracy)
    labels = set(errors).union(*(candidate.labels for candidate in context.candidates))
    return {label: fmean(errors.get(label, [1.0])) for label in sorted(labels)}


def _holdings(candidate: Candidate, standing: Standing | None) -> tuple[set[str], set[str]]:
    """Return the client's current classes, and its earlier ones."""
    if standing is None:
        return set(candidate.labels), set()
    # A returning label has a debt of its own under its logged name, such as `7@rotated30`.
    logged = standing.current_classes if standing.task == candidate.task else ()
    current = set(logged or candidate.labels)
    return current, standing.class_accuracy.keys() - current


def _shares(holdings: Sequence[Iterable[str]], labels: Iterable[str]) -> np.ndarray:
    """Return a matrix whose row for each client averages over the labels that it holds."""
    column = {label: place for place, label in enumerate(labels)}
    held = np.zeros((len(holdings), len(column)))
    for row, own in zip(held, holdings, strict=True):
        row[[column[label] for label in own]] = 1
    return held / np.maximum(held.sum(1, keepdims=True), 1)
