"""This module treats selection as a bandit problem, in which each client is an arm."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from faircfl.config.fields import Share, Weight
from fairness import Standing
from strategies.selectors.base import Candidate, Selection, SelectionContext, Selector, lowest


@dataclass(frozen=True)
class Ucb(Selector):
    """This selector picks the highest upper confidence bounds on a client's reward.

    The reward is the federation's gain in accuracy in a round in which the client trained.

    Attributes:
        exploration: the factor of the bonus for uncertainty, on the scale of such a gain.
        discount: how much of its past rewards and turns a client keeps in each round.
    """

    exploration: Weight = 0.1
    discount: Share = 0.9

    def select(self, context: SelectionContext, state: dict[str, Any]) -> Selection:
        gains, seen = _last_gain(context, state)
        arms = {
            client: [self.discount * pulls, self.discount * reward]
            for client, (pulls, reward) in state.get("arms", {}).items()
        }
        for client, gain in gains.items():
            pulls, reward = arms.get(client, (0.0, 0.0))
            arms[client] = [pulls + 1, reward + gain]
        horizon = math.log1p(math.fsum(pulls for pulls, _ in arms.values()))

        def bound(candidate: Candidate, _: Standing) -> tuple[float, str]:
            pulls, reward = arms.get(candidate.name, (0.0, 0.0))
            if not pulls:
                return -np.finfo(float).max, "never tried"
            bonus = self.exploration * math.sqrt(2 * horizon / pulls)
            return -(reward / pulls + bonus), f"mean gain {reward / pulls:+.3f}, bonus {bonus:.3f}"

        return lowest(context, bound), seen | {"arms": arms}


def _last_gain(
    context: SelectionContext, state: dict[str, Any]
) -> tuple[dict[str, float], dict[str, Any]]:
    """Return the reward of each client that trained in the last round, and what to remember."""
    last = context.history.last
    if last is None or last.round == state.get("round"):
        return {}, {key: state[key] for key in ("round", "accuracy") if key in state}
    accuracy = float(np.mean(last.accuracy))
    gain = accuracy - state.get("accuracy", 0.0)
    standings = {client: context.history.standing(client) for client in last.clients}
    gains = {c: gain for c, s in standings.items() if s and s.last_selected == last.round}
    return gains, {"round": int(last.round), "accuracy": accuracy}
