"""Readers of the table formats: delimited text, xlsx, Parquet, and `text;label` lines."""

import io
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from continual.data.files import reading, refuse_above, unpacked_bytes
from continual.data.names import folded, listed
from continual.data.tables.cells import (
    MAX_CELLS,
    MAX_COLUMNS,
    Cells,
    as_cell,
    from_columns,
    header_width,
    under_header,
)
from faircfl.core.delimited import EARLY_ROWS, Row, Source
from faircfl.core.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
MAX_TEXT_BYTES = 128 * 2**20
MAX_UNPACKED_BYTES = 512 * 2**20


def read_cells(
    file: Path,
    label: str,
    encoding: str | None = None,
    sheet: str | None = None,
    option: str = "data.label",
    encoding_option: str | None = "data.encoding",
) -> Cells:
    """The header is the row that names `label`, which also settles the delimiter.

    Without one, the error points to `option`. One in decoding points to `encoding_option`.
    """
    suffix = file.suffix.lower()
    if suffix == ".parquet":
        return _read_parquet(file)
    if suffix == ".xlsx":
        return _read_xlsx(file, label, sheet, option)
    if suffix in (".xls", ".ods", ".json", ".jsonl", ".gz", ".zip", ".npz", ".pkl", ".pickle"):
        raise UserError(f"{file} is not a table that can be read. Save it as {listed(SUFFIXES)}.")
    # A cell of several lines is the same whichever system ended them.
    text = "".join(line.rstrip(" \n") + "\n" for line in _lines(file, encoding, encoding_option))
    rows = Source(file, UserError).rows(text, lambda cells: header_width(cells, label))
    stripped = ((line, [cell.strip() for cell in cells]) for line, cells in rows)
    return under_header(file, stripped, label, option)


def read_labelled_lines(file: Path, encoding: str | None = None) -> Cells:
    """Columns `text` and `label`. The label follows a line's last semicolon or tab."""
    rows: list[Row] = []
    for number, line in enumerate(_lines(file, encoding, "data.encoding"), 1):
        line = line.strip().rstrip(";\t")
        if not line:
            continue
        cut = max(line.rfind(";"), line.rfind("\t"))
        if cut < 0:
            raise UserError(f"{file}, line {number}: {line[:60]!r} is not of the form text;label.")
        pair = [_unquoted(line[:cut].strip()), _unquoted(line[cut + 1 :].strip())]
        if folded(pair[0]) != "text" or folded(pair[1]) not in ("label", "emotion", "class"):
            rows.append((number, pair))
    columns = zip(*(pair for _, pair in rows), strict=True)
    return from_columns(file, ["text", "label"], columns, [number for number, _ in rows])


def _unquoted(cell: str) -> str:
    inner = cell[1:-1]
    is_quoted = cell == f'"{inner}"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"').strip() if is_quoted else cell


def _lines(file: Path, encoding: str | None, option: str | None) -> Iterator[str]:
    with reading(file, "text"):
        refuse_above(file.stat().st_size, MAX_TEXT_BYTES, "bytes", file)
        text = Source(file, UserError).decode(file.read_bytes(), encoding, option)
    return io.StringIO(text, newline=None)


def _read_parquet(file: Path) -> Cells:
    from pyarrow import parquet

    with reading(file, "Parquet"), parquet.ParquetFile(file) as opened:
        about = opened.metadata
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        refuse_above(about.num_columns, MAX_COLUMNS, "columns", file)
        refuse_above(about.num_rows * about.num_columns, MAX_CELLS, "cells", file)
        refuse_above(size, MAX_UNPACKED_BYTES, "bytes unpacked", file)
        table = opened.read(use_threads=False)
        columns = ([as_cell(value) for value in column.to_pylist()] for column in table.columns)
        return from_columns(file, table.column_names, columns, range(1, table.num_rows + 1))


def _read_xlsx(file: Path, label: str, sheet: str | None, option: str) -> Cells:
    from openpyxl import load_workbook

    with reading(file, "an xlsx workbook"), file.open("rb") as opened, warnings.catch_warnings():
        # openpyxl warns of styles and extensions, which hold no data.
        warnings.filterwarnings("ignore", module="openpyxl")
        refuse_above(unpacked_bytes(file), MAX_UNPACKED_BYTES, "bytes unpacked", file)
        book = load_workbook(opened, read_only=True, data_only=True)
        titles = [each.title for each in book.worksheets]

        def rows(title: str) -> Iterator[Row]:
            # Some writers state a sheet's size wrongly, and rows omit their empty ends.
            book[title].reset_dimensions()
            width = 0
            for line, values in enumerate(book[title].iter_rows(values_only=True), 1):
                width = max(width, len(values))
                yield line, [*map(as_cell, values), *[""] * (width - len(values))]

        def has_header(title: str) -> bool:
            return any(header_width(c, label) > 1 for _, c in islice(rows(title), EARLY_ROWS))

        if sheet is None:
            chosen = [title for title in titles if has_header(title)] or titles[:1]
        else:
            chosen = [title for title in titles if title == sheet]
        if len(chosen) != 1:
            raise UserError(f"Set data.sheet to one of the sheets of {file}: {listed(titles)}.")
        cells = under_header(file, rows(chosen[0]), label, option)
    return replace(cells, notes=(f"Read the sheet {chosen[0]!r}.",) if len(titles) > 1 else ())
