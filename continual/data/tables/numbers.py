"""Numbers as people write them. Which mark is the decimal one is shown or stated, never guessed."""

import math
import re
from collections.abc import Iterable
from typing import Literal

import numpy as np

from continual.data.tables.cells import Cell, Column, WrongKind

Mark = Literal["point", "comma"]

_UNKNOWN = {"na", "n/a", "#n/a", "nan", "<na>", "null", "?", ".", "\\n"}
# Among numbers these are empty cells too, but among words they are answers.
_MISSING = {"", "none", "-", "–", "—", *_UNKNOWN}
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_CURRENCY = re.compile(r"\s?[$€£¥₹]\s?")
_LARGEST = float(np.finfo(np.float32).max)


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    grouped = (
        rf"[1-9]\d{{0,2}}(?:[{grouping}\s'’]\d{{3}})+|[1-9]\d?(?:{grouping}\d\d)+{grouping}\d{{3}}"
    )
    return re.compile(
        rf"([+-]?)(?={decimal}?\d)(\d*|{grouped})(?:{decimal}(\d*))?([eE][+-]?\d+)?(\s?%)?"
    )


_PATTERNS: dict[Mark, re.Pattern[str]] = {
    "point": _pattern(r"\.", ","),
    "comma": _pattern(",", r"\."),
}


def is_missing(cell: Cell) -> bool:
    return isinstance(cell, str) and cell.casefold() in _MISSING


def is_unknown(cell: Cell) -> bool:
    """A mark such as NA, which is unlikely to be meant as a name."""
    return isinstance(cell, str) and cell.casefold() in _UNKNOWN


def is_truth(cell: Cell) -> bool:
    return isinstance(cell, str) and cell.casefold() in _TRUTH


def is_number(cell: Cell) -> bool:
    return any(parse(cell, mark) is not None for mark in _PATTERNS)


def parse(cell: Cell, mark: Mark) -> float | None:
    """The cell's number if its decimal mark is `mark`; None if it cannot be read that way."""
    if isinstance(cell, float):
        return cell
    text = _CURRENCY.sub("", cell, count=1).replace("−", "-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    match = _PATTERNS[mark].fullmatch(text)
    if match is None:
        return None
    sign, whole, fraction, exponent, percent = match.groups(default="")
    number = float(f"{sign}0{''.join(filter(str.isdecimal, whole))}.{fraction}{exponent}")
    return number / 100 if percent else number


def shown_mark(columns: Iterable[Column]) -> Mark | None:
    """The decimal mark that cells such as 0.5 or 1,234.5 show; None if none does, or both show."""
    shown: set[Mark] = set()
    for column in columns:
        for cell in column.values:
            if isinstance(cell, str) and not cell.isdecimal():
                possible = [mark for mark in _PATTERNS if parse(cell, mark) is not None]
                if len(possible) == 1:
                    shown.update(possible)
                    break
    return shown.pop() if len(shown) == 1 else None


def read_numbers(column: Column, mark: Mark | None) -> np.ndarray:
    """The column as float32, with NaN for an empty cell."""
    return distinct_numbers(column, mark)[column.codes]


def distinct_numbers(column: Column, mark: Mark | None) -> np.ndarray:
    """The number of each of the column's `values`."""
    mark = mark or shown_mark([column])
    signs = {m[0].strip(): c for c in column.values if (m := _CURRENCY.search(str(c)))}
    if len(signs) > 1:
        raise column.error([*signs.values()][1], "is in another currency. Convert it.")
    numbers = [_number(column, cell, mark) for cell in column.values]
    return np.array(numbers, dtype=np.float32)


def _number(column: Column, cell: Cell, mark: Mark | None) -> float:
    if is_missing(cell):
        return math.nan
    if is_truth(cell):
        return _TRUTH[str(cell).casefold()]
    number = parse(cell, mark or "point")
    if number is None and is_number(cell):
        raise column.error(
            cell,
            f"does not use the decimal {mark}. Write all numbers one way, or set data.decimal.",
        )
    if number is None:
        raise column.error(cell, "is not a number. Correct or empty the cell.", WrongKind)
    if mark is None and (other := parse(cell, "comma")) != number:
        raise column.error(
            cell, f"could be {number:g} or {other:g}. Set data.decimal=point or data.decimal=comma"
        )
    if abs(number) > _LARGEST:
        raise column.error(cell, "is too large for a 32-bit float. Correct or empty the cell.")
    return number
