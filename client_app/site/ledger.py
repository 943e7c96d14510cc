"""A real site's ledger records the privacy budget that it has spent, across all its runs.

A *charge* pays for one version of one period in one run. Each of its releases is stored before it
is sent, so a request that is repeated gets the same bytes. Nothing in the ledger is ever undone.

A charge first reserves only what a roll call spends, so that a false start costs little. With any
further release it reserves the run's whole budget, which later scores can then rely on.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from client_app.causes import SiteError
from client_app.site import log, policy_file
from client_app.site.folder import LEDGER_FILE
from continual.data.types import SplitName
from continual.privacy.accounts import TOLERANCE, Draw, MeteredNoise, Overspent
from continual.privacy.budget import epsilon_of, rho_of
from continual.privacy.noise import SystemNoise
from continual.privacy.row_marks import RowMarks
from continual.privacy.shares import COUNTS
from continual.state import State
from faircfl.core.errors import UserError
from faircfl.core.private import FILE_MODE

FIRST_RESERVE = COUNTS
LOCK_SECONDS = 600  # another run's message may be drawing its noise
_TABLES = """
create table if not exists runs (run text primary key, settings text not null);
create table if not exists runs_with_recurring_rows (run text primary key);
create table if not exists charges (
    id integer primary key, run text not null, source text not null, period text not null,
    content text not null, sketch text not null, labels text not null, rho real not null,
    reserved real not null, total real not null, unique (run, period, content)
);
create table if not exists releases (
    charge integer not null, split text not null, purpose text not null, share real not null,
    arrays blob not null, fields text not null, primary key (charge, split, purpose)
);
"""


class Charge(NamedTuple):
    """A charge is the budget that one run has been given for one version of a period.

    Attributes:
        run: the run's id.
        period: the period's name.
        rho: what the run has reserved for it.
        total: that, and all earlier charges on the same rows.
    """

    run: str
    period: str
    rho: float
    total: float


@dataclass(frozen=True)
class Ledger:
    """This is a site's ledger as one run uses it.

    Attributes:
        site_folder: holds the ledger and the log.
        run: the run's id.
        settings: a digest of the run's method, and of how it reads and splits the rows.
        source: the path of the site's data, within which a period's name means the same rows.
        epsilon: what each period costs in this run.
        lifetime_epsilon: the most that all runs and corrections may spend on the same rows.
        accept_duplicates: whether the run may be charged for the same rows under two periods.
    """

    site_folder: Path
    run: str
    settings: str
    source: str
    epsilon: float
    lifetime_epsilon: float
    accept_duplicates: bool = False

    def account(self, period: str, rows: RowMarks, labels: Sequence[str]) -> "LedgerAccount":
        """Return the account of a period as it is now. A version that is new is charged for.

        Raises:
            SiteError: if its rows' budget is used up, or the ledger is lost or unusable.
        """
        key = (self.run, period, rows.content)
        query = "select id, labels, rho from charges where (run, period, content) = (?, ?, ?)"
        with transaction(self.site_folder) as database:
            database.execute("insert or ignore into runs values (?, ?)", (self.run, self.settings))
            self._has_begun(database)
            if self.accept_duplicates:  # the policy may change, but what it has allowed stays spent
                note = "insert or ignore into runs_with_recurring_rows values (?)"
                database.execute(note, [self.run])
            if not (found := database.execute(query, key).fetchone()):
                self._charge(database, period, rows, labels)
                found = database.execute(query, key).fetchone()
        return LedgerAccount(self, found[0], period, rows, tuple(json.loads(found[1])), found[2])

    def is_used_up(self, period: str, rows: RowMarks) -> bool:
        """Return whether `account` would decline a period for want of budget. It costs nothing."""
        query = "select 1 from charges where (run, period, content) = (?, ?, ?)"
        with transaction(self.site_folder) as database:
            if database.execute(query, (self.run, period, rows.content)).fetchone():
                return False
            spent = sum(each.rho for each in self._others_on(database, period, rows))
        return not self._allows(spent + rho_of(self.epsilon))

    def has_begun(self) -> bool:
        """Return whether the run has been charged for anything.

        Raises:
            SiteError: if that was under other settings. The same file would pass for a new version
                under those, and the server could learn from how the two differ.
        """
        if not (self.site_folder / LEDGER_FILE).exists():
            return False
        with transaction(self.site_folder) as database:
            return self._has_begun(database)

    def require_begun(self) -> None:
        """Refuse to go on with a run that has had releases which this ledger does not know of."""
        if not self.has_begun():
            raise _lost(self.site_folder)

    def reserve_whole(self, database: sqlite3.Connection, account: "LedgerAccount") -> None:
        """Let a charge reserve its whole budget, unless it has already."""
        query = database.execute("select reserved from charges where id = ?", [account.charge])
        if query.fetchone()[0] < 1:
            spent = self._spent_on(database, account.period, account.rows, account.rho)
            update = "update charges set reserved = 1, total = ? where id = ?"
            database.execute(update, (spent + account.rho, account.charge))

    def _has_begun(self, database: sqlite3.Connection) -> bool:
        pinned = database.execute("select settings from runs where run = ?", [self.run]).fetchone()
        if pinned and pinned[0] != self.settings:
            raise SiteError(
                "loosening",
                "The run's method or its way of reading the data has changed since it first spent "
                "this site's budget, or else the site's split.key has. Restore that",
            )
        return pinned is not None

    def _charge(
        self, database: sqlite3.Connection, period: str, rows: RowMarks, labels: Sequence[str]
    ) -> None:
        _require_whole(database, self.site_folder)
        rho = rho_of(self.epsilon)
        total = self._spent_on(database, period, rows, rho) + FIRST_RESERVE * rho
        texts = (self.run, self.source, period, rows.content, json.dumps(rows.sketch))
        database.execute(
            "insert into charges values (null, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*texts, json.dumps(list(labels)), rho, FIRST_RESERVE, total),
        )

    def _spent_on(
        self, database: sqlite3.Connection, period: str, rows: RowMarks, wanted: float
    ) -> float:
        """Return the ρ of all other charges on these rows, if that leaves room for `wanted`."""
        spent = 0.0
        for run, name, rho, _ in self._others_on(database, period, rows):
            if run == self.run and name != period and not self.accept_duplicates:
                raise UserError(
                    f"{period} shares most of its rows with {name}, so this run would spend their "
                    "budget twice. Keep in each period only its own rows. If the rows do recur, "
                    f"set {policy_file.ACCEPT_DUPLICATES}"
                )
            spent += rho
        if not self._allows(spent + wanted):
            raise SiteError(
                "budget",
                f"The rows of {period} have spent ε = {epsilon_of(spent):.2f}, and one more "
                f"release would bring that to {epsilon_of(spent + wanted):.2f}. The limit is "
                f"lifetime_epsilon = {self.lifetime_epsilon:g}, in {policy_file.FILE}. To go on, "
                "take that period out of the folder, or put back the version that was released",
            )
        return spent

    def _others_on(self, database: sqlite3.Connection, period: str, rows: RowMarks) -> list[Charge]:
        """Return the charges on these rows, but for this run's own on this version of them."""
        found = []
        query = "select run, source, period, content, sketch, rho * reserved, total from charges"
        for run, source, name, content, sketch, rho, total in database.execute(query):
            if (run, name, content) == (self.run, period, rows.content):
                continue
            is_shared = rows.mostly_shared_with(content, json.loads(sketch))
            if is_shared or (source, name) == (self.source, period):
                found.append(Charge(run, name, rho, total))
        return found

    def _allows(self, rho: float) -> bool:
        return rho <= rho_of(self.lifetime_epsilon) * (1 + TOLERANCE)


@dataclass(frozen=True)
class LedgerAccount:
    """This `Account` is a charge in a real site's ledger. Its noise is the system's."""

    ledger: Ledger
    charge: int
    period: str
    rows: RowMarks
    labels: tuple[str, ...]
    rho: float

    def release(self, split: SplitName, purpose: str, share: float, draw: Draw) -> State:
        folder, key = self.ledger.site_folder, (self.charge, split, purpose)
        with transaction(folder) as database:
            query = "select arrays, fields from releases where (charge, split, purpose) = (?, ?, ?)"
            if stored := database.execute(query, key).fetchone():
                return _state_of(*stored)
            _require_whole(database, folder)
            query = "select total(share) from releases where (charge, split) = (?, ?)"
            shares = database.execute(query, key[:2]).fetchone()[0] + share
            if shares > 1 + TOLERANCE:
                raise Overspent(f"{purpose} would exceed the budget of the {split} rows")
            if shares > FIRST_RESERVE + TOLERANCE:
                self.ledger.reserve_whole(database, self)
            drawn = draw(MeteredNoise(SystemNoise(), share * self.rho))
            arrays = {name: np.asarray(each, order="C") for name, each in drawn.arrays.items()}
            stored = (safetensors.numpy.save(arrays), json.dumps(drawn.values))
            query = "insert into releases values (?, ?, ?, ?, ?, ?)"
            database.execute(query, (*key, share, *stored))
        text = f"{share:.1%} of the budget of the {split} rows of {self.period}, on {purpose}"
        log.append_entries(folder, log.Entry(event="spent", run=self.ledger.run, text=text))
        return _state_of(*stored)


def charges_of(site_folder: Path) -> list[Charge]:
    """Return all the charges in a site's ledger, oldest first."""
    if not (site_folder / LEDGER_FILE).exists():
        return []
    with transaction(site_folder) as database:
        rows = database.execute(
            "select run, period, rho * reserved, total from charges order by id"
        )
        return [*map(Charge._make, rows)]


def has_let_rows_recur(site_folder: Path, run: str) -> bool:
    """Return whether the site's policy has ever let this run draw on rows that may recur."""
    if not (site_folder / LEDGER_FILE).exists():
        return False
    with transaction(site_folder) as database:
        query = database.execute("select 1 from runs_with_recurring_rows where run = ?", [run])
        return query.fetchone() is not None


@contextmanager
def transaction(site_folder: Path) -> Iterator[sqlite3.Connection]:
    """Lock a site's ledger. What the block writes is on disk afterwards, or else none of it is."""
    path = site_folder / LEDGER_FILE
    try:
        if not path.exists():
            path.touch(FILE_MODE)
        with closing(sqlite3.connect(path, LOCK_SECONDS, isolation_level=None)) as database:
            database.executescript(f"pragma synchronous = extra; begin immediate; {_TABLES}")
            yield database
            database.execute("commit")
    except sqlite3.Error as error:
        raise SiteError("ledger", f"The ledger {path} cannot be used: {error}") from None


def _state_of(arrays: bytes, fields: str) -> State:
    return State(dict(sorted(safetensors.numpy.load(arrays).items())), json.loads(fields))


def _require_whole(database: sqlite3.Connection, site_folder: Path) -> None:
    """Refuse a ledger that has fewer releases than the log, as after it is deleted or restored."""
    [releases] = database.execute("select count(*) from releases").fetchone()
    if releases < log.count_entries(site_folder, "spent"):
        raise _lost(site_folder)


def _lost(site_folder: Path) -> SiteError:
    return SiteError(
        "ledger",
        f"The ledger {site_folder / LEDGER_FILE} is lost or out of date, so the site cannot tell "
        "what it has spent, and releases nothing more. Restore the newest copy of that file",
    )
