"""This module reads the cells of a sheet in an xlsx workbook."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from continual.data.advice import shell_setting
from continual.data.files import (
    MAX_TABLE_BYTES,
    explaining_read_errors,
    refuse_above,
    unpacked_bytes,
)
from continual.data.names import listed, tidy_name
from continual.data.tables.cells import Cells, as_cell, as_text, is_ignored, with_advice_to_ignore
from continual.data.tables.header import HeaderOptions, table_from_rows
from faircfl.core.delimited import EARLY_ROWS, Row, find_header
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_ROW, _FORMULA, _VALUE, _INLINE_TEXT = (_XML + tag for tag in ("row", "f", "v", "is"))


def read_workbook(file: Path, sheet: str | None, header: HeaderOptions) -> Cells:
    """Read the named sheet or, if `sheet` is None, the only one that has such a header."""
    from openpyxl import load_workbook

    with (
        explaining_read_errors(file, "an xlsx workbook"),
        file.open("rb") as opened,
        warnings.catch_warnings(),
    ):
        # openpyxl warns of styles and extensions, which hold no data.
        warnings.filterwarnings("ignore", module="openpyxl")
        refuse_above(unpacked_bytes(file), MAX_TABLE_BYTES, "bytes unpacked", file)
        book = load_workbook(opened, read_only=True, data_only=True)
        titles = [each.title for each in book.worksheets]
        if sheet is None:
            matches = [title for title in titles if _holds_table(book[title], header)] or titles[:1]
        else:
            matches = [title for title in titles if title == sheet]
        if len(matches) != 1:
            raise UserError(
                f"Set data.sheet to one of the sheets of {file}: {listed(titles)}. For example: "
                + shell_setting("data.sheet", (matches or titles)[0])
            )
        worksheet = book[matches[0]]
        _refuse_formulas_without_value(file, worksheet, header)
        cells = table_from_rows(file, _sheet_rows(worksheet), header)
    if len(titles) > 1:
        return replace(cells, notes=(Note(f"Read the sheet {matches[0]!r}."),))
    return cells


def _sheet_rows(worksheet: Any) -> Iterator[Row]:
    """Yield a sheet's rows, each padded to the widest so far, as a row omits its empty end."""
    worksheet.reset_dimensions()  # some writers state a sheet's size wrongly
    width = 0
    for line, values in enumerate(worksheet.iter_rows(values_only=True), 1):
        width = max(width, len(values))
        yield line, [*map(as_cell, values), *[""] * (width - len(values))]


def _holds_table(worksheet: Any, header: HeaderOptions) -> bool:
    """Return whether one of a sheet's early rows could be the first of the wanted table."""
    early_rows = (cells for _, cells in islice(_sheet_rows(worksheet), EARLY_ROWS))
    if header.columns:
        return any(header.fit(cells) and any(cells) for cells in early_rows)
    # The label's name alone in a row is a title.
    return any(header.fit(cells) > 1 for cells in early_rows)


def _refuse_formulas_without_value(file: Path, worksheet: Any, header: HeaderOptions) -> None:
    """Refuse a formula that was never calculated, unless it is in a title or an ignored column."""
    from openpyxl.utils import get_column_letter

    first_line, names = _first_line_and_names(worksheet, header)
    for line, column in _formulas_without_value(worksheet):
        name = names.get(column, "")
        if line < first_line or (name and is_ignored(name, header.ignore)):
            continue
        fix = "Open the workbook in Excel or LibreOffice and save it, which stores the values"
        raise UserError(
            f"{file}, sheet {worksheet.title!r}, cell {get_column_letter(column)}{line}: the "
            "formula has no stored value. "
            + with_advice_to_ignore(fix, name, header.ignore if name else None)
        )


def _first_line_and_names(worksheet: Any, header: HeaderOptions) -> tuple[int, dict[int, str]]:
    """Return the table's first line, and its columns' names by their numbers from 1."""
    if header.columns:
        return 1, dict(enumerate(header.columns, 1))
    (line, cells), _ = find_header(_sheet_rows(worksheet), header.fit)
    names = {number: tidy_name(as_text(cell)) for number, cell in enumerate(cells, 1)}
    # A header that was not found may be made of formulas itself.
    return (line if header.fit(cells) else 1), names


def _formulas_without_value(worksheet: Any) -> Iterator[tuple[int, int]]:
    """Yield the line and column of each such formula, both from 1.

    This reads the sheet's XML, as openpyxl gives None both for no value and for empty text.
    """
    from openpyxl.utils import coordinate_to_tuple
    from openpyxl.xml.functions import iterparse

    line = 0
    with worksheet._get_source() as source:
        for _, row in iterparse(source):
            if row.tag != _ROW:
                continue
            # A row or a cell that does not state its place follows the one before it.
            line = int(float(row.get("r", line + 1)))
            if any(map(_lacks_value, row)):
                column = 0
                for cell in row:
                    column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
                    if _lacks_value(cell):
                        yield line, column
            row.clear()


def _lacks_value(cell: Element) -> bool:
    if cell.find(_FORMULA) is None or cell.find(_INLINE_TEXT) is not None:
        return False
    value = cell.findtext(_VALUE)
    # An empty value is a result only in a cell whose type is text.
    return value is None or (value == "" and cell.get("t") != "str")
