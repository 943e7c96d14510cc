"""The released forms of three selectors, which stored runs and older programs name.

The error rate stands in for the loss. The `strategy` group names the forms that follow the sources.
"""

import math
from dataclasses import dataclass
from typing import Any

from faircfl.config.fields import Count, Share, Weight
from fairness import Standing
from strategies.selectors.base import Candidate, Selection, SelectionContext, Selector, lowest
from strategies.selectors.fairfedcs import by_reputation
from strategies.selectors.power_of_choice import draw_shortlist
from strategies.selectors.ucb import Ucb as Ucb, last_gain

OORT_DECAY, OORT_LEAST_EXPLORATION = 0.98, 0.2


@dataclass(frozen=True)
class PowerOfChoice(Selector):
    """Cho, Wang and Joshi (arXiv 2010.01243): the worst of a shortlist drawn by data size."""

    # None is twice the picks, or halfway to all clients if that is fewer
    shortlist: Count | None = None

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        usual = min(2 * context.count, (len(context.candidates) + context.count) // 2)
        listed = draw_shortlist(context, self.shortlist or usual)

        def error(candidate: Candidate, standing: Standing) -> tuple[float, str]:
            reason = f"error {1 - standing.accuracy:.3f}, on a shortlist of {len(listed)}"
            return (standing.accuracy if candidate.name in listed else math.inf), reason

        return lowest(context, error), state


@dataclass(frozen=True)
class Oort(Selector):
    """Lai et al. (OSDI 2021): data size × loss, with a bonus for stale knowledge of a client.

    All clients count as equally fast, so the penalty for stragglers is left out.
    """

    # the first share of the picks for clients that never trained; it decays to 0.2
    exploration: Share = 0.9
    # clients within this share of the last place's utility take part in the draw
    cutoff: Share = 0.95

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        standings = {c.name: context.history.standing(c.name) for c in context.candidates}
        tried = {
            c.name: (c.samples * (1 - s.accuracy), s.last_selected)
            for c in context.candidates
            if (s := standings[c.name]) and s.last_selected
        }
        largest = max((utility for utility, _ in tried.values()), default=0) or 1
        utility = {
            name: value / largest + math.sqrt(0.1 * math.log(context.round) / last)
            for name, (value, last) in tried.items()
        }
        untried = [name for name in standings if name not in tried]
        decayed = self.exploration * OORT_DECAY ** (context.round - 1)
        share = max(decayed, min(self.exploration, OORT_LEAST_EXPLORATION))
        explored = set(context.rng.permutation(untried)[: math.ceil(share * context.count)])
        # The rest are drawn by utility from those near the best.
        best = sorted(utility.values(), reverse=True)[: max(1, context.count - len(explored))]
        floor = self.cutoff * min(best, default=0)
        clocks = dict(zip(standings, context.rng.exponential(size=len(standings)), strict=True))

        def place(candidate: Candidate, _: Standing) -> tuple[float, str]:
            if (value := utility.get(candidate.name)) is None:
                return (-1 if candidate.name in explored else math.inf), "never tried"
            drawn = clocks[candidate.name] / value if value >= floor else math.inf
            return drawn, f"utility {value:.3f}"

        return lowest(context, place), state


@dataclass(frozen=True)
class FairFedCs(Selector):
    """Shi et al. (arXiv 2307.10738): reputation, plus a queue that grows while a client waits.

    The server has no data for Shapley values, so a turn counts as good if accuracy did not fall.
    """

    reputation_weight: Weight = 0.6  # against the queue

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        gains, seen = last_gain(context, state)
        picks, records = by_reputation(context, state, gains, self.reputation_weight)
        return picks, seen | records
