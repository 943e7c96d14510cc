"""This module says what a selector sees and returns, and has helpers for writing one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fairness import Standing, Tracker


class Candidate(NamedTuple):
    """A candidate is a client that is reachable now.

    Attributes:
        name: the client's name.
        task: the number of its current task, from 1.
        labels: the labels of that task.
        samples: the number of its training samples in that task.
        label_samples: how many of those have each of `labels`, if that is known. Under privacy,
            both counts are noisy.
    """

    name: str
    task: int
    labels: tuple[str, ...]
    samples: int
    label_samples: tuple[int, ...] = ()

    @property
    def samples_by_label(self) -> dict[str, float]:
        """These are its training samples of each label. If unknown, they are taken to be equal."""
        if self.label_samples:
            return dict(zip(self.labels, self.label_samples, strict=True))
        return {label: self.samples / len(self.labels) for label in self.labels}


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


@dataclass(frozen=True)
class Outcome:
    """An outcome is what a selector is told once a round has been scored.

    Attributes:
        round: the number of that round.
        history: the scores up to and including it, on the data that `steer_on` names.
        trained: the clients whose updates were used, each with the task that it trained on. They
            differ from the picks if a client failed, or the selector was overruled.
    """

    round: int
    history: Tracker
    trained: Sequence[Candidate]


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
            state: the latest state that this method or `observe` returned. At first it is empty.

        Returns:
            The picks, and the next state, which JSON must be able to hold.
        """

    def observe(self, outcome: Outcome, state: dict[str, Any]) -> dict[str, Any]:
        """Learn from a round that has been scored, without changing either argument.

        It is called after every round, the last one too. By default it learns nothing.

        Args:
            outcome: who trained, and how all have fared.
            state: as for `select`. If the round could not train, its `select` is forgotten.

        Returns:
            The next state. After the last round it is the run's `selector_state`.
        """
        return state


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
