"""Periods: tasks that the data itself gives, by a column such as the month or by sites' files."""

from collections.abc import Mapping
from typing import Any

from continual.data.parts import IndexedPart
from continual.data.types import Task


def has_periods(data: Mapping[str, Any]) -> bool:
    """`data` is a run's entry of the `data` group."""
    return data.get("name") == "sites" or data.get("task") is not None


def period_of(task: Task) -> str | None:
    """Its name in the data's task column, if there is one."""
    part = task[0]
    if not isinstance(part, IndexedPart) or part.dataset.train.task is None:
        return None
    return part.dataset.tasks[int(part.dataset.train.task[part.rows["train"][0]])]
