"""The `worst_off` selector picks the clients whose samples should lift the worst off most."""

from dataclasses import dataclass

import numpy as np

from faircfl.config.fields import Weight
from strategies.selectors.base import SelectionContext
from strategies.selectors.needs import Needs
from strategies.selectors.planner import Planner


@dataclass(frozen=True, kw_only=True)
class WorstOff(Planner):
    """This selector picks for the largest expected rise in accuracy, weighted toward the worst off.

    A candidate's samples of a label are worth the sum, over all clients that have the label, of:

        exp(-`focus` × the client's accuracy)
        × the label's share of that client's samples
        × the client's error on the label
        × the share of that error that the samples should remove

    The pick is often not itself badly off. It has the samples that the badly off need.

    Attributes:
        focus: how much more a worse-off client counts. With 0, it plans for the mean. With 8, a
            client that is 10 points lower counts about twice as much.
    """

    focus: Weight = 8.0

    def worth(self, needs: Needs, context: SelectionContext) -> np.ndarray:
        accuracies = needs.accuracies()
        weights = np.exp(-self.focus * (accuracies - accuracies.min()))
        at_stake = weights[needs.need_client] * needs.need_share * needs.need_error
        worth: np.ndarray = needs.sum_by_label(at_stake)[needs.offer_label] * needs.cuts()
        return worth
