"""A period is a task that the data itself gives, by a column such as the month or a site's file."""

from continual.data.scenario.parts import IndexedPart
from continual.data.types import Task


def period_of(task: Task) -> str | None:
    """Return a task's name in the data's task column or its site's folder, if it is a period."""
    part = task[0]
    if not isinstance(part, IndexedPart):
        return None
    if part.dataset.train.task is None:
        return part.entry
    first_row = part.rows["train"][0]
    return part.dataset.tasks[int(part.dataset.train.task[first_row])]
