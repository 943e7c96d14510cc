"""This module defines the evaluation log: its rows, its rules and how it is written."""

import csv
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from faircfl.core.errors import LogError as LogError
from fairness.arrays import Bools, Ints
from fairness.noise import DEVIATIONS, FRESH, NOISE_COLUMNS, is_noisy

COLUMNS = ("round", "client", "task", "selected", "class", "correct", "total")
GROUP = "group"
NAME_COLUMNS = ("client", "class", GROUP)
LOG_HEADER = ",".join(COLUMNS) + "\n"
GROUP_LOG_HEADER = ",".join((*COLUMNS, GROUP)) + "\n"
# This limit keeps every sum of counts exact in a float.
MAX_NUMBER = 10**12
# With fewer test samples than this, an accuracy is mostly noise.
FEW_TEST_SAMPLES = 30
_ESCAPED_STARTS = ("=", "+", "-", "@", "'")


class Row(NamedTuple):
    """A row holds one client's test counts for one class after one round.

    Attributes:
        round: the round's number. Round 0 is the model before training, and gets no score.
        client: the client's name, which must be the same in every round.
        task: the client's current task, from 1. It never decreases.
        selected: whether the client trained in this round, and its update was used.
        label: the class. In a file, this column is named `class`.
        correct: how many of the class's test samples the model got right.
        total: how many it was tested on. A row whose total is 0 is ignored.
    """

    round: int
    client: str
    task: int
    selected: bool
    label: str
    correct: int
    total: int


class GroupRow(NamedTuple):
    """A group row is the part of a `Row` that belongs to one group of people.

    Attributes:
        round, client, task, selected, label: as in `Row`.
        correct, total: the counts of this group's test samples alone.
        group: the group's name, or "" if it is unknown.
    """

    round: int
    client: str
    task: int
    selected: bool
    label: str
    correct: int
    total: int
    group: str


class NoisyRow(NamedTuple):
    """A noisy row is a `Row` whose counts hold privacy noise, and so may be 0 or negative.

    Attributes:
        round, client, task, selected, label, correct, total: as in `Row`.
        score_noise, total_noise: the deviations of the noise; see `fairness.noise`.
        fresh: whether the counts are of this round's model. If not, earlier ones stand.
    """

    round: int
    client: str
    task: int
    selected: bool
    label: str
    correct: int
    total: int
    score_noise: float
    total_noise: float
    fresh: bool


class NoisyGroupRow(NamedTuple):
    """This is the part of a `NoisyRow` that belongs to one `group` of people."""

    round: int
    client: str
    task: int
    selected: bool
    label: str
    correct: int
    total: int
    group: str
    score_noise: float
    total_noise: float
    fresh: bool


AnyRow = Row | GroupRow | NoisyRow | NoisyGroupRow


def column_names(grouped: bool, noisy: bool) -> tuple[str, ...]:
    """Return a log's columns, in the order of its rows' fields."""
    return (*COLUMNS, *([GROUP] if grouped else []), *(NOISE_COLUMNS if noisy else ()))


def log_header(grouped: bool, noisy: bool) -> str:
    """Return the first line of a log."""
    return ",".join(column_names(grouped, noisy)) + "\n"


def escape_name(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run, or the reader would tidy."""
    return "'" + name if _needs_escape(name) else name


def unescape_name(cell: str) -> str:
    """Undo `escape_name`. A cell that it did not write has its spaces and accents tidied."""
    if cell.startswith("'") and _needs_escape(cell[1:]):
        return cell[1:]
    return _tidy(cell)


def format_rows(rows: Iterable[AnyRow]) -> str:
    """Return the CSV lines, without a header, that `read_log` reads back as exactly these rows."""
    return "".join(map(_line, rows))


def csv_text(table: pd.DataFrame) -> str:
    """Return any table as CSV, with numbers in full, and text quoted and escaped as in the log."""
    safe = table.astype(object).map(_escape_text)
    return safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def check_log(log: pd.DataFrame, name: str = "the log", unit: str = "row") -> pd.DataFrame:
    """Check a table against the rules of the log.

    Args:
        log: a table with the log's columns, in any order of rows.
        name: what an error calls the table.
        unit: what an error calls an entry of the table's index, such as "row" or "line".

    Returns:
        The seven columns, and any `group` and noise, in round order. Exact rows whose total is 0
        are left out.

    Raises:
        LogError: for the first row that breaks a rule.
    """
    noisy = any(column in log.columns for column in DEVIATIONS)
    missing = [column for column in column_names(False, noisy) if column not in log.columns]
    if missing:
        raise LogError(f"{name} has no column named {', '.join(missing)}")
    table = log[list(COLUMNS)]
    if GROUP in log.columns:
        table = table.assign(group=log[GROUP].astype("str").where(log[GROUP].notna(), ""))
    if noisy:
        table = table.assign(**{column: log[column] for column in NOISE_COLUMNS})
    _Rules(table, name, unit).check_cells()

    types = {column: "str" if column in NAME_COLUMNS else "int64" for column in COLUMNS}
    table = table.astype(types).astype({"selected": bool})
    if noisy:
        table = table.astype(dict.fromkeys(DEVIATIONS, "float64") | {FRESH: "int64"})
        table = table.astype({FRESH: bool})
    else:
        table = table[table["total"] > 0]
    table = table.sort_values("round", kind="stable")
    _Rules(table, name, unit).check_rows()
    return table.reset_index(drop=True)


@dataclass(frozen=True)
class _Rules:
    """The rules check one table. `name` and `unit` are as in `check_log`."""

    table: pd.DataFrame
    name: str
    unit: str

    def check_cells(self) -> None:
        """Refuse an empty cell, and a number that is not whole or out of its range."""
        ranges = {"task": (1, MAX_NUMBER), "selected": (0, 1)}
        if is_noisy(self.table):
            ranges |= dict.fromkeys(("correct", "total"), (-MAX_NUMBER, MAX_NUMBER))
            self._check_whole(FRESH, 0, 1)
            for column in DEVIATIONS:
                self._check_deviation(column)
        for column in COLUMNS:
            self._check_filled(column)
            if column not in NAME_COLUMNS:
                self._check_whole(column, *ranges.get(column, (0, MAX_NUMBER)))

    def check_rows(self) -> None:
        """Refuse rows that contradict themselves or each other. They must be in round order."""
        correct, total = self.table["correct"].to_numpy(), self.table["total"].to_numpy()
        self._refuse(
            (correct > total) & (not is_noisy(self.table)),
            lambda row: f"correct ({correct[row]}) is above total ({total[row]})",
        )
        clients = pd.factorize(self.table["client"])[0]
        positions = pd.Series(np.arange(len(self.table)))
        self._check_distinct(clients, positions)

        # Each row is compared with its client's row before it, or with itself if it is the first.
        previous = positions.groupby(clients).shift().fillna(positions).to_numpy(dtype=np.int64)
        self._check_same_within_round("task", previous)
        self._check_same_within_round("selected", previous)
        tasks = self.table["task"].to_numpy()
        self._refuse(
            tasks < tasks[previous],
            lambda row: (
                f"task goes back from {tasks[previous[row]]} to {tasks[row]} for {self._who(row)}. "
                "A client's task never decreases"
            ),
        )

    def _check_filled(self, column: str) -> None:
        self._refuse(self.table[column].isna().to_numpy(), lambda _: f"{column} is empty")

    def _check_whole(self, column: str, lowest: int, highest: int) -> None:
        cells = self.table[column]
        values = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=np.float64)
        self._refuse(
            ~((values >= lowest) & (values <= highest) & (values == np.floor(values))),
            lambda row: (
                f"{column} is {cells.iloc[row]}, but must be a whole number "
                f"from {lowest} to {highest:,}"
            ),
        )

    def _check_deviation(self, column: str) -> None:
        cells = self.table[column]
        values = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=np.float64)
        self._refuse(
            ~((values >= 0) & (values <= MAX_NUMBER)),
            lambda row: f"{column} is {cells.iloc[row]}, but must be from 0 to {MAX_NUMBER:,}",
        )

    def _check_distinct(self, clients: Ints, positions: "pd.Series[int]") -> None:
        """Refuse a second row for one round, client, class and group."""
        table = self.table
        keys = [table["round"].to_numpy(), clients, pd.factorize(table["class"])[0]]
        rule = "A log holds one run, and each class once a round"
        if GROUP in table:
            keys.append(pd.factorize(table[GROUP])[0])
            rule += " for each group"
        original = positions.groupby(keys, sort=False).transform("first").to_numpy()
        self._refuse(
            original != positions.to_numpy(),
            lambda row: (
                f"duplicate of {self._place(original[row])}: {self._who(row)} has two rows for "
                f"class {table['class'].iloc[row]!r}. {rule}"
            ),
        )

    def _check_same_within_round(self, column: str, previous: Ints) -> None:
        rounds, values = self.table["round"].to_numpy(), self.table[column].to_numpy()
        self._refuse(
            (rounds == rounds[previous]) & (values != values[previous]),
            lambda row: (
                f"{column} is {int(values[row])} for {self._who(row)}, but "
                f"{int(values[previous[row]])} on {self._place(previous[row])}. "
                "It describes the client, not the class"
            ),
        )

    def _refuse(self, broken: Bools, cause: Callable[[int], str]) -> None:
        """Raise for the first broken row, if any. `cause` words the error, given its position."""
        if broken.any():
            row = int(np.argmax(broken))
            raise LogError(f"{self.name}, {self._place(row)}: {cause(row)}")

    def _place(self, row: int) -> str:
        return f"{self.unit} {self.table.index[row]}"

    def _who(self, row: int) -> str:
        return f"client {self.table['client'].iloc[row]!r} in round {self.table['round'].iloc[row]}"


def _line(row: AnyRow) -> str:
    line = (
        f"{row.round},{_cell(row.client)},{row.task},{int(row.selected)},"
        f"{_cell(row.label)},{row.correct},{row.total}"
    )
    if isinstance(row, GroupRow | NoisyGroupRow):
        line += "," + (_cell(row.group) if row.group else "")
    if isinstance(row, NoisyRow | NoisyGroupRow):
        line += f",{row.score_noise},{row.total_noise},{int(row.fresh)}"
    return f"{line}\n"


def _escape_text(cell: Any) -> Any:
    return escape_name(cell) if isinstance(cell, str) and cell else cell


def _tidy(name: str) -> str:
    # Names that differ only invisibly would otherwise split one client into two.
    return " ".join(unicodedata.normalize("NFC", name).split())


def _needs_escape(name: str) -> bool:
    return not name or name != _tidy(name) or name.startswith(_ESCAPED_STARTS)


def _cell(name: str) -> str:
    """Return a name as a CSV cell: escaped, and quoted if need be."""
    if "\0" in name:
        raise LogError(f"the name {name!r} holds a NUL character, which a CSV file cannot")
    cell = escape_name(name)
    # Semicolons and tabs are quoted too: a spreadsheet may split on them and run what follows.
    if any(mark in cell for mark in ',;\t"\r\n'):
        return '"' + cell.replace('"', '""') + '"'
    return cell
