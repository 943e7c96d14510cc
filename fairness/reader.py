"""Reads an evaluation log from CSV, as programs write it and as people save it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from faircfl.core.delimited import MAX_HEADER_LINE, Row, Source, column_name, find_header
from faircfl.core.errors import LogError
from fairness.log import COLUMNS, GROUP, MAX_NUMBER, NAME_COLUMNS, check_log, unescape_name

MAX_LOG_BYTES = 512 * 2**20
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
    source = Source(name, LogError, one_line_titles=True)
    rows = source.rows(source.decode(data, encoding, "--encoding"), _fit)
    (line, cells), rows = find_header(rows, _fit)
    header = [column_name(cell) for cell in cells]
    if missing := ", ".join(column for column in COLUMNS if column not in header):
        problem = f"missing column {missing}" if cells else "the file is empty"
        rule = f"A log names {', '.join(COLUMNS)} in one of its first {MAX_HEADER_LINE} rows"
        raise source.refusal(line, f"{problem}. {rule}")
    if twice := [column for column in (*COLUMNS, GROUP) if header.count(column) > 1]:
        raise source.refusal(line, f"two columns are named {twice[0]}")
    rows = source.data(header, rows, needed=max(map(header.index, COLUMNS)) + 1)
    chunks = [_convert(cells, lines, header, source) for cells, lines in _chunks(rows)]
    return check_log(pd.concat(chunks), name, unit="line")


def _fit(cells: Sequence[str]) -> int:
    return 1 - len(set(COLUMNS).difference(map(column_name, cells)))


def _chunks(rows: Iterable[Row]) -> Iterator[tuple[list[str], list[int]]]:
    """Yield the cells of many records in one flat list, with the line on which each starts."""
    cells: list[str] = []
    lines: list[int] = []
    for line, record in rows:
        cells += record
        lines.append(line)
        if len(lines) == _RECORDS_PER_CHUNK:
            yield cells, lines
            cells, lines = [], []
    yield cells, lines


def _convert(cells: list[str], lines: list[int], header: list[str], source: Source) -> pd.DataFrame:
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
                raise source.refusal(line, f"{column} {error}") from None
        kind = "str" if column in NAME_COLUMNS else "int64"
        columns[column] = pd.array(values, dtype=kind)[codes]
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
