"""This module reads an evaluation log from CSV, as programs write it and as people save it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from faircfl.core.delimited import MAX_HEADER_LINE, DelimitedFile, Row, column_name, find_header
from faircfl.core.errors import LogError
from fairness.log import COLUMNS, GROUP, MAX_NUMBER, NAME_COLUMNS, check_log, unescape_name
from fairness.noise import DEVIATIONS, FRESH, NOISE_COLUMNS

MAX_LOG_BYTES = 512 * 2**20
_RECORDS_PER_CHUNK = 50_000
_FLAGS = {"true": 1, "false": 0, "yes": 1, "no": 0}
_NUMBER = re.compile(r"[+-]?\d{1,30}([.,]\d{0,30})?(e[+-]?\d{1,2})?", re.ASCII)
_DIGITS = re.compile(r"[0-9]{1,12}")
_SPACED_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(\s[0-9]{3})+")
_DECIMALS_OR_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}", re.ASCII)


def read_log(path: str | Path, encoding: str | None = None) -> pd.DataFrame:
    """Read and check an evaluation log.

    Args:
        path: a CSV file of at most 512 MiB.
        encoding: the file's encoding, if it is not UTF-8, UTF-16 or UTF-32.

    Returns:
        The seven columns, and any `group` and noise, as `check_log` returns them.
        Client and class names stay text, so `007` and `7` differ.

    Raises:
        LogError: with the file, the line and the cause, if the file breaks a rule of the log.
    """
    with Path(path).open("rb") as file:
        data = file.read(MAX_LOG_BYTES + 1)
    return parse_log(data, str(path), encoding)


def parse_log(data: bytes, name: str = "the log", encoding: str | None = None) -> pd.DataFrame:
    """Parse and check the bytes of a log, as `read_log` does for a file.

    Args:
        data: the CSV text.
        name: what an error calls the log.
        encoding: the text's encoding, if it is not UTF-8, UTF-16 or UTF-32.
    """
    if len(data) > MAX_LOG_BYTES:
        raise LogError(f"{name} is larger than the limit of {MAX_LOG_BYTES // 2**20} MiB")
    source = DelimitedFile(name, LogError, one_line_titles=True)
    rows = source.rows(source.decode(data, encoding, "--encoding"), _header_fit)
    (line, cells), rows = find_header(rows, _header_fit)
    header = [column_name(cell) for cell in cells]
    missing = [column for column in COLUMNS if column not in header]
    if missing:
        problem = f"missing column {', '.join(missing)}" if cells else "the file is empty"
        rule = f"A log names {', '.join(COLUMNS)} in one of its first {MAX_HEADER_LINE} rows"
        raise source.refusal(line, f"{problem}. {rule}")
    for column in _known_columns(header):
        if header.count(column) > 1:
            raise source.refusal(line, f"two columns are named {column}")
    rows = source.data_rows(header, rows, needed=max(map(header.index, COLUMNS)) + 1)
    chunks = [_parse_chunk(cells, lines, header, source) for cells, lines in _chunks(rows)]
    return check_log(pd.concat(chunks), name, unit="line")


def _known_columns(header: Sequence[str]) -> list[str]:
    """Return the columns that are read. Without a column of noise, one named `fresh` is not."""
    noise = NOISE_COLUMNS if set(DEVIATIONS).intersection(header) else ()
    return [column for column in (*COLUMNS, GROUP, *noise) if column in header]


def _header_fit(cells: Sequence[str]) -> int:
    """Rate a row as the header: 1 if it names all the columns, less 1 for each that it lacks."""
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


def _parse_chunk(
    cells: list[str], lines: list[int], header: list[str], source: DelimitedFile
) -> pd.DataFrame:
    """Turn one of `_chunks` into a table that is indexed by line number."""
    columns: dict[str, Any] = {}
    for column in _known_columns(header):
        texts = np.fromiter(cells[header.index(column) :: len(header)], object, len(lines))
        # A log repeats few distinct cells, so each is parsed once.
        codes, distinct = pd.factorize(texts)
        values: list[str | float] = []
        for code, text in enumerate(distinct):
            try:
                values.append(_parse_cell(text, column))
            except ValueError as error:
                line = lines[int(np.argmax(codes == code))]
                raise source.refusal(line, f"{column} {error}") from None
        dtype = "str" if column in NAME_COLUMNS else "int64"
        dtype = "float64" if column in DEVIATIONS else dtype
        columns[column] = pd.array(values, dtype=dtype)[codes]
    return pd.DataFrame(columns, index=np.array(lines, dtype=np.int64))


def _parse_cell(cell: str, column: str) -> str | float:
    """Return the name or the number in a cell.

    Raises:
        ValueError: with a clause that follows the column's name, such as "is empty".
    """
    if column not in NAME_COLUMNS and _DIGITS.fullmatch(cell):
        return int(cell)
    text = cell.strip().lower()
    if not text and column != GROUP:
        raise ValueError("is empty")
    if column in NAME_COLUMNS:
        return unescape_name(cell)
    if column in ("selected", FRESH) and text in _FLAGS:
        return _FLAGS[text]
    if column in DEVIATIONS:
        if not _NUMBER.fullmatch(text):
            raise ValueError(f"is {cell[:40]!r}, but must be a number")
        return float(text.replace(",", "."))
    return _parse_whole_number(cell, column)


def _parse_whole_number(cell: str, column: str) -> int:
    """Parse a whole number as a spreadsheet may write it, such as `3,00`, `1 200` or `1e+01`."""
    text = cell.strip().lower()
    if _SPACED_THOUSANDS.fullmatch(text):
        text = "".join(text.split())
    shown = repr(cell[:40])
    if column != "selected" and _DECIMALS_OR_THOUSANDS.fullmatch(text):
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
