"""Periods: tasks that the data itself gives, by a column such as the month or by sites' files."""

from continual.data.scenario.parts import IndexedPart
from continual.data.types import Task


def period_of(task: Task) -> str | None:
    """Its name in the data's task column or its site's folder, if it has one."""
    part = task[0]
    if not isinstance(part, IndexedPart):
        return None
    if part.dataset.train.task is None:
        return part.entry
    return part.dataset.tasks[int(part.dataset.train.task[part.rows["train"][0]])]
