"""This module reads the cells of delimited text, xlsx, Parquet, JSON Lines and `text;label`."""

import gzip
import io
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from continual.data.advice import shell_setting
from continual.data.files import explaining_read_errors, refuse_above, unpacked_bytes
from continual.data.names import listed, name_key
from continual.data.tables.cells import (
    MAX_CELLS,
    MAX_COLUMNS,
    Cell,
    Cells,
    as_cell,
    from_columns,
    is_ignored,
    with_advice_to_ignore,
)
from continual.data.tables.header import HeaderOptions, table_from_rows
from faircfl.core.delimited import EARLY_ROWS, DelimitedFile, Row, unquoted
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

MAX_TEXT_BYTES = 128 * 2**20
MAX_UNPACKED_BYTES = 512 * 2**20  # of a Parquet or xlsx file

PLAIN_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
SUFFIXES = (*PLAIN_SUFFIXES, *_JSON_LINES_SUFFIXES, ".gz")
# A file with any other suffix, such as `.data`, is tried as delimited text.
_REFUSED_SUFFIXES = (
    ".xls", ".ods", ".json", ".zip", ".tar", ".bz2", ".xz", ".npz", ".pkl", ".pickle",
)  # fmt: skip

_LABEL_HEADINGS = ("label", "emotion", "class")
_ARFF_START = re.compile(r"(?:\s|%.*)*+@relation\s", re.IGNORECASE)


def read_cells(
    file: Path,
    label: str,
    encoding: str | None = None,
    sheet: str | None = None,
    option: str = "data.label",
    encoding_option: str | None = "data.encoding",
    *,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
) -> Cells:
    """Read a table in the format that its suffix names.

    Args:
        file: the table, which may be gzipped if it is text.
        label: a column that the table must have. The row that names it is the header.
        encoding: that of a text file. None reads UTF-8, UTF-16 and UTF-32.
        sheet: that of a workbook. None takes the only one with such a header.
        option: the setting that messages blame if there is no column `label`.
        encoding_option: the setting that messages suggest for `encoding`, if there is one.
        columns: the columns' names, for a file that has no header.
        ignore: columns that will be left out, and so may share a name or hold lists.
    """
    suffix = unpacked_name(file).suffix.lower()
    header = HeaderOptions(label, option, columns or (), ignore)
    if suffix in _REFUSED_SUFFIXES or (_is_gzipped(file) and suffix in (".parquet", ".xlsx")):
        raise UserError(
            f"{file} is not a table that can be read. Save it as "
            f"{listed((*PLAIN_SUFFIXES, *_JSON_LINES_SUFFIXES))}. "
            "Only the text formats may be gzipped."
        )
    if suffix == ".xlsx":
        return _read_xlsx(file, sheet, header)
    if suffix == ".parquet":
        cells = _read_parquet(file, ignore)
    elif suffix in _JSON_LINES_SUFFIXES:
        cells = _read_json_lines(file, text_lines(file, encoding, encoding_option), ignore)
    else:
        return _read_delimited(file, text_lines(file, encoding, encoding_option), header)
    if columns:
        unused = Note(f"data.columns is not used: a {suffix} file names its own columns.")
        return replace(cells, notes=(unused,))
    return cells


def unpacked_name(file: Path) -> Path:
    """Return `a.csv` for `a.csv.gz`, and any other path as it is."""
    return file.with_suffix("") if _is_gzipped(file) else file


def text_lines(file: Path, encoding: str | None, option: str | None) -> Iterator[str]:
    """Yield the lines of a text file, gzipped or not, with every kind of line end as a line feed.

    `encoding` and `option` are as for `Source.decode`.
    """
    with explaining_read_errors(file, "gzipped text" if _is_gzipped(file) else "text"):
        refuse_above(file.stat().st_size, MAX_TEXT_BYTES, "bytes", file)
        data = _gunzip(file) if _is_gzipped(file) else file.read_bytes()
        text = DelimitedFile(file, UserError).decode(data, encoding, option)
    yield from io.StringIO(text, newline=None)


def read_labelled_lines(file: Path, encoding: str | None = None) -> Cells:
    """Read a file of `text;label` lines as the two columns `text` and `label`."""
    pairs: list[tuple[str, str]] = []
    numbers: list[int] = []
    for number, line in enumerate(text_lines(file, encoding, "data.encoding"), 1):
        content = line.strip().rstrip(";\t")
        if not content:
            continue
        pair = text_and_label(line)
        if pair is None:
            raise UserError(
                f"{file}, line {number}: {content[:60]!r} is not of the form text;label."
            )
        if not is_heading(pair):
            pairs.append(pair)
            numbers.append(number)
    return from_columns(file, ["text", "label"], zip(*pairs, strict=True), numbers)


def text_and_label(line: str) -> tuple[str, str] | None:
    """Split a line at its last semicolon or tab, or return None if it has neither."""
    line = line.strip().rstrip(";\t")
    cut = max(line.rfind(";"), line.rfind("\t"))
    if cut < 0:
        return None
    return unquoted(line[:cut].strip()), unquoted(line[cut + 1 :].strip())


def is_heading(pair: tuple[str, str] | None) -> bool:
    """Return whether a result of `text_and_label` is a header, such as `text;label` itself."""
    return pair is not None and name_key(pair[0]) == "text" and name_key(pair[1]) in _LABEL_HEADINGS


def _is_gzipped(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


def _gunzip(file: Path) -> bytes:
    with gzip.open(file) as opened:
        data = opened.read(MAX_TEXT_BYTES + 1)
    refuse_above(len(data), MAX_TEXT_BYTES, "bytes or more unpacked", file)
    return data


def _read_delimited(file: Path, lines: Iterable[str], header: HeaderOptions) -> Cells:
    # A cell of several lines is the same whichever system ended them.
    text = "".join(line.rstrip(" \n") + "\n" for line in lines)
    if _ARFF_START.match(text):
        raise UserError(f"{file} is in Weka's ARFF format, which is not read. Save it as CSV.")
    rows = DelimitedFile(file, UserError).rows(text, header.fit, has_header=not header.columns)
    stripped = ((line, [cell.strip() for cell in cells]) for line, cells in rows)
    return table_from_rows(file, stripped, header)


def _read_json_lines(file: Path, lines: Iterable[str], ignore: Sequence[str] | None) -> Cells:
    """Read one object from each line. A key that an object lacks is an empty cell."""
    records: dict[int, dict[str, object]] = {}  # by line
    names: dict[str, None] = {}  # an ordered set
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        with explaining_read_errors(f"{file}, line {number},", "a JSON object"):
            records[number] = _json_object(line)
        names |= dict.fromkeys(records[number])
        refuse_above(len(names), MAX_COLUMNS, "columns or more", file)
        refuse_above(len(records) * len(names), MAX_CELLS, "cells or more", file)

    def column(name: str) -> list[Cell]:
        return _as_cells(file, name, (record.get(name) for record in records.values()), ignore)

    return from_columns(file, list(names), map(column, names), list(records), ignore)


def _json_object(line: str) -> dict[str, object]:
    """Parse one line, and raise ValueError unless it is an object whose text is valid."""
    rule = 'Each line must be of the form {"column": value, ...}.'
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:  # its own message would call every line "line 1"
        raise ValueError(f"{error.msg} (character {error.pos + 1}). {rule}") from None
    if not isinstance(record, dict):
        raise ValueError(rule)
    if "\\u" in line:
        # An escape may be half of a character. Encoding fails on it here, where the line is known.
        json.dumps(record, ensure_ascii=False).encode()
    return record


def _as_cells(
    file: Path, name: str, values: Iterable[object], ignore: Sequence[str] | None
) -> list[Cell]:
    """Return a typed column's values as cells. Only an ignored column may hold nested ones."""
    if is_ignored(name, ignore):
        nested = list | dict | bytes
        return [str(value) if isinstance(value, nested) else as_cell(value) for value in values]
    try:
        return [as_cell(value) for value in values]
    except ValueError as error:
        fix = with_advice_to_ignore("Give each value a column of its own", name, ignore)
        raise UserError(f"{file}, column {name!r}: {error}. {fix}") from None


def _read_parquet(file: Path, ignore: Sequence[str] | None) -> Cells:
    from pyarrow import parquet

    with explaining_read_errors(file, "Parquet"), parquet.ParquetFile(file) as opened:
        metadata = opened.metadata
        size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        refuse_above(metadata.num_columns, MAX_COLUMNS, "columns", file)
        refuse_above(metadata.num_rows * metadata.num_columns, MAX_CELLS, "cells", file)
        refuse_above(size, MAX_UNPACKED_BYTES, "bytes unpacked", file)
        table = opened.read(use_threads=False)
        names = table.column_names
        columns = (
            _as_cells(file, name, column.to_pylist(), ignore)
            for name, column in zip(names, table.columns, strict=True)
        )
        return from_columns(file, names, columns, range(1, table.num_rows + 1), ignore)


def _read_xlsx(file: Path, sheet: str | None, header: HeaderOptions) -> Cells:
    from openpyxl import load_workbook

    with (
        explaining_read_errors(file, "an xlsx workbook"),
        file.open("rb") as opened,
        warnings.catch_warnings(),
    ):
        # openpyxl warns of styles and extensions, which hold no data.
        warnings.filterwarnings("ignore", module="openpyxl")
        refuse_above(unpacked_bytes(file), MAX_UNPACKED_BYTES, "bytes unpacked", file)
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
        cells = table_from_rows(file, _sheet_rows(book[matches[0]]), header)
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
