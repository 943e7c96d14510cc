"""This module infers what a column holds, from its name and its cells."""

import re
from collections.abc import Callable, Mapping
from enum import Enum

from continual.data.names import name_key
from continual.data.tables.cells import Cell, Column, as_name, as_text
from continual.data.tables.numbers import is_missing, is_number, is_truth, parse_number


class Kind(Enum):
    """A kind says how a column is read. Its value heads the list of such columns in the notes."""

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

# These four match a column's name. A row id may also have none.
_ROW_ID_HEADING = re.compile(
    r"|#|id|index|row|row.?(id|number)|[gu]uid|unnamed: \d+|__index_level_\d+__"
)
_OTHER_ID_HEADING = re.compile(r".*([\W_](id|ID|Id)|[a-z](ID|Id))")  # shop_id, shopID
_DATE_HEADING = re.compile(r"(.*[\W_])?(date|datetime|timestamp)")
_PERSON_HEADING = re.compile(
    r"(.*[\W_])?(first|last|given|family|middle|maiden|full|sur|fore|nick|patient|customer|person"
    r"|employee|student)[\W_]?names?"
)

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_CELL = re.compile(
    r"([a-z]+,? )?"  # a weekday
    r"(\d{1,4}([-/.])\d\d?\3\d{1,4}"  # 2024-01-31, 31.1.24
    rf"|\d\d?(st|nd|rd|th)?[-. ]+{_MONTH}[-, ]+\d{{2,4}}"  # 31st jan 2024
    rf"|{_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}}"  # january 31, 2024
    r"|\d\d?:\d\d(:\d\d(\.\d+)?)?)"  # 23:59:59
    r"(,?[ t].*)?"  # a time or a zone after it
)
# 12 kg, <5 and 3.5* are measurements, which must not pass for categories unnoticed.
_QUANTITY_CELL = re.compile(
    r"([<>~≈=']|usd|eur|gbp)?\s?[-+−]?\d[\d.,]*(-|\*|\s?[a-z°µ/²³]{1,5})?|-?inf"
)

_ENOUGH_ROWS = 20  # with fewer, it means nothing that all cells differ
_FEW_CATEGORIES = 12


def infer_kind(column: Column) -> Kind:
    """Return how to read a column whose kind the user did not give. The first rule that fits wins.

    A column of numbers with some words in it is read as numbers, so that the first such word is
    refused with its line. Read as categories, it would train a poor model without a sign.
    """
    heading = name_key(column.name)
    if _ROW_ID_HEADING.fullmatch(heading):
        return Kind.ROW_ID
    counts = {cell: rows for cell, rows in column.value_counts().items() if not is_missing(cell)}
    if not counts:
        return Kind.NUMBER
    distinct, filled = len(counts), sum(counts.values())

    def share(test: Callable[[Cell], bool]) -> float:
        return sum(rows for cell, rows in counts.items() if test(cell)) / filled

    if all(map(_is_binary, counts)):
        return Kind.BINARY
    # Spreadsheets and clocks also write dates as plain numbers.
    if _DATE_HEADING.fullmatch(heading):
        return Kind.DATE
    if _OTHER_ID_HEADING.fullmatch(column.name):
        return Kind.ROW_ID if distinct == filled else Kind.CATEGORY
    if share(is_number) >= 0.5:
        if all(re.fullmatch(r"[0-9]{1,18}", as_name(cell)) for cell in counts):
            return _kind_of_whole_numbers([as_name(cell) for cell in counts], len(column.codes))
        return Kind.NUMBER
    if share(_is_date) >= 0.5:
        return Kind.DATE
    if distinct > _FEW_CATEGORIES and share(_is_quantity) >= 0.9:
        return Kind.NUMBER
    if _is_measurement_with_words(counts):
        return Kind.NUMBER
    if filled >= _ENOUGH_ROWS and distinct > 0.9 * filled:
        return Kind.FREE_TEXT
    # People share names, so only the heading tells them from categories. A few that repeat
    # often are categories all the same, such as a plant's family name.
    is_varied = distinct > min(_FEW_CATEGORIES, filled / 2)
    if is_varied and _PERSON_HEADING.fullmatch(heading):
        return Kind.FREE_TEXT
    return Kind.CATEGORY


def _is_binary(cell: Cell) -> bool:
    return is_truth(cell) or parse_number(as_name(cell), "point") in (0, 1)


def _is_date(cell: Cell) -> bool:
    return bool(_DATE_CELL.fullmatch(as_text(cell).casefold()))


def _is_quantity(cell: Cell) -> bool:
    return is_number(cell) or bool(_QUANTITY_CELL.fullmatch(as_text(cell).casefold()))


def _is_measurement_with_words(counts: Mapping[Cell, int]) -> bool:
    """Return whether the cells are varied numbers beside a few words, such as "not tested".

    The words may fill most of the rows.
    """
    number_counts = [rows for cell, rows in counts.items() if is_number(cell)]
    numbers = len(number_counts)
    words = len(counts) - numbers
    is_varied = numbers > _FEW_CATEGORIES or numbers >= 0.9 * sum(number_counts)
    return is_varied and numbers > 2 * words


def _kind_of_whole_numbers(distinct: list[str], row_count: int) -> Kind:
    """Tell row numbers and codes from true numbers, by the digits of the distinct cells."""
    numbers = [int(digits) for digits in distinct]
    all_differ = row_count >= _ENOUGH_ROWS and len(numbers) == row_count
    if all_differ and max(numbers) - min(numbers) == row_count - 1:
        return Kind.ROW_ID
    # Leading zeros mark codes, such as postcodes.
    if any(len(digits) > 1 and digits.startswith("0") for digits in distinct):
        return Kind.ROW_ID if all_differ else Kind.CATEGORY
    return Kind.NUMBER
