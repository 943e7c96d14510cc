"""This module says what a selector sees and returns, and has helpers for writing one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from faircfl.core.errors import UserError
from fairness import Standing, Tracker


class Candidate(NamedTuple):
    """A candidate is a client that is reachable now.

    Attributes:
        name: the client's name.
        task: the number of its current task, from 1.
        labels: the labels of that task.
        samples: the number of its training samples in that task.
    """

    name: str
    task: int
    labels: tuple[str, ...]
    samples: int


class Pick(NamedTuple):
    """A pick names a `client` that trains in this round, with a `reason` for people to read."""

    client: str
    reason: str


Selection = tuple[list[Pick], dict[str, Any]]  # the picks, and the selector's next state


@dataclass(frozen=True)
class SelectionContext:
    """The context is all that a selector may know.

    Attributes:
        round: the number of the round that is being picked for, from 1.
        history: the scores up to the previous round, on the data that `steer_on` names.
        candidates: the clients that may be picked.
        count: how many picks the round is meant to have.
        rng: a generator that is seeded for this round.
        losses: each client's training loss when it last trained, under a method that has one.
    """

    round: int
    history: Tracker
    candidates: Sequence[Candidate]
    count: int
    rng: np.random.Generator
    losses: Mapping[str, float] = field(default_factory=dict)


class Selector(ABC):
    """This is the base of every selector. Subclass it as a frozen dataclass of options."""

    @property
    def watched_metrics(self) -> tuple[str, ...]:
        """These are the names that it will pass to `history.measure`. A run checks them first."""
        return ()

    @abstractmethod
    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        """Pick the clients that train in this round, without changing either argument.

        Args:
            context: the candidates, and how they have fared so far.
            state: what this method returned last time, or an empty dictionary at first.

        Returns:
            The picks, and the next state, which JSON must be able to hold.
        """


def checked_picks(
    selector: Selector, context: SelectionContext, state: dict[str, Any], reachable: Container[str]
) -> Selection:
    """Call `select`, and raise `UserError` unless it returns picks that are all `reachable`."""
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
    """Pick the candidates that measure lowest, and break ties at random.

    Args:
        context: the selector's context.
        measure: takes a candidate and its standing, and returns its value and the reason to give
            if it is picked. It is not called for a client that has never been evaluated.

    Returns:
        `context.count` picks. Clients that have never been evaluated come first.
    """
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
    """Return a client's last training loss, or its error rate under a method that has no loss.

    The value comes with a few words that say which it is. None means that it has neither yet.
    """
    if client in context.losses:
        return context.losses[client], f"loss {context.losses[client]:.3f}"
    if context.losses or (standing := context.history.standing(client)) is None:
        return None
    return 1 - standing.accuracy, f"error {1 - standing.accuracy:.3f}"


def rounds_waited(context: SelectionContext, standing: Standing) -> int:
    """Return the rounds since the client with this `standing` last trained, or else joined."""
    return context.round - 1 - (standing.last_selected or standing.first_round - 1)
