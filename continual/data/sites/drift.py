"""This module finds the columns of a client's new task that differ from its task before."""

import numpy as np

from continual.data.fingerprints import embedded_columns
from continual.data.scaling import column_moments
from continual.data.schema.statement import Kind
from continual.data.types import Spec, Task

_FEWEST_SAMPLES = 20
# A mean must move by a whole standard deviation, and by far more than chance would move it.
_MIN_DEVIATIONS = 1.0
_MIN_STANDARD_ERRORS = 5.0
_MIN_CHANGE_IN_EMPTY_SHARE = 0.5


def shifted_columns(spec: Spec, before: Task, now: Task) -> list[str]:
    """Return the names of the numeric columns whose mean, or share of empty cells, has moved."""
    task_sizes = np.array([sum(part.count("train") for part in task) for task in (before, now)])
    positions = _number_positions(spec)
    if not positions or task_sizes.min() < _FEWEST_SAMPLES:
        return []
    # Each of these has a row for either task, and an entry in it for each column of numbers.
    both = [column_moments(_numbers(task, positions)) for task in (before, now)]
    counts, means, squares = np.array(both).swapaxes(0, 1)
    variances = squares / np.maximum(counts - 1, 1)
    deviation = np.sqrt(variances.mean(axis=0))
    standard_error = np.sqrt((variances / np.maximum(counts, 1)).sum(axis=0))
    distance = np.abs(means[1] - means[0])
    mean_moved = (
        (counts.min(axis=0) >= _FEWEST_SAMPLES)
        & (variances.max(axis=0) > 0)  # not a column that is constant in each, such as the month
        & (distance > _MIN_DEVIATIONS * deviation)
        & (distance > _MIN_STANDARD_ERRORS * standard_error)
    )
    filled_shares = counts / task_sizes[:, None]
    emptiness_moved = np.abs(filled_shares[1] - filled_shares[0]) > _MIN_CHANGE_IN_EMPTY_SHARE
    return [spec.columns[place] for place in np.array(positions)[mean_moved | emptiness_moved]]


def _number_positions(spec: Spec) -> list[int]:
    """Return the positions of the named measurements in a raw sample."""
    if spec.table:
        columns = spec.table.schema.by_key
        rooms = enumerate(spec.table.rooms)
        return [place for place, room in rooms if columns[room.column].kind is Kind.NUMBER]
    return sorted(set(spec.scaled) - set(embedded_columns(spec))) if spec.columns else []


def _numbers(task: Task, positions: list[int]) -> np.ndarray:
    values = np.concatenate([part.raw("train")[:, positions] for part in task], dtype=np.float64)
    return np.where(np.isfinite(values), values, np.nan)
