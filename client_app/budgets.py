"""A budget opens the accounts from which a node's clients draw their private releases."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Protocol

from client_app.protocol.requests import SiteTask
from client_app.site.approval import require_first_layout
from client_app.site.ledger import Ledger, has_let_rows_recur
from client_app.site.policy_file import FileOptions
from client_app.site.settings import Site
from client_app.site.split_key import SplitKey
from continual.data.scenario.parts import SPLITS, groups_of, period_of
from continual.data.schema.statement import Schema
from continual.data.types import Streams, Task
from continual.privacy.accounts import Account, SeededAccount
from continual.privacy.budget import rho_of
from continual.privacy.row_marks import RowMarks


class Budget(Protocol):
    """A budget is a node's privacy budget in one run."""

    @property
    def labels(self) -> Sequence[str]:
        """These are all the labels that there may be. They are public, whoever holds them."""

    @property
    def groups(self) -> Sequence[str]:
        """These are all the groups, likewise, without the "" of rows whose group is unknown."""

    @property
    def rows_may_recur(self) -> bool:
        """This is true if periods have been allowed to repeat rows, whether or not any does."""

    def account(self, client: str, number: int, task: Task) -> Account:
        """Return the account of a client's task, given its number and its rows."""

    def is_used_up(self, period: str, task: Task) -> bool:
        """Return whether a period's rows have too little left for this run to open its account."""

    def require_begun(self) -> None:
        """Raise a `SiteError` if the record of what this run has spent has been lost."""


@dataclass(frozen=True)
class SimulatedBudget:
    """This budget's noise follows the seed. The names in the whole data stand in for a schema's."""

    epsilon: float
    seed: int
    streams: Streams
    rows_may_recur: bool

    @cached_property
    def labels(self) -> list[str]:
        return sorted({part.label for task in self._tasks for part in task})

    @cached_property
    def groups(self) -> list[str]:
        parts = (part for task in self._tasks for part in task)
        names = (groups_of(part, split).tolist() for part in parts for split in SPLITS)
        return sorted(set[str]().union(*names) - {""})

    def account(self, client: str, number: int, task: Task) -> Account:
        return SeededAccount(tuple(self.labels), rho_of(self.epsilon), self.seed, (client, number))

    def is_used_up(self, period: str, task: Task) -> bool:
        return False

    def require_begun(self) -> None:
        """A simulation keeps no such record."""

    @property
    def _tasks(self) -> list[Task]:
        return [task for client in self.streams.clients for task in self.streams.tasks(client)]


@dataclass(frozen=True)
class SiteBudget:
    """This budget is a real site's, which its ledger enforces. It serves one message."""

    ledger: Ledger
    schema: Schema
    _accounts: dict[int, Account] = field(default_factory=dict, repr=False)

    @property
    def labels(self) -> Sequence[str]:
        return self.schema.labels

    @property
    def groups(self) -> Sequence[str]:
        return self.schema.listed_groups

    @property
    def rows_may_recur(self) -> bool:
        return has_let_rows_recur(self.ledger.site_folder, self.ledger.run)

    def account(self, client: str, number: int, task: Task) -> Account:
        if number not in self._accounts:
            period = period_of(task) or f"task {number}"
            self._accounts[number] = self.ledger.account(period, RowMarks(task), self.labels)
        return self._accounts[number]

    def is_used_up(self, period: str, task: Task) -> bool:
        return self.ledger.is_used_up(period, RowMarks(task))

    def require_begun(self) -> None:
        self.ledger.require_begun()


def site_budget(task: SiteTask, site: Site, run: str, split_key: SplitKey | None) -> Budget | None:
    """Return a real site's budget for a task that it has approved, or None for an exact run.

    Call this before any row or state is read.

    Raises:
        SiteError: if the run has changed its settings, or begins with a layout of its own making.
    """
    if task.epsilon is None:
        return None
    assert task.tables.stated is not None
    settings = _settings_digest(task, split_key)
    limits = (task.epsilon, site.policy.lifetime_epsilon, task.accept_duplicates)
    ledger = Ledger(site.folder, run, settings, str(site.data.resolve()), *limits)
    if not ledger.has_begun() and task.tables.layout:
        require_first_layout(task.tables.layout, site)
    return SiteBudget(ledger, task.tables.stated)


def _settings_digest(task: SiteTask, split_key: SplitKey | None) -> str:
    """Return a digest of the settings that must not change once a run has spent anything.

    They are all that the server says about reading the rows, and their split. The method is among
    them, so that none gets a state which another has fitted to exact rows.
    """
    own = {"path", *FileOptions.model_fields}
    rooms = task.tables.layout.rooms if task.tables.layout else ()
    settings = [
        {key: value for key, value in task.data.items() if key not in own},
        [*map(asdict, rooms)],
        task.encoder_size,
        task.method,
        split_key.read().hex() if split_key else task.setup.seed,
    ]
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
