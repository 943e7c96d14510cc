"""This module gives the clients' outcomes in a log with noise. Only fresh counts are judged.

A count that merely stands cannot have changed, and would make every pair of clients look fair.
"""

import numpy as np

from fairness.arrays import Bools, Columns, Floats, Ints, divide
from fairness.every_client import sampling_variance
from fairness.noise import DEVIATIONS, FRESH, Z_95, estimate

# Forgetting counts only drops, so noise of deviation 1 raises it by up to this much on average.
_LEAN_OF_DROPS = 0.4
_LEAST_INITIAL = 0.05  # an accuracy under this is divided by as if it were this


def noisy_outcomes(outcomes: Columns, evaluations: Ints) -> Columns:
    """Return each evaluation's `accuracy`, `accuracy_change` and `forgetting`, and their noise.

    The change is that of the pooled accuracy on the classes that are fresh, since their counts
    before. Forgetting is the mean over the fresh classes of earlier tasks. Without such classes,
    they are undefined. A `_noise` column is the deviation that privacy adds, and an `_error` column
    is the standard error of that noise and the sampling of test rows together.

    Args:
        outcomes: a row for each class of each client in each round, as the engine has them.
        evaluations: for each of those, the number of the evaluation that it belongs to.
    """

    def sums(values: Floats | Bools, among: Bools) -> Floats:
        return np.bincount(evaluations, np.where(among, values, 0)).astype(np.float64)

    def pooled(among: Bools, prefix: str = "") -> Columns:
        counts = {key: sums(outcomes[prefix + key], among) for key in ("correct", "total")}
        return counts | {k: np.sqrt(sums(outcomes[prefix + k] ** 2, among)) for k in DEVIATIONS}

    fresh = outcomes[FRESH]
    rescored = fresh & ~outcomes["is_new"]
    both_counts = pooled(fresh), pooled(rescored, "previous_")
    now, before = map(estimate, both_counts)
    change_noise = np.hypot(now.deviation, before.deviation)
    sampling = sum(sampling_variance(each["correct"], each["total"]) for each in both_counts)
    has_change = sums(rescored, rescored) > 0

    judged = fresh & ~np.isnan(outcomes["forgetting"])
    classes = sums(judged, judged)
    noise = np.hypot(outcomes["initial_noise"], outcomes["noise"])
    noise /= np.maximum(outcomes["initial_accuracy"], _LEAST_INITIAL)
    lean = _LEAN_OF_DROPS * sums(noise, judged)
    return {
        "accuracy": estimate(pooled(np.ones_like(fresh))).accuracy,
        "accuracy_change": np.where(has_change, now.accuracy - before.accuracy, np.nan),
        "forgetting": divide(sums(outcomes["forgetting"], judged), classes),
        "change_error": np.sqrt(sampling + change_noise**2),
        "forgetting_error": divide(np.sqrt(sums(outcomes["forgetting_variance"], judged)), classes),
        "change_noise": change_noise,
        "forgetting_noise": divide(np.sqrt(sums(noise**2, judged)) + lean / Z_95, classes),
    }
