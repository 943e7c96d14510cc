"""This module infers what a column holds, from its name and its cells."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from continual.data.dates import is_compact_date, looks_like_date
from continual.data.names import name_key
from continual.data.schema.statement import Kind
from continual.data.tables.cells import Cell, Column, as_name, as_text
from continual.data.tables.numbers import is_missing, is_number, is_truth

# These match a column's key. Row numbers may also have no name.
ROW_NUMBER_HEADING = re.compile(
    r"|#|index|row.?(id|number|names?)?|unnamed: \d+|__index_level_\d+__"
)
_ID_HEADING = re.compile(r"(.*[\W_])?(id|[gu]uid|mrn|ssn)")
_CAMEL_CASE_ID = re.compile(r".*[a-z](ID|Id)")  # this matches the name itself, as in shopID
_DATE_HEADING = re.compile(r"(.*[\W_])?(date|datetime|timestamp)([\W_].*)?|dob")
_NAME_HEADING = re.compile(
    r"(.*[\W_])?(first|last|given|family|middle|maiden|full|sur|fore|nick|patient|customer|person"
    r"|employee|student)[\W_]?names?"
)

# 12 kg, <5 and 3.5* are measurements, which must not pass for categories unnoticed.
_QUANTITY_CELL = re.compile(
    r"([<>~≈=']|usd|eur|gbp)?\s?[-+−]?\d[\d.,]*(-|\*|\s?[a-z°µ/²³]{1,5})?|-?inf"
)

_ENOUGH_ROWS = 20  # with fewer, it means nothing that all cells differ
_FEW_CATEGORIES = 12
_NEARLY_ALL = 0.95
_MOST_ROWS = 10_000
_CHANCE_REPEATS = 8  # a measurement that should repeat so often by chance does repeat


def sample_rows(rows: np.ndarray) -> np.ndarray:
    """Return as many of these rows as are needed to judge a column, evenly spread."""
    return rows[:: 1 + len(rows) // _MOST_ROWS]


def has_id_heading(name: str) -> bool:
    """Return whether a column's name is one such as id, shop_id or shopID."""
    return bool(_ID_HEADING.fullmatch(name_key(name)) or _CAMEL_CASE_ID.fullmatch(name))


def infer_kind(column: Column) -> Kind:
    """Return how to read a column whose kind the user did not give. The first rule that fits wins.

    A column of numbers with some words in it is read as numbers, so that the first such word is
    refused with its line. Read as categories, it would train a poor model without a sign.
    """
    heading = name_key(column.name)
    if ROW_NUMBER_HEADING.fullmatch(heading) or heading == "id":
        return Kind.ROW_ID
    counts = {cell: rows for cell, rows in column.value_counts().items() if not is_missing(cell)}
    if not counts:
        return Kind.EMPTY
    distinct, filled = len(counts), sum(counts.values())

    def share(test: Callable[[Cell], bool]) -> float:
        return sum(rows for cell, rows in counts.items() if test(cell)) / filled

    if any(map(is_truth, counts)) and all(map(_is_binary, counts)):
        return Kind.BINARY
    if share(lambda cell: looks_like_date(as_text(cell))) >= 0.5:
        return Kind.DATE
    if _DATE_HEADING.fullmatch(heading) and all(is_compact_date(as_name(c)) for c in counts):
        return Kind.DATE
    if has_id_heading(column.name):
        return Kind.ROW_ID if distinct > 0.9 * filled else Kind.CATEGORY
    if share(is_number) >= 0.5:
        if all(re.fullmatch(r"[0-9]{1,18}", as_name(cell)) for cell in counts):
            return _kind_of_whole_numbers([as_name(cell) for cell in counts], filled)
        return Kind.NUMBER
    if distinct > _FEW_CATEGORIES and share(_is_quantity) >= 0.9:
        return Kind.NUMBER
    if _is_measurement_with_words(counts):
        return Kind.NUMBER
    if filled >= _ENOUGH_ROWS and distinct > 0.9 * filled:
        return Kind.FREE_TEXT
    # People share names, so only the heading tells them from categories. A few that repeat
    # often are categories all the same, such as a plant's family name.
    is_varied = distinct > min(_FEW_CATEGORIES, filled / 2)
    if is_varied and _NAME_HEADING.fullmatch(heading):
        return Kind.FREE_TEXT
    return Kind.CATEGORY


def _is_binary(cell: Cell) -> bool:
    return is_truth(cell) or as_name(cell) in ("0", "1")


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
    """Tell row numbers and codes from true numbers, by the distinct cells in the file's order."""
    numbers = np.array([int(digits) for digits in distinct])
    is_long = row_count >= _ENOUGH_ROWS
    all_differ = is_long and len(numbers) == row_count
    if is_long and len(numbers) >= _NEARLY_ALL * row_count:  # a row may have been entered twice
        steps = np.diff(numbers)
        counts_rows = max((steps > 0).mean(), (steps < 0).mean()) >= _NEARLY_ALL
        expected_repeats = row_count**2 / (2 * (np.ptp(numbers) + 1))
        if counts_rows or expected_repeats >= _CHANCE_REPEATS * (1 + row_count - len(numbers)):
            return Kind.ROW_ID
    # Leading zeros mark codes, such as postcodes.
    if any(len(digits) > 1 and digits.startswith("0") for digits in distinct):
        return Kind.ROW_ID if all_differ else Kind.CATEGORY
    return Kind.NUMBER
