"""Readers of the table formats: delimited text, xlsx, Parquet, and `text;label` lines."""

import csv
import io
import json
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from continual.data.files import reading, refuse_above, unpacked_bytes
from continual.data.names import folded, listed
from continual.data.tables.cells import (
    MAX_CELLS,
    MAX_COLUMNS,
    Cells,
    Row,
    as_cell,
    from_columns,
    from_rows,
    header_width,
    no_such_column,
)
from faircfl.core.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
MAX_TEXT_BYTES = 128 * 2**20
MAX_UNPACKED_BYTES = 512 * 2**20

_HEADER_WITHIN = 50


def read_cells(
    file: Path,
    label: str,
    encoding: str | None = None,
    sheet: str | None = None,
    option: str = "data.label",
) -> Cells:
    """The header is the row that names `label`, which also settles the delimiter.

    Without one, the error points to `option`.
    """
    suffix = file.suffix.lower()
    if suffix == ".parquet":
        return _read_parquet(file)
    if suffix == ".xlsx":
        return _read_xlsx(file, label, sheet, option)
    if suffix in (".xls", ".ods", ".json", ".jsonl", ".gz", ".zip", ".npz", ".pkl", ".pickle"):
        raise UserError(f"{file} is not a table that can be read. Save it as {listed(SUFFIXES)}.")
    text = _decode(file, encoding)
    delimiter = max(",;\t|", key=lambda each: _fit(file, text, each, label))
    return _under_header(file, _delimited_rows(file, text, delimiter), label, option)


def read_labelled_lines(file: Path, encoding: str | None = None) -> Cells:
    """Columns `text` and `label`. The label follows a line's last semicolon or tab."""
    content = _decode(file, encoding)
    rows: list[Row] = []
    for number, line in enumerate(io.StringIO(content, newline=None), 1):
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


def _decode(file: Path, encoding: str | None) -> str:
    """Unicode shows in a file's first bytes. Detectors of other encodings misread short files."""
    with reading(file, "text (save it as UTF-8, or set data.encoding, such as cp1252 for Excel's)"):
        refuse_above(file.stat().st_size, MAX_TEXT_BYTES, "bytes", file)
        data = file.read_bytes()
        text = data.decode(encoding or json.detect_encoding(data))
        if "\0" in text:
            raise ValueError("it holds NUL bytes")
    return text.lstrip("\ufeff")


def _delimited_rows(file: Path, text: str, delimiter: str, strict: bool = True) -> Iterator[Row]:
    lines = (line.rstrip(" \r\n") + "\n" for line in io.StringIO(text, newline=""))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            yield start, [cell.strip() for cell in cells]
            start = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise UserError(
                f"{file}, line {start}: {error}. Check the quotes: a quoted cell must end at its "
                "closing quote, and a quote inside it must be doubled."
            ) from error


def _fit(file: Path, text: str, delimiter: str, label: str) -> tuple[int, int]:
    """The widest header wins. With no header, the most cells do, for the error's sake."""
    rows = list(islice(_delimited_rows(file, text[: 2**20], delimiter, False), _HEADER_WITHIN))
    widest = max((header_width(cells, label) for _, cells in rows), default=0)
    return widest, sum(len(cells) for _, cells in rows)


def _under_header(file: Path, rows: Iterator[Row], label: str, option: str) -> Cells:
    top = list(islice(rows, _HEADER_WITHIN))
    widths = [header_width(cells, label) for _, cells in top]
    if not any(widths):
        filled = [[cell for cell in cells if cell != ""] for _, cells in top] or [[]]
        widest = max(filled, key=len)
        raise no_such_column(file, label, option, widest or ["none"])
    position = widths.index(max(widths))
    return from_rows(file, top[position][1], chain(top[position + 1 :], rows))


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
            return any(header_width(c, label) > 1 for _, c in islice(rows(title), _HEADER_WITHIN))

        if sheet is None:
            chosen = [title for title in titles if has_header(title)] or titles[:1]
        else:
            chosen = [title for title in titles if title == sheet]
        if len(chosen) != 1:
            raise UserError(f"Set data.sheet to one of the sheets of {file}: {listed(titles)}.")
        cells = _under_header(file, rows(chosen[0]), label, option)
    return replace(cells, notes=(f"Read the sheet {chosen[0]!r}.",) if len(titles) > 1 else ())
