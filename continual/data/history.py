"""A client's history keeps the numbers of its periods fixed, whatever becomes of their files.

A run knows a task by its number. A period that it has begun may later be deleted or corrected, and
one may arrive late that sorts before it. None of these may move the others.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from continual.data.duplicates import content_of
from continual.data.lazy_tasks import LazyTasks
from continual.data.scenario.grouped import logged_name
from continual.data.scenario.parts import IndexedPart, period_of
from continual.data.sites.folder import SiteTasks
from continual.data.types import Part, Task

GONE: Task = ()  # stands in for a period whose data has been deleted
_UNLEARNT = " (never learnt)"


class TaskRecord(NamedTuple):
    """This is what a run remembers of one task. Format 2 stored only the first two attributes.

    Attributes:
        name: its period, or "task" and its number.
        digest: the fingerprint of its samples when they were last read.
        logged_as: for each of its labels, the class's name in the evaluation log.
        content, sketch: what a period's rows are known by under another name; see `content_of`.
        versions: every digest that it has had, oldest first, if it has ever changed.
        is_gone: whether its data has been deleted.
    """

    name: str
    digest: str
    logged_as: dict[str, str] | None = None
    content: str | None = None
    sketch: tuple[int, ...] = ()
    versions: tuple[str, ...] = ()
    is_gone: bool = False

    @property
    def revision(self) -> int:
        """This numbers the task's present data, from 0. Data that is put back has its old one."""
        return self.versions.index(self.digest) if self.versions else 0

    def forgotten(self) -> "TaskRecord":
        """Return this record for a period deleted before it was learnt, so it can return as new."""
        return TaskRecord(
            self.name.removesuffix(_UNLEARNT) + _UNLEARNT, "", self.logged_as, is_gone=True
        )


History = Sequence[TaskRecord]


class TasksInHistory(LazyTasks):
    """These are a client's periods: first those of its history, and then the others in order.

    Like the `tasks` that it is given, it reads a period only when that or a later one is asked for.
    The periods named in `without` are left out, unless the history has them.
    """

    def __init__(
        self, tasks: Sequence[Task], history: History, without: Collection[str] = ()
    ) -> None:
        super().__init__()
        self._tasks, self._history = tasks, history
        self._names = _names_of(tasks)
        free: dict[str, deque[int]] = defaultdict(deque)  # two files may name one period
        for place, name in enumerate(self._names):
            free[name].append(place)
        begun = [free[each.name].popleft() if free[each.name] else None for each in history]
        others = (place for name in free if name not in without for place in free[name])
        # For each task, its place among those that were given, or None if it is gone.
        self.places = [*begun, *sorted(others)]
        self._taken = {name for each in history for name in (each.logged_as or {}).values()}
        self._follows_unknown_classes = False

    def __len__(self) -> int:
        return len(self.places)

    def _build(self, position: int) -> Task:
        place = self.places[position]
        recorded = self._history[position].logged_as if position < len(self._history) else None
        if place is None:
            self._follows_unknown_classes |= recorded is None
            return GONE
        period = self._names[place]
        return tuple(self._named(part, period, recorded or {}) for part in self._tasks[place])

    def _named(self, part: Part, period: str, recorded: dict[str, str]) -> Part:
        """Return the part under the name that the log has for it, or under one that is free."""
        assert isinstance(part, IndexedPart)
        name = recorded.get(part.label)
        if name is None:
            name = part.logged_as
            if self._follows_unknown_classes and not name.endswith(f"@{period}"):
                self._taken.add(name)  # most likely, the deleted period had this label too
            name = logged_name(name, period, self._taken)
            self._taken.add(name)
        return part if name == part.logged_as else replace(part, logged_as=name)


def gone_periods(history: History) -> dict[int, str]:
    """Return the names of the periods whose data has been deleted, by their tasks' numbers."""
    return {number: record.name for number, record in enumerate(history, 1) if record.is_gone}


def record_tasks(
    tasks: Sequence[Task], history: History, fingerprint: Callable[[Task], str]
) -> list[TaskRecord]:
    """Return a record of each task as it is now. The first ones continue those of `history`."""
    records = []
    for position, task in enumerate(tasks):
        before = history[position] if position < len(history) else None
        if before and not task:
            records.append(before._replace(is_gone=True))
        else:
            records.append(_record(task, position + 1, before, fingerprint(task)))
    return records


def _record(task: Task, number: int, before: TaskRecord | None, digest: str) -> TaskRecord:
    period = period_of(task)
    if period is None:
        return TaskRecord(f"task {number}", digest)
    logged_as = {part.label: part.logged_as for part in task}
    if before is None:
        return TaskRecord(period, digest, logged_as, *content_of(task))
    versions = tuple(dict.fromkeys([*before.versions, before.digest, digest]))
    # A class that a correction has removed keeps its name, which the log has used.
    logged_as = (before.logged_as or {}) | logged_as
    if before.digest == digest and before.content:
        return before._replace(logged_as=logged_as, is_gone=False)
    return TaskRecord(
        period, digest, logged_as, *content_of(task), versions if versions[1:] else ()
    )


def _names_of(tasks: Sequence[Task]) -> list[str]:
    if isinstance(tasks, SiteTasks):  # which need not be read for this
        return tasks.periods
    return [period_of(task) or f"task {number}" for number, task in enumerate(tasks, 1)]
