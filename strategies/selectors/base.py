"""The contract of a selector, and ranking with seeded ties."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fairness import Standing, Tracker


class Candidate(NamedTuple):
    """A client that is reachable now."""

    name: str
    task: int
    labels: tuple[str, ...]  # of that task
    samples: int


class Pick(NamedTuple):
    client: str
    reason: str


@dataclass(frozen=True)
class Ballot:
    round: int
    history: Tracker  # up to the previous round, on the data that `steer_on` names
    candidates: Sequence[Candidate]
    count: int
    rng: np.random.Generator


class Selector(ABC):
    """An entry of the `strategy` group: a frozen dataclass of options."""

    @property
    def watched_metrics(self) -> tuple[str, ...]:
        """The names that it will pass to `history.measure`, which are checked before a run."""
        return ()

    @abstractmethod
    def select(self, ballot: Ballot, state: dict[str, Any]) -> tuple[list[Pick], dict[str, Any]]:
        """The picks and the next state, which is JSON and empty at first. Changes neither input."""


def lowest(
    ballot: Ballot, measure: Callable[[Candidate, Standing], tuple[float, str]]
) -> list[Pick]:
    """Clients with no rows yet, then those that measure lowest, each with its reason."""
    ranked = []
    for candidate, tie in zip(
        ballot.candidates, ballot.rng.random(len(ballot.candidates)), strict=True
    ):
        standing = ballot.history.standing(candidate.name)
        value, reason = measure(candidate, standing) if standing else (-np.inf, "not evaluated yet")
        # Rounded, so that floating-point dust does not break a tie.
        ranked.append((round(float(value), 12), tie, Pick(candidate.name, reason)))
    return [pick for *_, pick in sorted(ranked)[: ballot.count]]


def rounds_waited(ballot: Ballot, standing: Standing) -> int:
    """Rounds since it last trained, or since it joined."""
    return ballot.round - 1 - (standing.last_selected or standing.first_round - 1)
