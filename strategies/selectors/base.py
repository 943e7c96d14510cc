"""The contract of a selector, and ranking with seeded ties."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from faircfl.core.errors import UserError
from fairness import Standing, Tracker


class Candidate(NamedTuple):
    """A client that is reachable now."""

    name: str
    task: int
    labels: tuple[str, ...]  # of that task
    samples: int


class Pick(NamedTuple):
    """A client that trains in this round, and why."""

    client: str
    reason: str


Selection = tuple[list[Pick], dict[str, Any]]  # the picks, and the selector's next state


@dataclass(frozen=True)
class SelectionContext:
    """All that a selector may know."""

    round: int
    history: Tracker  # up to the previous round, on the data that `steer_on` names
    candidates: Sequence[Candidate]
    count: int  # of picks that the round is meant to have
    rng: np.random.Generator
    # Each client's training loss when it last trained, under a method that has one.
    losses: Mapping[str, float] = field(default_factory=dict)


class Selector(ABC):
    """An entry of the `strategy` group: a frozen dataclass of options."""

    @property
    def watched_metrics(self) -> tuple[str, ...]:
        """The names that it will pass to `history.measure`, which are checked before a run."""
        return ()

    @abstractmethod
    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        """The state is JSON, and empty at first. Changes neither input."""


def checked_picks(
    selector: Selector, context: SelectionContext, state: dict[str, Any], reachable: Container[str]
) -> Selection:
    """`select`, with a message for the slips that a new selector makes."""
    name, answer = type(selector).__name__, selector.select(context, state)
    try:
        picks, state = answer
        picks = [Pick(pick.client, pick.reason) for pick in picks]
    except (AttributeError, TypeError, ValueError):
        raise UserError(
            f"{name}.select must return a list of Pick and a state, not {answer!r:.200}"
        ) from None
    if strangers := [pick.client for pick in picks if pick.client not in reachable]:
        raise UserError(f"{name} picked {strangers[0]!r}, which is not a candidate")
    return picks, state


def lowest(
    context: SelectionContext, measure: Callable[[Candidate, Standing], tuple[float, str]]
) -> list[Pick]:
    """Clients with no rows yet, then those that measure lowest, each with its reason."""
    ranked = []
    for candidate, tie in zip(
        context.candidates, context.rng.random(len(context.candidates)), strict=True
    ):
        standing = context.history.standing(candidate.name)
        value, reason = measure(candidate, standing) if standing else (-np.inf, "not evaluated yet")
        # Rounded, so that floating-point dust does not break a tie.
        ranked.append((round(float(value), 12), tie, Pick(candidate.name, reason)))
    return [pick for *_, pick in sorted(ranked)[: context.count]]


def last_loss(context: SelectionContext, client: str) -> tuple[float, str] | None:
    """Its training loss in its last turn, or its error rate under a method that has no loss.

    The text says which. None if the client has no such value yet.
    """
    if client in context.losses:
        return context.losses[client], f"loss {context.losses[client]:.3f}"
    if context.losses or (standing := context.history.standing(client)) is None:
        return None
    return 1 - standing.accuracy, f"error {1 - standing.accuracy:.3f}"


def rounds_waited(context: SelectionContext, standing: Standing) -> int:
    """Rounds since it last trained, or since it joined."""
    return context.round - 1 - (standing.last_selected or standing.first_round - 1)
