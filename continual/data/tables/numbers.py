"""This module parses numbers as people write them, such as `1 234,5`, `$12`, `(3)` and `12%`.

The decimal mark is never guessed. Either the user states it, or some cell shows it.

Floats and plain numbers, such as `-12.5e3`, are read many at a time by Arrow. Every other cell is
odd, and is left to `parse_number`, as are all that need an error.
"""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from continual.data.tables.cell_array import CellArray, cells_at, in_batches
from continual.data.tables.cells import Cell, Column, WrongKind
from faircfl.core.errors import UserError

DecimalMark = Literal["point", "comma"]

_UNKNOWN = {"na", "n/a", "#n/a", "nan", "<na>", "null", "?", ".", "\\n"}
# Among numbers, "none" and dashes are empty cells too. Among words, they are answers.
MISSING_SPELLINGS = {"", "none", "-", "–", "—", *_UNKNOWN}
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_CURRENCY = re.compile(r"\s?[$€£¥₹]\s?")
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    """Return a pattern whose groups are the sign, whole part, fraction, exponent and % sign."""
    in_threes = rf"[1-9]\d{{0,2}}(?:[{grouping}\s'’]\d{{3}})+"  # 1,234,567
    indian = rf"[1-9]\d?(?:{grouping}\d\d)+{grouping}\d{{3}}"  # 12,34,567
    return re.compile(
        r"([+-]?)"
        rf"(?={decimal}?\d)"  # the whole part or the fraction must have a digit
        rf"(\d*|{in_threes}|{indian})"
        rf"(?:{decimal}(\d*))?"
        r"([eE][+-]?\d+)?"
        r"(\s?%)?"
    )


_PATTERNS: dict[DecimalMark, re.Pattern[str]] = {
    "point": _number_pattern(decimal=r"\.", grouping=","),
    "comma": _number_pattern(decimal=",", grouping=r"\."),
}


def _plain_pattern(decimal: str) -> str:
    """Return Arrow's pattern for a plain number, which is too short to overflow a float64."""
    digits = rf"\d{{1,40}}({decimal}\d{{0,40}})?|{decimal}\d{{1,40}}" if decimal else r"\d{1,40}"
    return rf"^[+-]?({digits})([eE][+-]?\d\d?)?$"


_PLAIN_PATTERNS: dict[DecimalMark | None, str] = {
    "point": _plain_pattern(r"\."),
    "comma": _plain_pattern(","),
    None: _plain_pattern(""),
}
_FITS_BOTH_MARKS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1.234


def is_missing(cell: Cell) -> bool:
    """Return whether a cell counts as empty in a column of numbers."""
    return isinstance(cell, str) and cell.casefold() in MISSING_SPELLINGS


def is_unknown(cell: Cell) -> bool:
    """Return whether a cell is a mark such as NA, which is unlikely to be meant as a name."""
    return isinstance(cell, str) and cell.casefold() in _UNKNOWN


def is_truth(cell: Cell) -> bool:
    """Return whether a cell says true, false, yes or no."""
    return isinstance(cell, str) and cell.casefold() in _TRUTH


def is_number(cell: Cell) -> bool:
    """Return whether a cell is a number with either decimal mark."""
    return any(parse_number(cell, mark) is not None for mark in _PATTERNS)


def parse_number(cell: Cell, mark: DecimalMark) -> float | None:
    """Return a cell's number, or None if it is no number with this decimal mark."""
    if isinstance(cell, float):
        return cell
    text = _CURRENCY.sub("", cell, count=1).replace("−", "-")
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = "-" + text[1:-1]
    match = _PATTERNS[mark].fullmatch(text)
    if match is None:
        return None
    sign, whole, fraction, exponent, percent = match.groups(default="")
    digits = "".join(filter(str.isdecimal, whole))
    number = float(f"{sign}0{digits}.{fraction}{exponent}")
    return number / 100 if percent else number


def shown_mark(columns: Iterable[Column]) -> DecimalMark | None:
    """Return the decimal mark that the columns show, or None if they show neither or both."""
    shown = {_first_shown_mark(column) for column in columns} - {None}
    return shown.pop() if len(shown) == 1 else None


def refuse_two_marks(columns: Iterable[Column]) -> None:
    """Refuse columns that show both decimal marks, as one cell could then decide its column's."""
    shown = {_first_shown_mark(column): column for column in columns}
    if "point" in shown and "comma" in shown:
        raise UserError(
            f"{shown['point'].file}: column {shown['point'].name!r} has a decimal point, and "
            f"{shown['comma'].name!r} a decimal comma. Write all numbers one way, and name it as "
            "`decimal` under [files] in the site's policy.toml."
        )


def read_numbers(column: Column, mark: DecimalMark | None) -> np.ndarray:
    """Return each row's number, as `distinct_numbers` reads it."""
    return distinct_numbers(column, mark)[column.codes]


def distinct_numbers(
    column: Column, mark: DecimalMark | None, *, dtype: DTypeLike = np.float32
) -> np.ndarray:
    """Return each of the column's `values` as a number, with NaN for an empty cell.

    Args:
        column: the cells.
        mark: the decimal mark. None takes the one that the column shows, and if it shows none,
            refuses any cell whose number depends on it.
        dtype: the result's type of float. Whichever it is, each number must fit a float32.

    Raises:
        WrongKind: if a cell is not a number.
        UserError: if a number is ambiguous, too large, or written unlike the others.
    """
    mark = mark or shown_mark([column])
    batches = [_plain_numbers(batch, mark) for batch in in_batches(column.values)]
    numbers = np.concatenate(batches) if batches else np.empty(0)
    odd = np.flatnonzero(np.isnan(numbers) | (abs(numbers) > _LARGEST_FLOAT32))
    odd_cells = cells_at(column.values, odd)
    _refuse_mixed_currencies(column, odd_cells)
    numbers[odd] = np.fromiter((_read_number(column, cell, mark) for cell in odd_cells), float)
    return numbers.astype(dtype, copy=False)


def _plain_numbers(cells: CellArray, mark: DecimalMark | None) -> np.ndarray:
    """Return the cells as float64, of which the odd ones are not finite."""
    if mark == "point" and cells.floats is None:
        # Most batches hold only plain numbers, and a cast tells that sooner than a pattern.
        with suppress(pa.ArrowInvalid):
            return cells.texts.cast(pa.float64()).to_numpy()
    numbers = cells.floats_or_nan()
    is_plain = cells.matches(_PLAIN_PATTERNS[mark])
    texts = pc.ascii_ltrim(cells.texts.filter(is_plain), "+")
    if mark == "comma":
        texts = pc.replace_substring(texts, ",", ".")
    numbers[is_plain] = texts.cast(pa.float64()).to_numpy()
    return numbers


def _first_shown_mark(column: Column) -> DecimalMark | None:
    """Return the mark of the first cell that only one mark can read, as with 0.5 or 1,234.5."""
    for batch in in_batches(column.values):
        may_show = batch.matches("[.,]") & ~batch.matches(_FITS_BOTH_MARKS)
        for cell in batch.take(np.flatnonzero(may_show)):
            possible = [mark for mark in _PATTERNS if parse_number(cell, mark) is not None]
            if len(possible) == 1:
                return possible[0]
    return None


def _refuse_mixed_currencies(column: Column, odd_cells: Iterable[Cell]) -> None:
    cell_by_currency = {}
    for cell in odd_cells:
        if sign := _CURRENCY.search(str(cell)):
            cell_by_currency[sign[0].strip()] = cell
    if len(cell_by_currency) > 1:
        in_second_currency = list(cell_by_currency.values())[1]
        raise column.error(in_second_currency, "is in another currency. Convert it.")


def _read_number(column: Column, cell: Cell, mark: DecimalMark | None) -> float:
    if is_missing(cell):
        return math.nan
    if is_truth(cell):
        return _TRUTH[str(cell).casefold()]
    number = parse_number(cell, mark or "point")
    if number is None and is_number(cell):
        raise column.error(
            cell,
            f"does not use the decimal {mark}. Write all numbers one way, or set data.decimal.",
        )
    if number is None:
        raise column.error(cell, "is not a number. Correct or empty the cell.", WrongKind)
    if mark is None and (other := parse_number(cell, "comma")) != number:
        raise column.error(
            cell, f"could be {number:g} or {other:g}. Set data.decimal=point or data.decimal=comma"
        )
    if abs(number) > _LARGEST_FLOAT32:
        raise column.error(cell, "is too large for a 32-bit float. Correct or empty the cell.")
    return number
