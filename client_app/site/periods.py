"""This module reads a site's own periods for a kept model. Nothing that it reads is ever sent."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from client_app.reading import reading_for
from client_app.site import split_key
from client_app.site.folder import HISTORY_FILE
from client_app.site.kept_model import KeptModel
from continual.data.history import TaskRecord, TasksInHistory
from continual.data.tables.rules import SecretKey
from continual.data.types import Streams, Task
from continual.runtime.storage import load_state
from faircfl.config import plugins
from faircfl.core.errors import UserError


@dataclass(frozen=True)
class Periods:
    """These are the periods that a site had begun by the time of a model, split as in the run.

    They have all their rows, however few a class or a group has.

    Attributes:
        names: each period's name, by its task's number.
        tasks: the rows of those whose files are still there, by the same number.
    """

    names: dict[int, str]
    tasks: dict[int, Task]

    @classmethod
    def of(cls, kept: KeptModel) -> Self:
        """Read a model's periods, or raise a `UserError` if none is left or one is unreadable."""
        folder = Path(kept.record.task.data["path"])
        history = [
            TaskRecord(*each) for each in load_state(kept.folder / HISTORY_FILE).values["tasks"]
        ]
        streams = _streams(kept, folder)
        in_order = TasksInHistory(streams.tasks(kept.record.name), history)
        # The site may since have begun a later period. A model from before it joined names none.
        last = kept.file.tasks.get(kept.record.name)
        begun = history[:last] if last else history
        names = {number: each.name for number, each in enumerate(begun, 1)}
        tasks = {number: parts for number in names if (parts := in_order[number - 1])}
        if not tasks:
            raise UserError(f"none of the model's periods is still in {folder}")
        if streams.spec != kept.file.agreement.spec:
            raise UserError(f"the data in {folder} does not have the form that the model takes")
        return cls(names, tasks)

    @property
    def training_rows(self) -> Counter[str]:
        """These are the numbers of training rows, by label."""
        rows = Counter[str]()
        for task in self.tasks.values():
            rows.update({part.label: part.count("train") for part in task})
        return rows

    @property
    def deleted(self) -> list[str]:
        """These are the names of the periods whose files are gone."""
        return [name for number, name in self.names.items() if number not in self.tasks]


def _streams(kept: KeptModel, folder: Path) -> Streams:
    task = kept.record.task
    source = plugins.build("data", task.data)
    if not hasattr(source, "site"):
        raise kept.unusable("its run does not read a site's folder")
    with reading_for(task, _secret_key(kept)):
        streams: Streams = source.site(kept.record.name, folder, task.setup.seed)
    return streams


def _secret_key(kept: KeptModel) -> SecretKey | None:
    """Return the key of the run's split. Under another, training rows would pass for test rows."""
    if kept.record.split_key is None:
        return None
    key = split_key.SplitKey(kept.folder.parent)
    if key.fingerprint != kept.record.split_key:
        raise UserError(
            f"{kept.folder.parent / split_key.FILE} is not the key that split this run's rows, so "
            "the held-out ones cannot be found. Restore it from a backup"
        )
    return key.read
