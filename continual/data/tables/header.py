"""Which row names a table's columns, and what to say where none does."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from continual.data.advice import setting
from continual.data.names import folded, listed
from continual.data.tables.cells import (
    Cell,
    Cells,
    as_text,
    from_rows,
    header_width,
    no_such_column,
)
from continual.data.tables.numbers import is_missing, is_number
from faircfl.core.delimited import Row, column_name, find_header
from faircfl.core.errors import UserError

_SAMPLE_ROWS = 1000
_MOST_SUGGESTED = 100


class Header(NamedTuple):
    """What the user said about a table's header."""

    label: str  # a column that it names
    option: str  # the setting that gave the label
    columns: Sequence[str]  # its names, if the file has none
    ignore: Sequence[str] | None  # columns that may be repeated

    def fit(self, cells: Sequence[Cell]) -> int:
        """How well these cells suit the table's first row."""
        if self.columns:
            return int(_width(cells) <= len(self.columns) <= len(cells))
        return header_width(cells, self.label)


def table_under(file: Path, rows: Iterator[Row], header: Header) -> Cells:
    """The rows as a table. A row of data is never taken for its header."""
    top = list(islice(rows, _SAMPLE_ROWS))
    _refuse_spaces(file, top, header)
    if header.columns:
        _check_given_names(file, top, header)
        return from_rows(file, header.columns, chain(top, rows), header.ignore)
    (line, names), below = find_header(iter(top), header.fit)
    above = [row for row in top if row[0] < line and _width(row[1]) == _width(names)]
    after = list(below)
    # Joined files repeat their header.
    sample = [cells for _, cells in after if not _repeats(cells, names)]
    if not header_width(names, header.label):
        raise _no_header(file, names, sample, header)
    place = _place(names, header.label)
    labels = {_folded(cells[place]) for cells in sample if place < len(cells)}
    data_above = [row for row in above if _is_data(row[1], sample, place)]
    if (folded(header.label) in labels or data_above) and _is_data(names, sample, place):
        first = (above or [(line, names)])[0][1]
        if not _is_data(first, sample, place):
            raise no_such_column(file, header.label, header.option, first)
        raise UserError(
            f"{file} has no header: {header.label!r} ({header.option}) is a value in line {line}, "
            f"not a column's name. {_naming(_width(names), place, 'label', header)}"
        )
    for early, cells in data_above:
        if _folded(cells[place]) in labels - {""}:
            raise UserError(
                f"{file}, line {early}: a row of data is above the header, which is line {line}. "
                "Move the header to the top."
            )
    return from_rows(file, names, chain(after, rows), header.ignore)


def _refuse_spaces(file: Path, top: Sequence[Row], header: Header) -> None:
    filled = [cells for _, cells in top if any(cells)]
    if not filled or any(map(header.fit, filled)):
        return
    # The later rows are past any titles.
    shapes = {(_width(c), len(as_text(c[0]).split())) for c in filled[len(filled) // 2 :]}
    if all(width == 1 < words for width, words in shapes) and len(shapes) == 1:
        raise UserError(
            f"{file} seems to have spaces between its columns, a format that is not read. Save it "
            "with commas, semicolons, tabs or | between them."
        )


def _check_given_names(file: Path, top: Sequence[Row], header: Header) -> None:
    keys = [folded(name) for name in header.columns]
    if "" in keys:
        raise UserError(f"Name {keys.index('') + 1} of data.columns is empty. Fill it in.")
    if folded(header.label) not in keys:
        raise UserError(
            f"data.columns ({listed(header.columns)}) lacks {header.label!r} ({header.option}). "
            "Make them agree."
        )
    rows = [row for row in top if _width(row[1]) > 1]
    if not rows:
        return
    (line, first), sample = rows[0], [cells for _, cells in rows[1:] if cells != rows[0][1]]
    if not any(header.fit(cells) for _, cells in rows):
        raise UserError(
            f"data.columns has {len(keys)} names, but line {line} of {file} has {_width(first)} "
            "cells. Give one name for each column."
        )
    if [*map(_folded, first[: _width(first)])] != keys and _is_heading(first, sample, header):
        raise UserError(
            f"{file}, line {line} looks like a header ({listed(map(as_text, first))}). Remove the "
            "line, or leave out data.columns, which is for a file that has no header."
        )


def _is_heading(row: Sequence[Cell], sample: Sequence[Sequence[Cell]], header: Header) -> bool:
    """It names the label, or has words above the columns of numbers."""
    if header_width(row, header.label):
        return not _is_data(row, sample, _place(row, header.label))
    return _words_over_numbers(row, sample) > 1 and not _is_data(row, sample, None)


def _words_over_numbers(row: Sequence[Cell], sample: Sequence[Sequence[Cell]]) -> int:
    early = [cells for cells in sample if len(cells) >= _width(row) and any(cells)][:20]
    return sum(
        not is_number(cell)
        and not is_missing(cell)
        and any(map(is_number, rest))
        and all(is_number(each) or is_missing(each) for each in rest)
        for cell, *rest in zip(row, *early, strict=False)
    )


def _no_header(
    file: Path, first: Sequence[Cell], sample: Sequence[Sequence[Cell]], header: Header
) -> UserError:
    if _width(first) > 1 and _is_data(first, sample, None):
        return UserError(
            f"{file} has no header that names {header.label!r} ({header.option}): its rows start "
            f"with data ({listed(map(as_text, first), 5)}). "
            + _naming(_width(first), None, header.label, header)
        )
    names = [cell for cell in first if cell != ""] or ["none"]
    return no_such_column(file, header.label, header.option, names)


def _naming(width: int, place: int | None, label: str, header: Header) -> str:
    if header.option != "data.label":
        names_too = header.ignore is not None  # a reader that has that option has data.columns
        return "Add a header row" + ", or list the columns' names in data.columns" * names_too + "."
    if width > _MOST_SUGGESTED:
        return f"Add a header row, or list the names of its {width} columns in data.columns."
    names = [f"c{number}" for number in range(1, width + 1)]
    names[-1 if place is None else place] = label
    example = "If the label is last" if place is None else "For example"
    return (
        f"Add a header row, or name the columns. {example}: "
        f"{setting('data.columns', names)} {setting('data.label', label)}"
    )


def _is_data(row: Sequence[Cell], sample: Sequence[Sequence[Cell]], label: int | None) -> bool:
    """Half of the cells beside the label are numbers, or come again further down their column."""
    numbers = [int(text) for text in map(as_text, row) if text.isdecimal() and len(text) < 9]
    # Programs number unnamed columns, and people name columns by year.
    if len(numbers) > 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers))):
        return False
    if _words_over_numbers(row, sample) > sum(map(is_number, row)):
        return False
    alike = [
        is_number(cell) or any(cell in cells[at : at + 1] for cells in sample)
        for at, cell in enumerate(row)
        if at != label and cell != ""
    ]
    return 2 * sum(alike) >= len(alike) > 0


def _repeats(cells: Sequence[Cell], names: Sequence[Cell]) -> bool:
    return all(column_name(a) == column_name(b) for a, b in zip(cells, names, strict=False))


def _place(cells: Sequence[Cell], label: str) -> int:
    return [*map(_folded, cells)].index(folded(label))


def _folded(cell: Cell) -> str:
    return folded(as_text(cell))


def _width(cells: Sequence[Cell]) -> int:
    return next((n for n in range(len(cells), 0, -1) if as_text(cells[n - 1]).strip()), 0)
