"""This module finds the column that tells whose each row is, where the user has named none.

Rows of one person are alike. If some were trained on and others tested on, the score would measure
the model's memory of people, and not what it can say about new ones.
"""

import re
from collections.abc import Mapping
from enum import IntEnum, auto

import numpy as np
import pandas as pd

from continual.data.names import name_key
from continual.data.schema.statement import Kind
from continual.data.tables.cells import Column, as_name
from continual.data.tables.kinds import ROW_NUMBER_HEADING, has_id_heading
from continual.data.tables.numbers import is_missing, parse_number

# Where several columns name people, the earliest word here is likeliest to be whom a row is about.
_PEOPLE = (
    *("patient", "pt", "mrn", "nhs", "ssn", "subject", "participant", "respondent", "person"),
    *(
        "individual",
        "student",
        "customer",
        "member",
        "employee",
        "client",
        "account",
        "case",
        "user",
    ),
)
_NUMBER = r"[\W_]?(id|no\.?|nr|nbr|num|number|code|key|#)"
_PERSONS_NUMBER = re.compile(rf"(?:.*[\W_])?(?:({'|'.join(_PEOPLE)}){_NUMBER}|(mrn|ssn))")
_PERSON = re.compile(rf"({'|'.join(_PEOPLE)})([\W_]?name)?")
_MOST_KINDS = 20  # a column with no more values, such as a few shops' ids, is a category
_ALIKE = 0.9  # the share of rows, and of a number's variance, that the person must account for


class _Sign(IntEnum):
    """These are the signs that a column is the person's, from the surest."""

    PERSONS_HEADING = auto()
    ALIKE_ROWS = auto()
    REPEATED_ID = auto()
    ID_THAT_MAY_RETURN = auto()


def find_person(
    columns: Mapping[str, Column], kinds: Mapping[str, Kind], labels: np.ndarray, may_grow: bool
) -> str | None:
    """Return the key of the person's column, or None if there seems to be none.

    Args:
        columns: the candidates, in some rows of the first periods.
        kinds: how each would otherwise be read.
        labels: the class of each of those rows.
        may_grow: whether later periods may come, in which an id that is unique so far may return.
    """
    ranks = {}
    for key, column in columns.items():
        counts = [rows for cell, rows in column.value_counts().items() if not is_missing(cell)]
        repeats, is_many = max(counts, default=0) > 1, len(counts) > _MOST_KINDS
        if ROW_NUMBER_HEADING.fullmatch(key) or not (repeats or (may_grow and counts)):
            continue
        if word := persons_word(column):
            ranks[key] = (_Sign.PERSONS_HEADING, _PEOPLE.index(word))
        elif is_many and repeats and _holds_alike_rows(key, columns, kinds, labels):
            ranks[key] = (_Sign.ALIKE_ROWS, len(counts))
        elif key == "id" or (is_many and has_id_heading(column.name)):
            ranks[key] = (_Sign.REPEATED_ID if repeats else _Sign.ID_THAT_MAY_RETURN, len(counts))
    return min(ranks, key=lambda key: (ranks[key], key), default=None)


def persons_word(column: Column) -> str | None:
    """Return the word by which a column's heading says that it identifies people, if it does."""
    heading = name_key(column.name)
    if match := _PERSONS_NUMBER.fullmatch(heading):
        return match[1] or match[3]
    # A heading such as `subject` may also stand over a few categories.
    match = _PERSON.fullmatch(heading)
    return match[1] if match and len(column.values) > _MOST_KINDS else None


def _holds_alike_rows(
    key: str, columns: Mapping[str, Column], kinds: Mapping[str, Kind], labels: np.ndarray
) -> bool:
    """Return whether rows with the same code have the same label, and nearly the same numbers."""
    column = columns[key]
    is_in_runs = np.count_nonzero(np.diff(column.codes)) < len(column.values)
    is_numbering = is_in_runs and all(as_name(cell).isdecimal() for cell in column.values)
    is_code = kinds[key] is Kind.CATEGORY or is_numbering
    if not is_code or 2 * len(column.values) > len(labels):
        return False
    first_labels = pd.Series(labels).groupby(column.codes).transform("first")
    if (first_labels == labels).mean() < _ALIKE:
        return False
    others = [
        each for other, each in columns.items() if other != key and kinds[other] is Kind.NUMBER
    ]
    shares = [_share_explained(_rough_numbers(other), column.codes) for other in others]
    return len(shares) > 1 and bool(np.median(shares) >= _ALIKE)


def _rough_numbers(column: Column) -> np.ndarray:
    """Return each row's number, whatever the decimal mark, and NaN for any other cell."""
    texts = (as_name(cell).replace(",", ".") for cell in column.values)
    return np.array([parse_number(text, "point") for text in texts], float)[column.codes]


def _share_explained(numbers: np.ndarray, codes: np.ndarray) -> float:
    series = pd.Series(numbers)
    within = series.groupby(codes).var().mean()
    return float(1 - within / series.var()) if series.var() > 0 else 0.0
