"""This module parses dates as people write them. pandas does the work.

Whether 1/2/2024 is in January or February is never guessed. Either some date shows the order, as
13/2/2024 does, or the user states it.
"""

import re
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from continual.data.schema.statement import DateOrder

ORDERS: tuple[DateOrder, ...] = ("day_first", "month_first")
ADVICE = "Set data.dates=day_first or data.dates=month_first"

MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
_ORDINAL = r"\d\d?(?:st|nd|rd|th)?"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d{4}|\d\d))"  # 2024-01-31, 31.1.24
    r"|(?:19|20)\d\d-(?:0[1-9]|1[0-2])"  # 2024-01
    rf"|{_ORDINAL}[-. ]+{MONTH}[-, ]+\d{{2,4}}"  # 31st jan 2024
    rf"|{MONTH}(?: {_ORDINAL},?)?[- ]\d{{4}})"  # january 31, 2024; jan 2024
    rf"(?:,?[ t]{_CLOCK}.*)?"  # a time after it
    rf"|{_CLOCK}(?: ?[ap]m)?",
    re.IGNORECASE,
)
_COMPACT = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")  # 20240131
_YEAR_LAST = re.compile(r"^(?:[a-z]+,? )?(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)\b", re.IGNORECASE)
_TIME_ALONE = re.compile(rf"^(?={_CLOCK})")
# A time counts as the clock showed it, so its zone is dropped.
_ZONE = re.compile(rf"({_CLOCK}(?: ?[ap]m\b)?).*$", re.IGNORECASE)
_SHORT_YEAR_AFTER_MONTH = re.compile(
    rf"(\d(?:st|nd|rd|th)?[-. ]+{MONTH}[-, ]+)(\d\d)\b(?!:)", re.IGNORECASE
)
_CENTURY_TURNS_AT = 69  # as in POSIX: 68 is 2068, and 69 is 1969


def looks_like_date(text: str) -> bool:
    """Return whether a text has the form of a date, a time of day, or both."""
    return bool(_DATE.fullmatch(text))


def is_compact_date(text: str) -> bool:
    """Return whether a number could be a date written as 20240131."""
    return bool(_COMPACT.fullmatch(text))


def shown_order(texts: Iterable[str]) -> DateOrder | None:
    """Return the order of the first date that can be read in only one, if there is such a date."""
    for text in texts:
        if match := _YEAR_LAST.match(text):
            if int(match[1]) > 12:
                return "day_first"
            if int(match[3]) > 12:
                return "month_first"
    return None


def depends_on_order(text: str) -> bool:
    """Return whether a text is another date with the day first than with the month first."""
    match = _YEAR_LAST.match(text)
    return match is not None and int(match[1]) != int(match[3])


def parse_dates(texts: Sequence[str], order: DateOrder) -> np.ndarray:
    """Return each text as a NumPy datetime, or NaT if it is no date. A time alone is in 1970."""
    plain = [_unambiguous(text, order) for text in texts]
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(pd.Index(plain, dtype=object), format="mixed", errors="coerce")
    return np.asarray(dates.tz_localize(None), "datetime64[s]")


def _unambiguous(text: str, order: DateOrder) -> str:
    """Rewrite a date so that pandas has nothing to guess, and anything else as no text."""
    if not (looks_like_date(text) or is_compact_date(text)):
        return ""

    def as_iso(match: re.Match[str]) -> str:
        first, second, year = int(match[1]), int(match[3]), _full_year(match[4])
        day, month = (first, second) if order == "day_first" else (second, first)
        # pandas would swap a month that does not exist with the day.
        return f"{year}-{month:02}-{day:02}" if month <= 12 else "no date"

    text = _YEAR_LAST.sub(as_iso, _ZONE.sub(r"\1", text))
    text = _SHORT_YEAR_AFTER_MONTH.sub(lambda match: f"{match[1]}{_full_year(match[2])}", text)
    return _TIME_ALONE.sub("1970-01-01 ", text)


def _full_year(digits: str) -> int:
    if len(digits) > 2:
        return int(digits)
    return int(digits) + (2000 if int(digits) < _CENTURY_TURNS_AT else 1900)
