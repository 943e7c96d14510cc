"""The evaluation log: its rows, its rules and how it is written."""

import csv
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from faircfl.core.errors import LogError as LogError
from fairness.arrays import Bools

COLUMNS = ("round", "client", "task", "selected", "class", "correct", "total")
GROUP = "group"
NAME_COLUMNS = ("client", "class", GROUP)
LOG_HEADER = ",".join(COLUMNS) + "\n"
GROUP_LOG_HEADER = ",".join((*COLUMNS, GROUP)) + "\n"
# Keeps every sum of counts exact in a float.
MAX_NUMBER = 10**12
# With fewer test samples than this, an accuracy is mostly noise.
FEW_TEST_SAMPLES = 30
_ESCAPED_STARTS = ("=", "+", "-", "@", "'")


class Row(NamedTuple):
    """One client's test counts for one class (`label`) after one round."""

    round: int
    client: str
    task: int
    selected: bool
    label: str
    correct: int
    total: int


class GroupRow(NamedTuple):
    """The part of a `Row` that belongs to one group of people. "" is an unknown group."""

    round: int
    client: str
    task: int
    selected: bool
    label: str
    correct: int
    total: int
    group: str


def escape_name(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run, or the reader would tidy."""
    return "'" + name if _needs_escape(name) else name


def unescape_name(cell: str) -> str:
    """Undo `escape_name`. A cell that it did not write has its spaces and accents tidied."""
    return cell[1:] if cell.startswith("'") and _needs_escape(cell[1:]) else _tidy(cell)


def format_rows(rows: Iterable[Row | GroupRow]) -> str:
    """The CSV lines, without a header, that `read_log` reads back as exactly these rows."""
    return "".join(
        f"{row.round},{_cell(row.client)},{row.task},{int(row.selected)},"
        f"{_cell(row.label)},{row.correct},{row.total}"
        + (f",{row.group and _cell(row.group)}\n" if isinstance(row, GroupRow) else "\n")
        for row in rows
    )


def csv_text(table: pd.DataFrame) -> str:
    """Any table as CSV: numbers in full, and text quoted and escaped as in the log."""
    safe = table.astype(object).map(_escaped)
    return safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def check_log(log: pd.DataFrame, name: str = "the log", unit: str = "row") -> pd.DataFrame:
    """Return the log's seven columns, and any `group`, in round order, without totals of 0.

    Raises:
        LogError: if a rule of the log is broken. It cites the index of `log` as the `unit`.
    """
    missing = [column for column in COLUMNS if column not in log.columns]
    if missing:
        raise LogError(f"{name} has no column named {', '.join(missing)}")
    table = log[list(COLUMNS)]
    if GROUP in log.columns:
        table = table.assign(group=log[GROUP].astype("str").where(log[GROUP].notna(), ""))

    def refuse(broken: Bools, cause: Callable[[int], str]) -> None:
        if broken.any():
            first = int(np.argmax(broken))
            raise LogError(f"{name}, {unit} {table.index[first]}: {cause(first)}")

    def check_values(column: str) -> None:
        cells = table[column]
        refuse(cells.isna().to_numpy(), lambda _: f"{column} is empty")
        if column in NAME_COLUMNS:
            return
        lowest, highest = int(column == "task"), 1 if column == "selected" else MAX_NUMBER
        values = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=np.float64)
        refuse(
            ~((values >= lowest) & (values <= highest) & (values == np.floor(values))),
            lambda at: (
                f"{column} is {cells.iloc[at]}, but must be a whole number "
                f"from {lowest} to {highest:,}"
            ),
        )

    for column in COLUMNS:
        check_values(column)
    kinds = {column: "str" if column in NAME_COLUMNS else "int64" for column in COLUMNS}
    table = table.astype(kinds).astype({"selected": bool})
    table = table[table["total"] > 0].sort_values("round", kind="stable")

    correct, total = table["correct"].to_numpy(), table["total"].to_numpy()
    refuse(correct > total, lambda at: f"correct ({correct[at]}) is above total ({total[at]})")

    rounds, clients = table["round"].to_numpy(), pd.factorize(table["client"])[0]

    def who(at: int) -> str:
        return f"client {table['client'].iloc[at]!r} in round {rounds[at]}"

    position = pd.Series(np.arange(len(table)))
    parts = [pd.factorize(table[column])[0] for column in ("class", GROUP) if column in table]
    original = position.groupby([rounds, clients, *parts], sort=False).transform("first").to_numpy()
    refuse(
        original != position.to_numpy(),
        lambda at: (
            f"duplicate of {unit} {table.index[original[at]]}: {who(at)} has two rows for class "
            f"{table['class'].iloc[at]!r}. A log holds one run, and each class once a round"
            + (" for each group" if GROUP in table else "")
        ),
    )

    # Each row is compared with the same client's row before it, or with itself if it is the first.
    before = position.groupby(clients).shift().fillna(position).to_numpy(dtype=np.int64)
    tasks, selected = table["task"].to_numpy(), table["selected"].to_numpy()

    def check_constant(column: str, values: Bools) -> None:
        refuse(
            (rounds == rounds[before]) & (values != values[before]),
            lambda at: (
                f"{column} is {int(values[at])} for {who(at)}, but {int(values[before[at]])} on "
                f"{unit} {table.index[before[at]]}. It describes the client, not the class"
            ),
        )

    check_constant("task", tasks)
    check_constant("selected", selected)
    refuse(
        tasks < tasks[before],
        lambda at: (
            f"task goes back from {tasks[before[at]]} to {tasks[at]} for {who(at)}. "
            "A client's task never decreases"
        ),
    )
    return table.reset_index(drop=True)


def _escaped(cell: Any) -> Any:
    return escape_name(cell) if isinstance(cell, str) and cell else cell


def _tidy(name: str) -> str:
    # Names that differ only invisibly would otherwise split one client into two.
    return " ".join(unicodedata.normalize("NFC", name).split())


def _needs_escape(name: str) -> bool:
    return not name or name != _tidy(name) or name.startswith(_ESCAPED_STARTS)


def _cell(name: str) -> str:
    if "\0" in name:
        raise LogError(f"the name {name!r} holds a NUL character, which a CSV file cannot")
    cell = escape_name(name)
    # Semicolons and tabs are quoted too: a spreadsheet may split on them and run what follows.
    if any(mark in cell for mark in ',;\t"\r\n'):
        return '"' + cell.replace('"', '""') + '"'
    return cell
