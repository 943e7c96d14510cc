"""This module finds the row that names a table's columns, and says what is wrong if none does.

The header is the row that holds the label's name. That can mislead: in a file with no header,
`data.label=cat` finds a row of data. So each candidate is compared with a `sample` of the rows
below it, and is refused if it looks like one of them.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from continual.data.advice import shell_setting
from continual.data.files import refuse_above
from continual.data.names import listed, name_key
from continual.data.tables.cells import MAX_COLUMNS, Cell, Cells, as_text, from_rows, no_such_column
from continual.data.tables.numbers import is_missing, is_number
from continual.data.tables.row_names import from_rows_with_names, may_have_row_names
from faircfl.core.delimited import Row, column_name, find_header
from faircfl.core.errors import UserError

_TOP_ROWS = 1000  # that are looked at to judge the header
_ROWS_TO_SHOW_NUMBERS = 20  # that are looked at to tell whether a column holds numbers
_MOST_NAMES_SUGGESTED = 100

Sample = Sequence[Sequence[Cell]]


class HeaderOptions(NamedTuple):
    """These options are what the user said about a table's header.

    Attributes:
        label: a column that the header names.
        label_option: the setting that gave `label`, for messages.
        columns: the names of all columns if the file has no header, and otherwise empty.
        ignore: the columns whose names may repeat.
        expected: at a private site, the keys of the schema's other columns. Otherwise None.
    """

    label: str
    label_option: str
    columns: Sequence[str]
    ignore: Sequence[str] | None
    expected: frozenset[str] | None = None

    @property
    def rows_stand_alone(self) -> bool:
        """This is true if no row of data may change how another is read."""
        return self.expected is not None

    def fit(self, cells: Sequence[Cell]) -> int:
        """Score cells as the table's first row, with 0 for a row that cannot be it.

        A header scores the number of columns that it names. If `columns` is given, any row with
        that many cells scores 1. All headers with an `expected` column score alike, so that no
        row below the first can outdo it.
        """
        if self.columns:
            has_room = _width(cells) <= len(self.columns) <= len(cells)
            return 1 if has_room else 0
        names = [_key(cell) for cell in cells if as_text(cell).strip()]
        if name_key(self.label) not in names:
            return 0
        if self.expected is None:
            return len(names)
        return 1 if self.expected.isdisjoint(names) else 2


def table_from_rows(
    file: Path, rows: Iterator[Row], options: HeaderOptions, *, allow_row_names: bool = False
) -> Cells:
    """Return the table in a file's rows, which may start with titles.

    Args:
        file: the file, for messages.
        rows: all its rows.
        options: what the user said about the header.
        allow_row_names: whether the header may be one name short, for a column of row names.
    """
    top = _top_rows(file, rows)
    _refuse_spaces_as_delimiter(file, top, options)
    if options.columns:
        _check_given_names(file, top, options)
        return from_rows(file, options.columns, chain(top, rows), options.ignore)
    (line, names), below_header = find_header(iter(top), options.fit)
    below = list(below_header)
    # Files that were joined repeat their header.
    sample = [cells for _, cells in below if not _repeats_header(cells, names)]
    if not options.fit(names):
        raise _missing_header_error(file, names, sample, options)
    has_row_names = allow_row_names and may_have_row_names(names, sample)
    header = ["", *names] if has_row_names else names
    above = [row for row in top if row[0] < line and _width(row[1]) == _width(header)]
    _check_header(file, (line, header), above, sample, options)
    if has_row_names:
        table = from_rows_with_names(file, names, chain(below, rows), options.ignore)
        if options.rows_stand_alone:
            _refuse_empty_ends(table)
        return table
    return from_rows(file, names, chain(below, rows), options.ignore)


def _refuse_empty_ends(table: Cells) -> None:
    """Refuse rows that only other rows show to start with a name, and not to end in a delimiter."""
    *_, last = table.columns.values()
    if "" in last.values:
        raise last.error(
            "", "ends a row that is one cell longer than the header. Name every column there."
        )


def _top_rows(file: Path, rows: Iterator[Row]) -> list[Row]:
    """Return the first rows, and refuse a table that is too wide before they fill the memory."""
    top = []
    for line, cells in islice(rows, _TOP_ROWS):
        refuse_above(_width(cells), MAX_COLUMNS, "columns", file)
        top.append((line, cells))
    return top


def _check_header(
    file: Path, header: Row, above: Sequence[Row], sample: Sample, options: HeaderOptions
) -> None:
    """Refuse a header that is really a row of data, or that has rows of data above it.

    Args:
        file: the file, for messages.
        header: the row that holds the label's name.
        above: the earlier rows that are as wide as it.
        sample: the cells of later rows.
        options: what the user said about the header.
    """
    line, names = header
    label_at = _position_of(options.label, names)
    classes = {_key(cells[label_at]) for cells in sample if label_at < len(cells)}
    data_above = [row for row in above if _looks_like_data(row[1], sample, label_at)]
    is_doubtful = name_key(options.label) in classes or bool(data_above)
    if is_doubtful and _looks_like_data(names, sample, label_at):
        first_row = above[0][1] if above else names
        if not _looks_like_data(first_row, sample, label_at):
            # That row is the true header, and the user gave a class for the column's name.
            raise no_such_column(file, options.label, options.label_option, first_row)
        fix = _advice_on_naming(_width(names), label_at, "label", options)
        raise UserError(
            f"{file} has no header: {options.label!r} ({options.label_option}) is a value in line "
            f"{line}, not a column's name. {fix}"
        )
    for data_line, cells in data_above:
        if _key(cells[label_at]) in classes - {""}:
            raise UserError(
                f"{file}, line {data_line}: a row of data is above the header, which is line "
                f"{line}. Move the header to the top."
            )


def _refuse_spaces_as_delimiter(file: Path, top: Sequence[Row], options: HeaderOptions) -> None:
    """Refuse a file in which no row fits, and each is one cell of equally many words."""
    filled = [cells for _, cells in top if any(cells)]
    if not filled or any(map(options.fit, filled)):
        return
    past_titles = filled[len(filled) // 2 :]
    widths = {_width(cells) for cells in past_titles}
    word_counts = {len(as_text(cells[0]).split()) for cells in past_titles}
    if widths == {1} and len(word_counts) == 1 and min(word_counts) > 1:
        raise UserError(
            f"{file} seems to have spaces between its columns, a format that is not read. Save it "
            "with commas, semicolons, tabs or | between them."
        )


def _check_given_names(file: Path, top: Sequence[Row], options: HeaderOptions) -> None:
    """Refuse a `data.columns` that lacks the label, miscounts, or contradicts a header."""
    keys = [name_key(name) for name in options.columns]
    if "" in keys:
        raise UserError(f"Name {keys.index('') + 1} of data.columns is empty. Fill it in.")
    if name_key(options.label) not in keys:
        raise UserError(
            f"data.columns ({listed(options.columns)}) lacks {options.label!r} "
            f"({options.label_option}). Make them agree."
        )
    rows = [(line, cells) for line, cells in top if _width(cells) > 1]
    if not rows:
        return
    line, first = rows[0]
    if not any(options.fit(cells) for _, cells in rows):
        raise UserError(
            f"data.columns has {len(keys)} names, but line {line} of {file} has {_width(first)} "
            "cells. Give one name for each column."
        )
    has_same_names = [_key(cell) for cell in first[: _width(first)]] == keys
    sample = [cells for _, cells in rows[1:] if cells != first]
    if not has_same_names and _looks_like_header(first, sample, options.label):
        raise UserError(
            f"{file}, line {line} looks like a header ({listed(map(as_text, first))}). Remove the "
            "line, or leave out data.columns, which is for a file that has no header."
        )


def _missing_header_error(
    file: Path, fullest_row: Sequence[Cell], sample: Sample, options: HeaderOptions
) -> UserError:
    """Return the error for a file in which no row holds the label's name."""
    width = _width(fullest_row)
    if width > 1 and _looks_like_data(fullest_row, sample, None):
        return UserError(
            f"{file} has no header that names {options.label!r} ({options.label_option}): its rows "
            f"start with data ({listed(map(as_text, fullest_row), 5)}). "
            + _advice_on_naming(width, None, options.label, options)
        )
    names = [cell for cell in fullest_row if cell != ""] or ["none"]
    return no_such_column(file, options.label, options.label_option, names)


def _advice_on_naming(width: int, label_at: int | None, label: str, options: HeaderOptions) -> str:
    """Return how to name the columns of a file that has no header.

    Args:
        width: how many columns it has.
        label_at: the position of the label's column, if that is known.
        label: the name to suggest for that column.
        options: tell which settings the file's reader has.
    """
    if options.label_option != "data.label":
        if options.ignore is None:  # a reader without data.ignore has no data.columns either
            return "Add a header row."
        return "Add a header row, or list the columns' names in data.columns."
    if width > _MOST_NAMES_SUGGESTED:
        return f"Add a header row, or list the names of its {width} columns in data.columns."
    names = [f"c{number}" for number in range(1, width + 1)]
    if label_at is None:
        names[-1], lead_in = label, "If the label is last"
    else:
        names[label_at], lead_in = label, "For example"
    return (
        f"Add a header row, or name the columns. {lead_in}: "
        f"{shell_setting('data.columns', names)} {shell_setting('data.label', label)}"
    )


def _looks_like_header(row: Sequence[Cell], sample: Sample, label: str) -> bool:
    """Return whether a row is unlike data, and names the label or several columns of numbers."""
    if name_key(label) in map(_key, row):
        return not _looks_like_data(row, sample, _position_of(label, row))
    return _count_words_over_numbers(row, sample) > 1 and not _looks_like_data(row, sample, None)


def _looks_like_data(row: Sequence[Cell], sample: Sample, label_at: int | None) -> bool:
    """Return whether at least half of a row's cells are numbers, or recur in their column.

    Empty cells do not count, nor does the one at `label_at`.
    """
    if _counts_upwards(row):
        return False
    if _count_words_over_numbers(row, sample) > sum(map(is_number, row)):
        return False
    judged = [(at, cell) for at, cell in enumerate(row) if at != label_at and cell != ""]
    alike = sum(is_number(cell) or _occurs_in_column(cell, at, sample) for at, cell in judged)
    return bool(judged) and alike >= len(judged) / 2


def _counts_upwards(row: Sequence[Cell]) -> bool:
    """Return whether a row's whole numbers run like 0, 1, 2 or 2019, 2020, 2021, as names may."""
    numbers = [int(text) for text in map(as_text, row) if text.isdecimal() and len(text) < 9]
    return len(numbers) > 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _occurs_in_column(cell: Cell, position: int, sample: Sample) -> bool:
    return any(position < len(cells) and cells[position] == cell for cells in sample)


def _count_words_over_numbers(row: Sequence[Cell], sample: Sample) -> int:
    """Count the row's cells that are words, but stand above a column of numbers."""
    width = _width(row)
    full_rows = [cells for cells in sample if len(cells) >= width and any(cells)]
    count = 0
    for cell, *below in zip(row, *full_rows[:_ROWS_TO_SHOW_NUMBERS], strict=False):
        is_word = not is_number(cell) and not is_missing(cell)
        filled = [each for each in below if not is_missing(each)]
        if is_word and filled and all(map(is_number, filled)):
            count += 1
    return count


def _repeats_header(cells: Sequence[Cell], names: Sequence[Cell]) -> bool:
    pairs = zip(cells, names, strict=False)
    return all(column_name(cell) == column_name(name) for cell, name in pairs)


def _position_of(label: str, header: Sequence[Cell]) -> int:
    return [_key(cell) for cell in header].index(name_key(label))


def _key(cell: Cell) -> str:
    return name_key(as_text(cell))


def _width(cells: Sequence[Cell]) -> int:
    """Return how many cells a row has, up to its last filled one."""
    width = len(cells)
    while width and not as_text(cells[width - 1]).strip():
        width -= 1
    return width
