"""This is the selector Oort (Lai et al., OSDI 2021), with the constants of its authors' code.

All clients count as equally fast, so the penalty for stragglers and its pacer are left out.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from faircfl.config.fields import Count, Share
from fairness import Standing
from strategies.selectors.base import (
    Candidate,
    Selection,
    SelectionContext,
    Selector,
    last_loss,
    lowest,
)

DECAY, LEAST_EXPLORATION = 0.95, 0.2  # of the share for untried clients, in each round
CLIPPED_ABOVE = 0.98  # utilities are clipped at this quantile
WINDOW = 5  # untried clients are drawn from this many times as many of the largest


@dataclass(frozen=True)
class Oort(Selector):
    """This selector draws clients by data size × loss, and keeps some picks for untried ones.

    Attributes:
        exploration: the share of the picks for untried clients at first. It decays to 0.2.
        cutoff: a client takes part in the draw if its score is at least this share of the best
            score among those for whom there is no pick.
        size_cap: a client counts as having at most this many samples. Set it to the method's
            local steps × batch size.
    """

    exploration: Share = 0.9
    cutoff: Share = 0.7
    size_cap: Count = 640

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        scores = self.scores(context)
        untried = {c.name: self._size(c) for c in context.candidates if c.name not in scores}
        share = self.exploration * DECAY**context.round
        share = max(share, min(self.exploration, LEAST_EXPLORATION))
        # Picks that one kind of client cannot fill go to the other kind.
        exploited = min(int(context.count * (1 - share)), len(scores))
        explored = min(context.count - exploited, len(untried))
        exploited = context.count - explored

        ranked = sorted(scores.values(), reverse=True)
        floor = self.cutoff * ranked[exploited] if exploited < len(ranked) else 0
        shuffled = context.rng.permutation(list(untried)).tolist()
        largest = sorted(shuffled, key=lambda name: -untried[name])[: WINDOW * explored]
        drawn = [
            *_drawn({name: untried[name] for name in largest}, explored, context.rng),
            *_drawn({n: s for n, s in scores.items() if s >= floor}, exploited, context.rng),
        ]
        places = {name: place for place, name in enumerate(drawn)}

        def place(candidate: Candidate, _: Standing) -> tuple[float, str]:
            name = candidate.name
            reason = f"score {scores[name]:.3f}" if name in scores else "never tried"
            return places.get(name, math.inf), reason

        return lowest(context, place), state

    def scores(self, context: SelectionContext) -> dict[str, float]:
        """Return each tried client's utility, scaled from 0 to 1, plus a bonus for staleness."""
        utilities, last_turns = {}, {}
        for candidate in context.candidates:
            name = candidate.name
            utilities[name] = float(self._size(candidate))  # untried clients set the scale too
            standing, loss = context.history.standing(name), last_loss(context, name)
            if standing and standing.last_selected and loss:
                utilities[name] *= max(loss[0], 0)
                last_turns[name] = standing.last_selected
        ordered = sorted(utilities.values())
        clip, least = ordered[int(len(ordered) * CLIPPED_ABOVE)], 0.999 * ordered[0]
        span = max(ordered[-1] - least, 1e-4)
        return {
            name: (min(utilities[name], clip) - least) / span
            + math.sqrt(0.1 * math.log(context.round) / turn)
            for name, turn in last_turns.items()
        }

    def _size(self, candidate: Candidate) -> int:
        return min(candidate.samples, self.size_cap)


def _drawn(weights: Mapping[str, float], count: int, rng: np.random.Generator) -> list[str]:
    """Draw without replacement, in proportion to the weights, by racing exponential clocks."""
    clocks = dict(zip(weights, rng.exponential(size=len(weights)), strict=True))
    return sorted(weights, key=lambda name: -weights[name] / clocks[name])[:count]
