"""A table as named columns of cells, whatever file it came from."""

import datetime
import decimal
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from continual.data.advice import setting
from continual.data.files import refuse_above
from continual.data.names import folded, listed, tidy
from faircfl.core.delimited import Row, Source
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

MAX_COLUMNS = 5_000
MAX_CELLS = 20_000_000

# A float comes from a typed file, where no decimal mark has to be worked out.
Cell = str | float

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum")


class WrongKind(UserError):
    """A cell does not suit the kind that its column is read as."""


@dataclass(frozen=True)
class Column:
    """Each distinct cell is kept, and later parsed, once."""

    name: str
    values: list[Cell]
    codes: np.ndarray
    lines: np.ndarray
    file: Path

    def take(self, rows: np.ndarray) -> "Column":
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        values = [self.values[i] for i in used.tolist()]
        return replace(self, values=values, codes=codes, lines=self.lines[rows])

    def strings(self, convert: Callable[[Cell], str]) -> list[str]:
        converted = [convert(value) for value in self.values]
        return [converted[code] for code in self.codes.tolist()]

    def error(self, value: Cell, problem: str, kind: type[UserError] = UserError) -> UserError:
        line = self.lines[np.argmax(self.codes == self.values.index(value))]
        return kind(
            f"{self.file}, line {line}, column {self.name!r}: {str(value)[:60]!r} {problem}"
        )


@dataclass(frozen=True)
class Cells:
    file: Path
    columns: dict[str, Column]  # by folded name
    notes: tuple[Note, ...] = ()
    skipped: tuple[int, ...] = ()  # the lines among the rows that hold no data

    def column(self, name: str, option: str) -> Column:
        if folded(name) not in self.columns:
            raise no_such_column(self.file, name, option, (c.name for c in self.columns.values()))
        return self.columns[folded(name)]


def no_such_column(file: Path, name: str, option: str, names: Iterable[object]) -> UserError:
    return UserError(
        f"{file} has no column {name!r} ({option}). Its columns: {listed(names, 60)}. "
        "The columns' names must be in a header row."
    )


def as_cell(value: object) -> Cell:
    """A value of a typed file (Parquet, xlsx, JSON Lines) as a cell."""
    if value is None:
        return ""
    if isinstance(value, float | decimal.Decimal):
        return "" if math.isnan(value) else float(value)
    if isinstance(value, str | int | datetime.date | datetime.time | datetime.timedelta):
        return str(value).strip()
    raise ValueError(f"a cell holds a {type(value).__name__}, not a number, a date or text")


def as_text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else repr(cell).removesuffix(".0")


def as_name(cell: Cell) -> str:
    """A class, category, client or task. Tools write the label 3 as 3.0 when a cell is empty."""
    return re.sub(r"^(-?[0-9]+)[.,]0{1,2}$", r"\1", tidy(as_text(cell)))


def header_width(cells: Sequence[Cell], label: str) -> int:
    """How many columns this row names if it is the header, which holds the label; else 0."""
    names = [folded(as_text(cell)) for cell in cells if as_text(cell).strip()]
    return len(names) if folded(label) in names else 0


def from_rows(
    file: Path, header: Sequence[Cell], rows: Iterable[Row], ignore: Sequence[str] | None = None
) -> Cells:
    """The table under a header, without blank rows, comments and repeats of the header."""
    width = max(i for i, name in enumerate(header, 1) if name != "")
    refuse_above(width, MAX_COLUMNS, "columns", file)
    kept: list[Sequence[Cell]] = []
    lines: list[int] = []
    # Equal cells share one object, which is most of the memory that a large table saves.
    seen: dict[Cell, Cell] = {}
    skipped: list[int] = []
    for line, cells in Source(file, UserError).data(header[:width], rows, width, skipped.append):
        kept.append(tuple(map(seen.setdefault, cells, cells)))
        lines.append(line)
        refuse_above(len(kept) * width, MAX_CELLS, "cells or more", file)
    seen.clear()
    if kept:
        _refuse_total(file, kept, lines[-1])
    table = from_columns(file, header[:width], zip(*kept, strict=True), lines, ignore)
    return replace(table, skipped=tuple(line for line in skipped if line < lines[-1]))


def from_columns(
    file: Path,
    header: Sequence[Cell],
    columns: Iterable[Sequence[Cell]],
    lines: Sequence[int],
    ignore: Sequence[str] | None = None,
) -> Cells:
    """A name may repeat only if `ignore`, the value of data.ignore, has it. The first is kept."""
    if not lines:
        raise UserError(f"{file} has no rows of data. Add some, or use another file.")
    numbers = np.array(lines)
    found: dict[str, Column] = {}
    for position, (heading, cells) in enumerate(zip(header, columns, strict=True), 1):
        index: dict[Cell, int] = {}
        codes = np.array([index.setdefault(cell, len(index)) for cell in cells], dtype=np.int32)
        name = tidy(as_text(heading))
        if not name and list(index) == [""]:
            continue
        # Only the first column may go unnamed: pandas and R write row names there.
        if not name and found:
            raise UserError(f"{file}: column {position} has no name. Give it one in the header.")
        if folded(name) in found:
            if is_ignored(name, ignore):
                continue
            raise UserError(
                f"{file} has two columns named {name!r}. Rename or remove one"
                + or_ignore(name, ignore)
            )
        found[folded(name)] = Column(name, list(index), codes, numbers, file)
    return Cells(file, found)


def is_ignored(name: str, ignore: Sequence[str] | None) -> bool:
    return folded(name) in map(folded, ignore or ())


def or_ignore(name: str, ignore: Sequence[str] | None) -> str:
    """The end of a sentence of advice. `ignore` is None for a reader that has no such option."""
    if ignore is None:
        return "."
    return f", or leave {name!r} out with {setting('data.ignore', [*ignore, name])}"


def _refuse_total(file: Path, rows: Sequence[Sequence[Cell]], line: int) -> None:
    position, first = next((i, cell) for i, cell in enumerate(rows[-1]) if cell != "")
    if _TOTAL.fullmatch(str(first).casefold()) and sum(r[position] == first for r in rows) == 1:
        raise UserError(f"{file}, line {line}: {first!r} looks like a row of totals. Remove it.")
