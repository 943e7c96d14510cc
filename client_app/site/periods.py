"""This module reads a site's own periods for a kept model. Nothing that it reads is ever sent."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from client_app.hosted import HostedClients, site_client
from client_app.site import split_key
from client_app.site.kept_model import KeptModel
from client_app.site.log import Entry, read_entries
from client_app.site.policy_file import PolicyFile
from client_app.site.settings import Site
from client_app.site_record import FILE as HISTORY_FILE, stored_history
from continual.data.types import Task
from faircfl.core.errors import UserError


@dataclass(frozen=True)
class Periods:
    """These are the periods that a site had begun by the time of a model, split as in the run.

    Attributes:
        clients: the site, with all its rows, however few a class or a group has.
        names: each period's name, by its task's number.
        tasks: the rows of those whose files are still there, by the same number.
    """

    clients: HostedClients
    names: dict[int, str]
    tasks: dict[int, Task]

    @classmethod
    def of(cls, kept: KeptModel) -> Self:
        """Read a model's periods, or raise a `UserError` if none is left or one is unreadable."""
        name, task = kept.record.name, kept.record.task
        site = _site_as_in_run(kept)
        clients = site_client(task.model_copy(update={"min_count": 1}), site, kept.folder.name)
        history = stored_history(clients)
        if not history:
            raise UserError(f"{kept.folder / HISTORY_FILE}, which lists the periods, is missing")
        clients.look_again(name, history)
        begun = history[: _task_in_round(kept)]
        names = {number: each.name for number, each in enumerate(begun, 1)}
        tasks = {number: parts for number in names if (parts := clients.task(name, number))}
        if not tasks:
            raise UserError(f"none of the model's periods is still in {site.data}")
        if clients.spec != kept.file.agreement.spec:
            raise UserError(f"the data in {site.data} does not have the form that the model takes")
        return cls(clients, names, tasks)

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


def _site_as_in_run(kept: KeptModel) -> Site:
    """Return the site with the run's split. Under another, training rows would pass for tests."""
    record, folder = kept.record, kept.folder.parent
    if record.split_key and split_key.SplitKey(folder).fingerprint != record.split_key:
        raise UserError(
            f"{folder / split_key.FILE} is not the key that split this run's rows, so the held-out "
            "ones cannot be found. Restore it from a backup"
        )
    policy = PolicyFile(split_key="secret" if record.split_key else "seed")
    return Site(record.name, Path(record.task.data["path"]), folder, policy)


def _task_in_round(kept: KeptModel) -> int | None:
    """Return the task that the site was in at the model's round, if its log still says so.

    By the time that a model arrives, the site may have begun a period which it has not learnt.
    """
    task = None
    for entry in read_entries(kept.folder.parent):
        if not (isinstance(entry, Entry) and entry.run == kept.file.run and entry.fields):
            continue
        if entry.request == "roll_call":
            round_, reply = entry.round, json.loads(entry.fields)
        elif entry.request == "evaluate" and entry.round is not None:
            round_, reply = entry.round + 1, json.loads(entry.fields).get("next_roll_call") or {}
        else:
            continue
        presence = reply.get("answers", {}).get(kept.record.name)
        if presence and round_ is not None and round_ <= kept.file.round:
            task = presence["task"]
    return task
