"""This module is Power-of-Choice (Cho, Wang and Joshi, arXiv 2010.01243), in its form rpow-d."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from faircfl.config.fields import Count
from fairness import Standing
from strategies.selectors.base import (
    Candidate,
    Selection,
    SelectionContext,
    Selector,
    last_loss,
    lowest,
)


@dataclass(frozen=True)
class PowerOfChoice(Selector):
    """This selector draws a shortlist by data size, and picks the highest last losses on it.

    Attributes:
        shortlist: its length. None is twice the picks, or halfway to all clients if that is fewer.
    """

    shortlist: Count | None = None

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        usual = min(2 * context.count, (len(context.candidates) + context.count + 1) // 2)
        listed = _draw_shortlist(context, self.shortlist or usual)

        def place(candidate: Candidate, _: Standing) -> tuple[float, str]:
            loss, text = last_loss(context, candidate.name) or (math.inf, "no loss yet")
            rank = -loss if candidate.name in listed else math.inf
            return rank, f"{text}, on a shortlist of {len(listed)}"

        return lowest(context, place), state


def _draw_shortlist(context: SelectionContext, length: int) -> set[str]:
    """Draw clients in proportion to their samples, and no fewer than the round has picks."""
    candidates = context.candidates
    sizes = np.array([candidate.samples for candidate in candidates])
    length = min(max(length, context.count), len(candidates))
    drawn = context.rng.choice(len(candidates), length, replace=False, p=sizes / sizes.sum())
    return {candidates[index].name for index in drawn}
