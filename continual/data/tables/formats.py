"""Readers of the table formats: delimited text, xlsx, Parquet, JSON Lines and `text;label`."""

import gzip
import io
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from continual.data.advice import setting
from continual.data.files import reading, refuse_above, unpacked_bytes
from continual.data.names import folded, listed
from continual.data.tables.cells import (
    MAX_CELLS,
    MAX_COLUMNS,
    Cell,
    Cells,
    as_cell,
    from_columns,
    header_width,
    is_ignored,
    or_ignore,
)
from continual.data.tables.header import Header, table_under
from faircfl.core.delimited import EARLY_ROWS, Row, Source, unquoted
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

PLAIN_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
_JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (*PLAIN_SUFFIXES, *_JSON_LINES, ".gz")
_UNREAD = (".xls", ".ods", ".json", ".zip", ".tar", ".bz2", ".xz", ".npz", ".pkl", ".pickle")
_ONE_OBJECT = 'Each line must be of the form {"column": value, ...}.'
_LABEL_HEADINGS = ("label", "emotion", "class")
MAX_TEXT_BYTES = 128 * 2**20
MAX_UNPACKED_BYTES = 512 * 2**20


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
    """The header is the row that names `label`, which also settles the delimiter.

    Without one, the error points to `option`. One in decoding points to `encoding_option`.
    `columns` are the names for a file that has no header. Columns in `ignore` may share a name,
    or hold lists.
    """
    suffix = unpacked_name(file).suffix.lower()
    header = Header(label, option, columns or (), ignore)
    if suffix in _UNREAD or (_is_packed(file) and suffix in (".parquet", ".xlsx")):
        raise UserError(
            f"{file} is not a table that can be read. Save it as "
            f"{listed((*PLAIN_SUFFIXES, *_JSON_LINES))}. Only the text formats may be gzipped."
        )
    if suffix == ".xlsx":
        return _read_xlsx(file, sheet, header)
    if suffix == ".parquet":
        cells = _read_parquet(file, ignore)
    elif suffix in _JSON_LINES:
        cells = _read_json_lines(file, text_lines(file, encoding, encoding_option), ignore)
    else:
        return _read_delimited(file, text_lines(file, encoding, encoding_option), header)
    unused = Note(f"data.columns is not used: a {suffix} file names its own columns.")
    return replace(cells, notes=(unused,)) if columns else cells


def unpacked_name(file: Path) -> Path:
    """`a.csv` for `a.csv.gz`."""
    return file.with_suffix("") if _is_packed(file) else file


def _is_packed(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


def read_labelled_lines(file: Path, encoding: str | None = None) -> Cells:
    """Columns `text` and `label`. The label follows a line's last semicolon or tab."""
    rows: list[Row] = []
    for number, line in enumerate(text_lines(file, encoding, "data.encoding"), 1):
        pair = text_and_label(line)
        if pair is None and (line := line.strip().rstrip(";\t")):
            raise UserError(f"{file}, line {number}: {line[:60]!r} is not of the form text;label.")
        if pair and not is_heading(pair):
            rows.append((number, pair))
    columns = zip(*(pair for _, pair in rows), strict=True)
    return from_columns(file, ["text", "label"], columns, [number for number, _ in rows])


def text_and_label(line: str) -> tuple[str, str] | None:
    line = line.strip().rstrip(";\t")
    cut = max(line.rfind(";"), line.rfind("\t"))
    return None if cut < 0 else (unquoted(line[:cut].strip()), unquoted(line[cut + 1 :].strip()))


def is_heading(pair: tuple[str, str] | None) -> bool:
    return pair is not None and folded(pair[0]) == "text" and folded(pair[1]) in _LABEL_HEADINGS


def text_lines(file: Path, encoding: str | None, option: str | None) -> Iterator[str]:
    with reading(file, "gzipped text" if _is_packed(file) else "text"):
        refuse_above(file.stat().st_size, MAX_TEXT_BYTES, "bytes", file)
        data = _gunzipped(file) if _is_packed(file) else file.read_bytes()
        text = Source(file, UserError).decode(data, encoding, option)
    yield from io.StringIO(text, newline=None)


def _gunzipped(file: Path) -> bytes:
    with gzip.open(file) as opened:
        data = opened.read(MAX_TEXT_BYTES + 1)
    refuse_above(len(data), MAX_TEXT_BYTES, "bytes or more unpacked", file)
    return data


def _read_delimited(file: Path, lines: Iterable[str], header: Header) -> Cells:
    # A cell of several lines is the same whichever system ended them.
    text = "".join(line.rstrip(" \n") + "\n" for line in lines)
    if re.match(r"(?:\s|%.*)*+@relation\s", text, re.IGNORECASE):
        raise UserError(f"{file} is in Weka's ARFF format, which is not read. Save it as CSV.")
    rows = Source(file, UserError).rows(text, header.fit, has_header=not header.columns)
    stripped = ((line, [cell.strip() for cell in cells]) for line, cells in rows)
    return table_under(file, stripped, header)


def _read_json_lines(file: Path, lines: Iterable[str], ignore: Sequence[str] | None) -> Cells:
    """A key that a line lacks is an empty cell."""
    records: dict[int, dict[str, object]] = {}
    names: dict[str, None] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        with reading(f"{file}, line {number},", "a JSON object"):
            records[number] = record = _json_object(line)
        names |= dict.fromkeys(record)
        refuse_above(len(names), MAX_COLUMNS, "columns or more", file)
        refuse_above(len(records) * len(names), MAX_CELLS, "cells or more", file)
    columns = (_typed(file, key, (r.get(key) for r in records.values()), ignore) for key in names)
    return from_columns(file, list(names), columns, list(records), ignore)


def _json_object(line: str) -> dict[str, object]:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:  # its own message would call every line "line 1"
        raise ValueError(f"{error.msg} (character {error.pos + 1}). {_ONE_OBJECT}") from None
    if not isinstance(record, dict):
        raise ValueError(_ONE_OBJECT)
    if "\\u" in line:  # an escape may be half of a character, which cannot be encoded
        json.dumps(record, ensure_ascii=False).encode()
    return record


def _typed(
    file: Path, name: str, values: Iterable[object], ignore: Sequence[str] | None
) -> list[Cell]:
    if is_ignored(name, ignore):
        return [str(v) if isinstance(v, list | dict | bytes) else as_cell(v) for v in values]
    try:
        return [as_cell(value) for value in values]
    except ValueError as error:
        fix = f"Give each value a column of its own{or_ignore(name, ignore)}"
        raise UserError(f"{file}, column {name!r}: {error}. {fix}") from None


def _read_parquet(file: Path, ignore: Sequence[str] | None) -> Cells:
    from pyarrow import parquet

    with reading(file, "Parquet"), parquet.ParquetFile(file) as opened:
        about = opened.metadata
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        refuse_above(about.num_columns, MAX_COLUMNS, "columns", file)
        refuse_above(about.num_rows * about.num_columns, MAX_CELLS, "cells", file)
        refuse_above(size, MAX_UNPACKED_BYTES, "bytes unpacked", file)
        table = opened.read(use_threads=False)
        names = table.column_names
        columns = (_typed(file, n, table[i].to_pylist(), ignore) for i, n in enumerate(names))
        return from_columns(file, names, columns, range(1, table.num_rows + 1), ignore)


def _read_xlsx(file: Path, sheet: str | None, header: Header) -> Cells:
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
            early = (cells for _, cells in islice(rows(title), EARLY_ROWS))
            if header.columns:
                return any(header.fit(cells) and any(cells) for cells in early)
            return any(header_width(cells, header.label) > 1 for cells in early)

        if sheet is None:
            chosen = [title for title in titles if has_header(title)] or titles[:1]
        else:
            chosen = [title for title in titles if title == sheet]
        if len(chosen) != 1:
            raise UserError(
                f"Set data.sheet to one of the sheets of {file}: {listed(titles)}. For example: "
                + setting("data.sheet", (chosen or titles)[0])
            )
        cells = table_under(file, rows(chosen[0]), header)
    return replace(
        cells, notes=(Note(f"Read the sheet {chosen[0]!r}."),) if len(titles) > 1 else ()
    )
