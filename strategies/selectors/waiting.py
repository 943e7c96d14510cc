"""This module bounds the wait of each client, for selectors that pick by the largest claim."""

import math

import numpy as np

from faircfl.core.wording import counted
from strategies.selectors.base import SelectionContext, rounds_waited

NEVER = 10**9  # rounds; a longer limit could overflow


class Queue:
    """A queue hands out a round's candidates, and lets the urgent ones pass any claim.

    First come the clients that have never been evaluated. Next come those that must train now, if
    nobody is to wait longer than the limit. Where the run ends before everybody could have had a
    turn, the default limit is never reached, and so costs no picks.

    Args:
        context: the selector's context. Candidates are named by their places in it.
        max_wait: the limit in rounds. None is twice the time that taking turns needs.

    Attributes:
        waited: the rounds that each candidate has waited.
    """

    def __init__(self, context: SelectionContext, max_wait: int | None) -> None:
        standings = [context.history.standing(each.name) for each in context.candidates]
        self.waited = np.array([rounds_waited(context, each) if each else 0 for each in standings])
        self._is_new = np.array([each is None for each in standings], dtype=bool)
        turns = math.ceil(len(standings) / context.count)
        self._limit = 2 * turns if max_wait is None else min(max_wait, NEVER)
        self._is_due = self._due(context)
        self._urgency = np.where(self._is_new, np.inf, np.where(self._is_due, 1 + self.waited, 0))

    def take(self, claims: np.ndarray, ties: np.ndarray) -> int:
        """Remove and return the next candidate: by urgency, then by `claims`, then by `ties`."""
        # Rounded, so that floating-point dust does not break a tie.
        best = int(np.lexsort((ties, claims.round(9), self._urgency))[-1])
        self._urgency[best] = -np.inf
        return best

    def reason(self, candidate: int) -> str | None:
        """Return why a candidate is urgent, or None if it is not."""
        if self._is_new[candidate]:
            return "not evaluated yet"
        if self._is_due[candidate]:
            waited = counted(self.waited[candidate], "round")
            return f"it has waited {waited}; the limit is {self._limit}"
        return None

    def _due(self, context: SelectionContext) -> np.ndarray:
        """Return who must train now, so that the later rounds' picks can meet every deadline."""
        rounds_left = np.maximum(0, self._limit - self.waited)
        order = np.lexsort((context.rng.random(len(rounds_left)), rounds_left))
        order = order[~self._is_new[order]]
        # The first few clients must all train by the deadline of the last of them. As many as the
        # later rounds before that deadline have no picks for must train now.
        excess = np.arange(1, len(order) + 1) - rounds_left[order] * context.count
        is_due = np.zeros(len(rounds_left), dtype=bool)
        is_due[order[: excess.max(initial=0)]] = True
        return is_due
