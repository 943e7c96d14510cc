"""What a column holds, judged from its name and its cells."""

import re
from collections.abc import Callable, Mapping
from enum import Enum

import numpy as np

from continual.data.names import folded
from continual.data.tables.cells import Cell, Column, as_name, as_text
from continual.data.tables.numbers import is_missing, is_number, is_truth, parse


class Kind(Enum):
    NUMBER = "Numbers, standardised"
    BINARY = "Binary, as 0 and 1"
    CATEGORY = "Categories, hashed"
    ROW_ID = "Left out as row ids"
    DATE = "Left out as dates or times"
    FREE_TEXT = "Left out as names or free text (see data.text and data.categorical)"
    IGNORED = "Left out by data.ignore"
    NEW = "Left out, as the site's first task lacks them"
    UNUSED = "Left out, as the run began without them"


FEATURE_KINDS = (Kind.NUMBER, Kind.BINARY, Kind.CATEGORY)

_ROW_ID = re.compile(r"|#|id|index|row|row.?(id|number)|[gu]uid|unnamed: \d+|__index_level_\d+__")
_OTHER_ID = re.compile(r".*([\W_](id|ID|Id)|[a-z](ID|Id))")
_DATE_NAME = re.compile(r"(.*[\W_])?(date|datetime|timestamp)")
_PERSON_NAME = re.compile(
    r"(.*[\W_])?(first|last|given|family|middle|maiden|full|sur|fore|nick|patient|customer|person"
    r"|employee|student)[\W_]?names?"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"([a-z]+,? )?(\d{{1,4}}([-/.])\d\d?\3\d{{1,4}}"
    rf"|\d\d?(st|nd|rd|th)?[-. ]+{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}}|\d\d?:\d\d(:\d\d(\.\d+)?)?)(,?[ t].*)?"
)
# 12 kg, <5 and 3.5*: measurements, which must not pass for categories unnoticed.
_QUANTITY = re.compile(r"([<>~≈=']|usd|eur|gbp)?\s?[-+−]?\d[\d.,]*(-|\*|\s?[a-z°µ/²³]{1,5})?|-?inf")
# With fewer rows, distinct values are no sign of ids.
_ENOUGH_ROWS = 20
_FEW_CATEGORIES = 12


def infer_kind(column: Column) -> Kind:
    if _ROW_ID.fullmatch(folded(column.name)):
        return Kind.ROW_ID
    counts = np.bincount(column.codes).tolist()
    filled = {
        cell: n for cell, n in zip(column.values, counts, strict=True) if not is_missing(cell)
    }
    total = sum(filled.values())
    if not total:
        return Kind.NUMBER

    def share(test: Callable[[Cell], object]) -> float:
        return sum(n for cell, n in filled.items() if test(cell)) / total

    if all(is_truth(cell) or parse(as_name(cell), "point") in (0, 1) for cell in filled):
        return Kind.BINARY
    # Spreadsheets and clocks also write dates as plain numbers.
    if _DATE_NAME.fullmatch(folded(column.name)):
        return Kind.DATE
    if _OTHER_ID.fullmatch(column.name):
        return Kind.ROW_ID if len(filled) == total else Kind.CATEGORY
    # One stray word in a column of numbers is then refused, with its line.
    if share(is_number) >= 0.5:
        if all(re.fullmatch(r"[0-9]{1,18}", as_name(cell)) for cell in filled):
            return _whole_number_kind(column, list(filled))
        return Kind.NUMBER
    if share(lambda cell: _DATE.fullmatch(as_text(cell).casefold())) >= 0.5:
        return Kind.DATE
    quantities = share(lambda c: is_number(c) or _QUANTITY.fullmatch(as_text(c).casefold()))
    if len(filled) > _FEW_CATEGORIES and quantities >= 0.9:
        return Kind.NUMBER
    if _is_measured(filled):
        return Kind.NUMBER
    if total >= _ENOUGH_ROWS and len(filled) > 0.9 * total:
        return Kind.FREE_TEXT
    # People share names, so only the heading tells them from categories. A few that repeat
    # often are categories all the same, such as a plant's family name.
    is_varied = len(filled) > min(_FEW_CATEGORIES, total / 2)
    if is_varied and _PERSON_NAME.fullmatch(folded(column.name)):
        return Kind.FREE_TEXT
    return Kind.CATEGORY


def _is_measured(counts: Mapping[Cell, int]) -> bool:
    """Varied numbers beside a few words, however often those repeat, as "not tested" does."""
    numbers = [count for cell, count in counts.items() if is_number(cell)]
    is_varied = len(numbers) > _FEW_CATEGORIES or len(numbers) >= 0.9 * sum(numbers)
    return is_varied and len(numbers) > 2 * (len(counts) - len(numbers))


def _whole_number_kind(column: Column, cells: list[Cell]) -> Kind:
    names = [as_name(cell) for cell in cells]
    numbers = [int(name) for name in names]
    rows = len(column.codes)
    if len(numbers) == rows >= _ENOUGH_ROWS and max(numbers) - min(numbers) == rows - 1:
        return Kind.ROW_ID
    # Leading zeros mark codes, such as postcodes.
    if any(len(name) > 1 and name.startswith("0") for name in names):
        return Kind.ROW_ID if len(numbers) == rows >= _ENOUGH_ROWS else Kind.CATEGORY
    return Kind.NUMBER
