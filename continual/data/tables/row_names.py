"""This module reads a table whose header is one name short, as R's `write.table` writes it.

Its first column holds row names. A header that has lost its last name is one short too, and would
put every name over the wrong column. So anything that is unlike R's row names is refused.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from continual.data.names import tidy_name
from continual.data.tables.cell_array import CellArray
from continual.data.tables.cells import Cell, Cells, Column, as_text, from_rows
from continual.data.tables.numbers import distinct_numbers
from faircfl.core.delimited import DelimitedFile, Row, is_comment
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

# Under such a first name, the distinct first cells are that column's own.
_ID_HEADING = re.compile(
    r"|#|unnamed: \d+|mrn|case|patient|person|record|sample|subject|user"
    r"|(.*[\W_])?(id|[gu]?uid|index|idx|key|no|nr|num|number|code|name)s?\.?"  # shop_id, No.
    r"|rows?(id|names?|number)?"
    r"|.*(?-i:[a-z](ID|Id))",  # shopID, but not paid
    re.IGNORECASE,
)
_WHOLE_NUMBER = r"^\d{1,15}$"
_FEW_WORDS = r"^[\d_]*\pL\S*( \S+){0,3}$"  # Mazda RX4 Wag, 1007_s_at
# Row numbers that were shuffled are still taken for such if a tenth of them are left.
_MOST_NUMBERS_PER_ROW = 10

_NOTE = Note(
    "The header is one name short, as R writes it, so the first column is read as row names."
)


def may_have_row_names(names: Sequence[Cell], sample: Iterable[Sequence[Cell]]) -> bool:
    """Return whether a header could lack its first name, by the cells of some rows below it."""
    rows = list(filter(_holds_data, sample))
    return (
        all(len(cells) == len(names) + 1 for cells in rows)
        and any(cells[-1] != "" for cells in rows)  # otherwise they just end in a delimiter
        and names[-1] != ""
        and not _ID_HEADING.fullmatch(tidy_name(as_text(names[0])))
    )


def from_rows_with_names(
    file: Path, names: Sequence[Cell], rows: Iterable[Row], ignore: Sequence[str] | None
) -> Cells:
    """Return the table with an unnamed first column, or refuse its rows as too long.

    Args:
        file: the file, for messages.
        names: the header, which `may_have_row_names` accepts.
        rows: all the rows below it.
        ignore: the columns whose names may repeat.
    """
    source, width = DelimitedFile(file, UserError), len(names)

    def checked_rows() -> Iterator[Row]:
        for line, cells in rows:
            if len(cells) != width + 1 and _holds_data(cells):
                raise source.refusal(
                    line,
                    f"{len(cells)} cells, but the header has {width} and the rows above have "
                    f"{width + 1}. Give them all the same number.",
                )
            yield line, cells

    table = from_rows(file, ["", *names], checked_rows(), ignore)
    first = next(iter(table.columns.values()))
    if first.name or not _are_row_names(first):
        raise source.length_refusal(first.lines[0], width + 1, width)
    return replace(table, notes=(*table.notes, _NOTE))


def _holds_data(cells: Sequence[Cell]) -> bool:
    return any(cell != "" for cell in cells) and not is_comment(cells)


def _are_row_names(column: Column) -> bool:
    """Return whether all cells differ, and are either a few words each or numbers of rows."""
    cells = CellArray.of(column.values)
    if len(cells) < len(column.codes):
        return False
    if not cells.matches(_WHOLE_NUMBER).all():
        return bool(cells.matches(_FEW_WORDS).all())
    # Amounts, such as incomes, may all differ too. They neither rise nor lie close together.
    numbers = distinct_numbers(column, None, dtype=np.float64)
    is_rising = (np.diff(numbers) > 0).all()
    return bool(is_rising or numbers.max() <= _MOST_NUMBERS_PER_ROW * len(numbers))
