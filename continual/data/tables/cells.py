"""This module holds a table as named columns of cells, whatever file it came from.

Throughout the package, a column's `key` is its `name_key` name, and `ignore` is the value of
`data.ignore`, or None for a reader that has no such option.
"""

import datetime
import decimal
import math
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from continual.data.advice import shell_setting
from continual.data.files import refuse_above
from continual.data.names import listed, name_key, tidy_name
from continual.data.tables.cell_array import Cell, CellArray, CellBuffer, cells_at
from faircfl.core.delimited import DelimitedFile, Row
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

MAX_COLUMNS = 5_000
MAX_CELLS = 500_000_000

# Rows are Python objects only a batch at a time. Even a wide table's batch has many rows, as each
# of its columns becomes an array with a cost of its own.
_BATCH_CELLS = 2**15
_MIN_BATCH_ROWS = 256

_FRACTIONAL_TYPES = (float, decimal.Decimal)
_TEXT_TYPES = (str, int, datetime.date, datetime.time, datetime.timedelta)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum")


class WrongKind(UserError):
    """A cell does not suit the kind that its column is read as."""


@dataclass(frozen=True)
class Column:
    """A column keeps each distinct cell once, so that each is also parsed only once.

    Attributes:
        name: its name in the header.
        values: the distinct cells, in the order in which they first occur.
        codes: each row's index into `values`.
        lines: each row's line in the file, for messages.
        file: the file, for messages.
    """

    name: str
    values: Sequence[Cell]
    codes: np.ndarray
    lines: np.ndarray
    file: Path

    def take(self, rows: np.ndarray) -> "Column":
        """Return the column with only these rows, and only their values."""
        old_codes = self.codes[rows]
        is_used = np.zeros(len(self.values), dtype=bool)
        is_used[old_codes] = True
        codes = (np.cumsum(is_used, dtype=np.int32) - 1)[old_codes]
        values = cells_at(self.values, np.flatnonzero(is_used))
        return replace(self, values=values, codes=codes, lines=self.lines[rows])

    def strings(self, convert: Callable[[Cell], str]) -> list[str]:
        """Return each row's cell as a string, by `as_text` or `as_name`."""
        converted = [convert(value) for value in self.values]
        return [converted[code] for code in self.codes.tolist()]

    def value_counts(self) -> dict[Cell, int]:
        """Return how many rows hold each distinct cell."""
        return dict(zip(self.values, np.bincount(self.codes).tolist(), strict=True))

    def error(self, value: Cell, problem: str, kind: type[UserError] = UserError) -> UserError:
        """Return an error that names the first line with `value`, and goes on with `problem`."""
        line = self.lines[np.argmax(self.codes == self.values.index(value))]
        return kind(
            f"{self.file}, line {line}, column {self.name!r}: {str(value)[:60]!r} {problem}"
        )


@dataclass(frozen=True)
class Cells:
    """The cells of a table are its columns as they were read, before any has a meaning.

    Attributes:
        file: the file, for messages.
        columns: the columns by key, in the file's order.
        notes: what to tell the user of how the file was read.
        skipped: the lines among the rows that hold no data, such as blank ones and comments.
        given: if the user has split the rows, the split of each line, as `Samples.roles` has it.
    """

    file: Path
    columns: dict[str, Column]
    notes: tuple[Note, ...] = ()
    skipped: tuple[int, ...] = ()
    given: np.ndarray | None = None

    def column(self, name: str, option: str) -> Column:
        """Return a column, or raise an error that points to the `option` which named it."""
        if name_key(name) not in self.columns:
            names = [column.name for column in self.columns.values()]
            raise no_such_column(self.file, name, option, names)
        return self.columns[name_key(name)]


def no_such_column(file: Path, name: str, option: str, names: Iterable[object]) -> UserError:
    """Return the error for an `option` whose column is not among the file's `names`."""
    return UserError(
        f"{file} has no column {name!r} ({option}). Its columns: {listed(names, 60)}. "
        "The columns' names must be in a header row."
    )


def as_cell(value: object) -> Cell:
    """Return a value of a typed file (Parquet, xlsx, JSON Lines) as a cell.

    Raises:
        ValueError: if it is not a single number, date or text.
    """
    if value is None:
        return ""
    if isinstance(value, _FRACTIONAL_TYPES):
        return "" if math.isnan(value) else float(value)
    if isinstance(value, _TEXT_TYPES):
        return str(value).strip()
    raise ValueError(f"a cell holds a {type(value).__name__}, not a number, a date or text")


def as_cells(
    file: Path, name: str, values: Iterable[object], ignore: Sequence[str] | None
) -> CellArray:
    """Return a typed column's values as cells. Only an ignored column may hold nested ones."""
    if is_ignored(name, ignore):
        nested = list | dict | bytes
        values = (str(value) if isinstance(value, nested) else value for value in values)
    try:
        return CellArray.of([as_cell(value) for value in values])
    except ValueError as error:
        fix = with_advice_to_ignore("Give each value a column of its own", name, ignore)
        raise UserError(f"{file}, column {name!r}: {error}. {fix}") from None


def as_text(cell: Cell) -> str:
    """Return a cell as text, in which a whole float has no fraction."""
    return cell if isinstance(cell, str) else repr(cell).removesuffix(".0")


def as_name(cell: Cell) -> str:
    """Return a cell as the name of a class, category, client or task.

    "3.0" becomes "3", as tools write whole numbers that way in a column with an empty cell.
    """
    return re.sub(r"^(-?[0-9]+)[.,]0{1,2}$", r"\1", tidy_name(as_text(cell)))


def from_rows(
    file: Path, header: Sequence[Cell], rows: Iterable[Row], ignore: Sequence[str] | None = None
) -> Cells:
    """Return the table under a header, without blank rows, comments and repeats of the header."""
    width = max(number for number, name in enumerate(header, 1) if name != "")
    refuse_above(width, MAX_COLUMNS, "columns", file)
    header = header[:width]
    skipped = array("q")
    source = DelimitedFile(file, UserError)
    data_rows = source.data_rows(header, rows, needed=width, on_skip=skipped.append)
    columns, lines = gather_columns(file, data_rows, width)
    table = from_columns(file, header, columns, lines, ignore)
    _refuse_row_of_totals(table)
    return replace(table, skipped=tuple(line for line in skipped if line < lines[-1]))


def batch_rows(width: int) -> int:
    """Return how many rows of this many cells to hold as Python objects at once."""
    return max(_MIN_BATCH_ROWS, _BATCH_CELLS // max(width, 1))


def gather_columns(
    file: Path, rows: Iterator[Row], width: int
) -> tuple[Iterator[CellArray], Sequence[int]]:
    """Return the cells of each column in turn, and each row's line. A row has `width` cells."""
    buffers = [CellBuffer() for _ in range(width)]
    lines = array("q")
    while True:
        batch: list[Cell] = []
        for line, cells in islice(rows, batch_rows(width)):
            lines.append(line)
            batch += cells
        if not batch:
            return map(CellBuffer.pop_all, buffers), lines
        refuse_above(len(lines) * width, MAX_CELLS, "cells or more", file)
        packed = CellArray.of(batch)
        for position, buffer in enumerate(buffers):
            buffer.add(packed.take(np.arange(position, len(batch), width)))


def from_columns(
    file: Path,
    header: Sequence[Cell],
    columns: Iterable[Sequence[Cell]],
    lines: Sequence[int],
    ignore: Sequence[str] | None = None,
) -> Cells:
    """Return the table of these columns, without those that have neither a name nor a cell.

    Args:
        file: the file, for messages.
        header: the columns' names.
        columns: the cells of each column.
        lines: each row's line in the file.
        ignore: the only names that may repeat. The first column of such a name is kept.
    """
    if not lines:
        raise UserError(f"{file} has no rows of data. Add some, or use another file.")
    line_numbers = np.array(lines)
    by_key: dict[str, Column] = {}
    for number, (heading, cells) in enumerate(zip(header, columns, strict=True), 1):
        name = tidy_name(as_text(heading))
        values, codes = _factorise(cells)
        if not name and len(values) == 1 and values[0] == "":
            continue
        # Only the first column may go unnamed: pandas and R write row names there.
        if not name and by_key:
            raise UserError(f"{file}: column {number} has no name. Give it one in the header.")
        if name_key(name) not in by_key:
            by_key[name_key(name)] = Column(name, values, codes, line_numbers, file)
        elif not is_ignored(name, ignore):
            fix = with_advice_to_ignore("Rename or remove one", name, ignore)
            raise UserError(f"{file} has two columns named {name!r}. {fix}")
    return Cells(file, by_key)


def is_ignored(name: str, ignore: Sequence[str] | None) -> bool:
    return name_key(name) in map(name_key, ignore or ())


def with_advice_to_ignore(fix: str, name: str, ignore: Sequence[str] | None) -> str:
    """Return a fix as a sentence that also offers to leave the column out, if the reader can."""
    if ignore is None:
        return f"{fix}."
    return f"{fix}, or leave {name!r} out with {shell_setting('data.ignore', [*ignore, name])}"


def _factorise(cells: Sequence[Cell]) -> tuple[Sequence[Cell], np.ndarray]:
    """Return the distinct cells, and each cell's index into them."""
    if isinstance(cells, CellArray):
        return cells.factorise()
    index: dict[Cell, int] = {}
    codes = np.array([index.setdefault(cell, len(index)) for cell in cells], dtype=np.int32)
    return list(index), codes


def _refuse_row_of_totals(table: Cells) -> None:
    """Refuse a last row that starts with a word such as "Total", which no other row has there."""
    for column in table.columns.values():
        word = column.values[column.codes[-1]]
        if word == "":
            continue
        if _TOTAL.fullmatch(str(word).casefold()) and column.codes[-1] not in column.codes[:-1]:
            raise UserError(
                f"{table.file}, line {column.lines[-1]}: {word!r} looks like a row of totals. "
                "Remove it."
            )
        return
