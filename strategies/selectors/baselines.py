"""These selectors ignore how the clients fare."""

from dataclasses import dataclass
from typing import Any

from fairness import Standing
from strategies.selectors.base import (
    Candidate,
    Pick,
    Selection,
    SelectionContext,
    Selector,
    lowest,
    rounds_waited,
)


@dataclass(frozen=True)
class Random(Selector):
    """This selector gives every candidate the same chance."""

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        drawn = context.rng.permutation(len(context.candidates))[: context.count]
        return [Pick(context.candidates[index].name, "drawn at random") for index in drawn], state


@dataclass(frozen=True)
class RoundRobin(Selector):
    """This selector lets clients take turns. One that was away keeps its place in the queue."""

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        turns = dict(state.get("turns", {}))  # each client's last turn, numbered over all picks

        def place(candidate: Candidate, standing: Standing) -> tuple[float, str]:
            waited = rounds_waited(context, standing)
            return turns.get(candidate.name, -1), f"its turn, after waiting {waited} rounds"

        picks = lowest(context, place)
        last = max(turns.values(), default=-1)
        turns |= {pick.client: last + number for number, pick in enumerate(picks, 1)}
        return picks, {"turns": turns}


@dataclass(frozen=True)
class Everyone(Selector):
    """This selector picks every candidate, however many picks a round is meant to have."""

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        return [Pick(candidate.name, "everyone trains") for candidate in context.candidates], state
