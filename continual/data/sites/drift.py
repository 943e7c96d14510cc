"""The columns of a client's new task that no longer look like those of its task before."""

import numpy as np

from continual.data.fingerprints import embedded_columns
from continual.data.scaling import moments
from continual.data.types import Spec, Task

FEWEST_SAMPLES = 20
# A mean must move by a whole standard deviation, and by far more than chance would move it.
DEVIATIONS, STANDARD_ERRORS = 1.0, 5.0
EMPTY_SHARE = 0.5  # the change in the share of empty cells that counts as a shift


def shifted_columns(spec: Spec, before: Task, now: Task) -> list[str]:
    sizes = np.array([sum(part.count("train") for part in task) for task in (before, now)])
    if not (spec.scaled and spec.columns) or sizes.min() < FEWEST_SAMPLES:
        return []
    counts, means, squares = np.array([moments(spec, before), moments(spec, now)]).swapaxes(0, 1)
    variances = squares / np.maximum(counts - 1, 1)
    moved = np.abs(means[1] - means[0])
    shifted = (
        (counts.min(0) >= FEWEST_SAMPLES)
        & (variances.max(0) > 0)  # a column that is constant in each task, such as its month
        & (moved > DEVIATIONS * np.sqrt(variances.mean(0)))
        & (moved > STANDARD_ERRORS * np.sqrt((variances / np.maximum(counts, 1)).sum(0)))
    )
    shifted |= np.ptp(counts / sizes[:, None], axis=0) > EMPTY_SHARE
    places = set(np.array(spec.scaled)[shifted].tolist()).difference(embedded_columns(spec))
    return [spec.columns[place] for place in sorted(places)]
