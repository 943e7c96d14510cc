"""Reads an evaluation log from CSV, as programs write it and as people save it."""

import csv
import io
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairness.log import (
    COLUMNS,
    GROUP,
    MAX_NUMBER,
    NAME_COLUMNS,
    LogError,
    check_log,
    unescape_name,
)

MAX_LOG_BYTES = 512 * 2**20
DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 100
_RECORDS_PER_CHUNK = 50_000
_FLAGS = {"true": 1, "false": 0, "yes": 1, "no": 0}
_NUMBER = re.compile(r"[+-]?\d{1,30}([.,]\d{0,30})?(e[+-]?\d{1,2})?", re.ASCII)
_PLAIN = re.compile(r"[0-9]{1,12}")
_SPACED = re.compile(r"[1-9][0-9]{0,2}(\s[0-9]{3})+")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}", re.ASCII)


def read_log(path: str | Path, encoding: str | None = None) -> pd.DataFrame:
    """Read the CSV file at `path`, of at most 512 MiB. See `parse_log`."""
    with Path(path).open("rb") as file:
        data = file.read(MAX_LOG_BYTES + 1)
    return parse_log(data, str(path), encoding)


def parse_log(data: bytes, name: str = "the log", encoding: str | None = None) -> pd.DataFrame:
    """Parse and check a log, giving its seven columns, and any `group`, in round order.

    The text is UTF-8, UTF-16 or UTF-32 unless `encoding` says otherwise. Client and class names
    stay text, so `007` and `7` differ. Rows whose total is 0 are dropped.

    Raises:
        LogError: with `name`, the line and the cause.
    """
    if len(data) > MAX_LOG_BYTES:
        raise LogError(f"{name} is larger than the limit of {MAX_LOG_BYTES // 2**20} MiB")
    stream = io.StringIO(_decode(data, name, encoding), newline="")
    header_line, delimiter, header = _find_header(stream, name)
    chunks = [
        _convert(cells, lines, header, name)
        for cells, lines in _chunks(stream, delimiter, header, header_line, name)
    ]
    return check_log(pd.concat(chunks), name, unit="line")


def _decode(data: bytes, name: str, encoding: str | None) -> str:
    advice = "Save it as CSV in UTF-8, or name its encoding (for example --encoding cp1252)"
    try:
        text = data.decode(encoding or json.detect_encoding(data))
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise LogError(f"{name}, line {line}: not {encoding or 'Unicode'} text. {advice}") from None
    except LookupError:
        raise LogError(f"{encoding!r} is not a known text encoding") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise LogError(f"{name}, line {line}: a NUL character, so this is not CSV text. {advice}")
    return text


def _column_name(cell: str) -> str:
    return cell.replace("\ufeff", "").strip().strip('"#').strip().lower()


def _find_header(stream: io.StringIO, name: str) -> tuple[int, str, list[str]]:
    """Consume lines up to the one that names all the columns; it also reveals the delimiter."""
    closest: tuple[int, list[str]] = (0, list(COLUMNS))
    for number, line in enumerate(islice(stream, MAX_HEADER_LINE), start=1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter))
            header = [_column_name(cell) for cell in cells]
            missing = [column for column in COLUMNS if column not in header]
            if not missing:
                for column in (*COLUMNS, GROUP):
                    if header.count(column) > 1:
                        raise LogError(f"{name}, line {number}: two columns are named {column}")
                return number, delimiter, header
            if len(missing) < len(closest[1]):
                closest = (number, missing)
    needed = f"A log needs the columns {', '.join(COLUMNS)}"
    if closest[0]:
        raise LogError(
            f"{name}, line {closest[0]}: missing column {', '.join(closest[1])}. {needed}"
        )
    if stream.tell() == 0:
        raise LogError(f"{name} is empty. {needed}")
    raise LogError(f"{name} has no header in its first {MAX_HEADER_LINE} lines. {needed}")


def _chunks(
    stream: io.StringIO, delimiter: str, header: list[str], header_line: int, name: str
) -> Iterator[tuple[list[str], list[int]]]:
    """Yield the cells of many records in one flat list, with the line on which each starts."""
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    width = len(header)
    last_needed = max(header.index(column) for column in COLUMNS)
    total_at = header.index("total")
    cells: list[str] = []
    lines: list[int] = []
    next_line = header_line + 1
    try:
        for record in reader:
            line, next_line = next_line, header_line + reader.line_num + 1
            # Blank rows, ragged rows and the headers of joined files all fail this quick test.
            if len(record) != width or not record[total_at].isdigit():
                if not "".join(record).strip() or _repeats(header, record):
                    continue
                if len(record) <= last_needed or "".join(record[width:]).strip():
                    raise LogError(
                        f"{name}, line {line}: {len(record)} cells, but the header has {width}"
                    )
                record = (record + [""] * width)[:width]
            cells += record
            lines.append(line)
            if len(lines) == _RECORDS_PER_CHUNK:
                yield cells, lines
                cells, lines = [], []
    except csv.Error as error:
        raise LogError(f"{name}, line {next_line}: broken quotes ({error})") from None
    yield cells, lines


def _repeats(header: list[str], record: list[str]) -> bool:
    return all(
        name == _column_name(cell) for name, cell in zip_longest(header, record, fillvalue="")
    )


def _convert(cells: list[str], lines: list[int], header: list[str], name: str) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for column in (*COLUMNS, GROUP) if GROUP in header else COLUMNS:
        texts = np.fromiter(cells[header.index(column) :: len(header)], object, len(lines))
        # A log repeats few distinct cells, so each is parsed once.
        codes, distinct = pd.factorize(texts)
        values: list[str | int] = []
        for text in distinct:
            try:
                values.append(_value(text, column))
            except ValueError as error:
                line = lines[int(np.argmax(codes == len(values)))]
                raise LogError(f"{name}, line {line}: {column} {error}") from None
        columns[column] = pd.array(values, dtype="str" if column in NAME_COLUMNS else "int64")[
            codes
        ]
    return pd.DataFrame(columns, index=np.array(lines, dtype=np.int64))


def _value(cell: str, column: str) -> str | int:
    if column not in NAME_COLUMNS and _PLAIN.fullmatch(cell):
        return int(cell)
    text = cell.strip().lower()
    if not text and column != GROUP:
        raise ValueError("is empty")
    if column in NAME_COLUMNS:
        return unescape_name(cell)
    if column == "selected" and text in _FLAGS:
        return _FLAGS[text]
    if _SPACED.fullmatch(text):
        text = "".join(text.split())
    shown = repr(cell[:40])
    if column != "selected" and _GROUPED.fullmatch(text):
        raise ValueError(
            f"is {shown}, which could have decimals or a thousands separator. Write digits only"
        )
    number = Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None
    if number is None or number != number.to_integral_value():
        expected = "1, 0, true or false" if column == "selected" else "a whole number"
        raise ValueError(f"is {shown}, but must be {expected}")
    if abs(number) > MAX_NUMBER:
        raise ValueError(f"is {shown}, beyond the limit of {MAX_NUMBER:,}")
    return int(number)
