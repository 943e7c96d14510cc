"""This module fits a `Calibration` to the few noisy bins that private sites send.

Under a right calibration, a bin's right answers minus those that it expects are about 0, whatever
the noise on both. Each candidate is scored by that misfit, over its known variance.
"""

import numpy as np
from scipy.special import expit

from continual.calibration import Calibration
from continual.privacy.scores import MARGIN_MIDDLES

SLOPES = 2 ** np.linspace(-5, 4, 145)
OFFSETS = np.linspace(-4, 4, 161)
# A candidate whose misfit is within this of the best one's is plausible, at about 95%.
PLAUSIBLE = 4.0
WIDEST_RATIO = 3.0  # of two plausible slopes, beyond which the counts settle nothing
# An offset changes answers, so it must lower the misfit by as much as three deviations would.
CLEAR_GAIN = 9.0


def fit_noisy_calibration(
    counts: np.ndarray, deviation: float, labels: int, with_offsets: bool
) -> Calibration | None:
    """Return the calibration that the counts support, or None if they leave its slope in doubt.

    Args:
        counts: the clients' summed bins, of the shape `BINS_SHAPE`.
        deviation: that of the noise on each sum.
        labels: the number of the model's labels. Only two can get offsets.
        with_offsets: whether the calibration may change the model's answers.
    """
    sides = 2 if labels == 2 else 1
    wrong, right = counts[: sides * len(MARGIN_MIDDLES)].T
    towards_second = np.repeat([-1, 1][:sides], len(MARGIN_MIDDLES))
    offsets = OFFSETS if with_offsets and labels == 2 else np.zeros(1)
    # The axes are the offset, the slope and the bin.
    chance = expit(
        SLOPES[:, None] * np.tile(MARGIN_MIDDLES, sides) + offsets[:, None, None] * towards_second
    )
    variance = deviation**2 * (chance**2 + (1 - chance) ** 2)
    variance += np.maximum(right + wrong, 1) * chance * (1 - chance) + 1
    misfit = ((right - chance * (right + wrong)) ** 2 / variance).sum(axis=2)

    best, none = int(misfit.min(axis=1).argmin()), int(np.abs(offsets).argmin())
    chosen = best if misfit[none].min() - misfit[best].min() > CLEAR_GAIN else none
    plausible = SLOPES[misfit[chosen] <= misfit[chosen].min() + PLAUSIBLE]
    is_bounded = SLOPES[0] < plausible[0] and plausible[-1] < SLOPES[-1]
    if not is_bounded or plausible[-1] > WIDEST_RATIO * plausible[0]:
        return None
    offset = float(offsets[chosen])
    return Calibration(
        slope=float(SLOPES[misfit[chosen].argmin()]),
        offsets={} if chosen == none else {0: -offset, 1: offset},
        samples=max(round(float((right + wrong).sum())), 1),
    )
