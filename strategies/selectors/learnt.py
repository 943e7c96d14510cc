"""The `learnt` selector follows a policy that was trained by reinforcement on made-up crowds."""

import math
from dataclasses import dataclass

import numpy as np

from strategies.selectors import learnt_weights
from strategies.selectors.base import SelectionContext
from strategies.selectors.needs import Needs
from strategies.selectors.planner import Planner


@dataclass(frozen=True, kw_only=True)
class Learnt(Planner):
    """This selector lets a small, frozen network say what each candidate's samples are worth.

    `python -m benchmarks learn-selector` trains that network. It is rewarded for the accuracy of
    the mean client and of the worst tenth, and is given no formula for reaching them.
    """

    def worth(self, needs: Needs, context: SelectionContext) -> np.ndarray:
        inputs = policy_inputs(needs, context)
        hidden = np.tanh(inputs @ learnt_weights.TO_HIDDEN)
        logits = inputs @ learnt_weights.DIRECT + hidden @ learnt_weights.FROM_HIDDEN
        worth: np.ndarray = np.exp(logits - logits.max(initial=-np.inf))
        return worth


def policy_inputs(needs: Needs, context: SelectionContext) -> np.ndarray:
    """Return a row for each offer, with all that the policy sees of it, scaled to lie near 0."""
    accuracies = needs.accuracies()
    lead = 10 * (accuracies - accuracies.mean())
    worst_tenth = math.ceil(len(accuracies) / 10)
    is_worst_off = accuracies <= np.sort(accuracies)[worst_tenth - 1]
    by_label = [
        np.log1p(needs.learnt) / 2 - 2,
        4 * needs.mean_by_label(needs.need_error) - 1,
        np.log((1 + needs.sum_by_label()) / len(accuracies)) + 2,  # how common the label is
        needs.mean_by_label(lead[needs.need_client]),  # how well off its holders are
        4 * needs.sum_by_label(is_worst_off[needs.need_client]) / is_worst_off.sum() - 1,
    ]
    last = context.history.last
    ratios = (last.daf, last.dff) if last else (None, None)
    for_all = [1.0, *(0.0 if ratio is None else 2 * (ratio - 1) for ratio in ratios)]
    return np.column_stack(
        [
            np.log1p(needs.offer_samples) - 3,
            lead[needs.offer_candidate],
            *(values[needs.offer_label] for values in by_label),
            np.tile(for_all, (len(needs.offer_label), 1)),
        ]
    )
