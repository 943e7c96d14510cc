"""This module finds the clients and classes of one run that clearly lost accuracy."""

import numpy as np
import pandas as pd

from fairness import Audit
from fairness.every_client import STANDARD_ERRORS, sampling_variance
from fairness.noise import estimate, is_noisy, sum_counts


def clear_losses(result: Audit, by: list[str]) -> pd.DataFrame:
    """Compare the accuracy on earlier tasks when each ended with that at the end of the run.

    Args:
        result: the run's audit.
        by: the columns that the test samples are pooled by, such as `["client"]`.

    Returns:
        The columns `by`, the accuracy `lost`, and the counts `learnt_correct`, `learnt_total`,
        `correct` and `total`. Only a loss of over three standard errors has a row, and the one
        that is largest after taking those off comes first. So a few samples cannot top the list.
    """
    ends, final, keys = result.task_ends, result.final, ["client", "class"]
    learnt, now = (
        ends[ends["task"] == ends["class_task"]],
        final[final["class_task"] < final["task"]],
    )
    before = sum_counts(learnt.merge(now[keys]), by)
    after = sum_counts(now.merge(learnt[keys]), by)
    (was, was_variance), (is_now, variance) = _accuracy(before), _accuracy(after)
    counts = ["correct", "total"]
    table = before[counts].add_prefix("learnt_").join(after[counts]).assign(lost=was - is_now)
    at_least = table["lost"] - STANDARD_ERRORS * np.sqrt(was_variance + variance)
    return table.loc[at_least[at_least > 0].sort_values(ascending=False).index].reset_index()


def _accuracy(counts: pd.DataFrame) -> "tuple[pd.Series[float], pd.Series[float]]":
    """Return the accuracy of each row of counts, and its variance from sampling and any noise."""
    correct, total = counts["correct"], counts["total"]
    variance = pd.Series(sampling_variance(correct.to_numpy(), total.to_numpy()), counts.index)
    if not is_noisy(counts):
        return correct / total, variance
    found = estimate(counts)
    return pd.Series(found.accuracy, counts.index), variance + found.deviation**2
