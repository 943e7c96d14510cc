"""This module puts periods in the calendar's order, from a column's values or from files' names.

Names that are no dates are sorted naturally, so that `week 9` comes before `week 10`.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from continual.data import dates
from continual.data.names import index_names, listed, natural_key
from continual.data.schema.statement import DateOrder, PeriodLength
from faircfl.core.errors import UserError

# The names of the periods in their order, and the period of each name that was given.
Periods = tuple[tuple[str, ...], list[int]]

_FREQUENCIES = {"week": "W", "month": "M", "quarter": "Q", "year": "Y"}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _GAP = r"(?P<year>(?:19|20)\d\d)", r"[-_/. ]?"
_PART_OF_YEAR = rf"(?:(?P<month>{dates.MONTH})|q(?P<quarter>[1-4])|(?P<number>0?[1-9]|1[0-2]))"
# These stand for the first day of a month or a quarter. Other words may surround them.
_MONTH_PATTERNS = [
    re.compile(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])", re.IGNORECASE)
    for pattern in (
        rf"{_PART_OF_YEAR}{_GAP}{_YEAR}",
        rf"{_YEAR}{_GAP}{_PART_OF_YEAR}",
        rf"(?P<month>{dates.MONTH})[-']?(?P<short_year>\d\d)",  # Excel writes Jan-24
        r"q(?P<quarter>[1-4])[-_/.' ](?P<short_year>\d\d)",
        rf"(?P<month>{dates.MONTH})",
    )
]
_DATE_IN_NAME = re.compile(
    rf"(?<!\d)(?:\d{{1,4}}[-/._]\d\d?[-/._]\d{{1,4}}|\d\d?[-_. ]{dates.MONTH}[-_ ]\d{{4}})(?!\d)",
    re.IGNORECASE,
)
_NO_YEAR = 1904  # for a month's name alone


def calendar_periods(
    names: Sequence[str], source: str, order: DateOrder | None, length: PeriodLength | None = None
) -> Periods:
    """Return the periods that these distinct names stand for.

    Args:
        names: the values of a column of periods. Two spellings of one date are one period.
        source: what messages call them.
        order: how the user said to read 1/2/2024.
        length: the periods that dates are gathered into, or None to keep each as it is.

    Raises:
        UserError: if the periods or their order would be a guess.
    """
    texts = [_date_text(name) for name in names]
    settled = order or dates.shown_order(texts)
    orders = [settled] if settled else dates.ORDERS
    first, *others = (_periods(names, dates.parse_dates(texts, o), source, length) for o in orders)
    if others and others[0] != first:
        example = next(text for text in texts if dates.depends_on_order(text))
        raise UserError(f"{source}: {example!r} could be either of two dates. {dates.ADVICE}")
    return first


@lru_cache(maxsize=1024)  # a site's folder is listed at every step
def calendar_order(names: tuple[str, ...], source: str, order: DateOrder | None) -> tuple[int, ...]:
    """Return the positions of these names, from the earliest. Equal dates keep their order."""
    distinct = list(dict.fromkeys(names))
    _, periods = calendar_periods(distinct, source, order)
    period_of = dict(zip(distinct, periods, strict=True))
    return tuple(sorted(range(len(names)), key=lambda position: period_of[names[position]]))


def _periods(
    names: Sequence[str], times: np.ndarray, source: str, length: PeriodLength | None
) -> Periods:
    keys: list[Any]
    undated = [name for name, time in zip(names, times, strict=True) if np.isnat(time)]
    if undated:
        _check_undated(names, undated, source, length)
        keys, titles = list(zip(_years(names), _natural_ranks(names), strict=True)), list(names)
    elif length:
        spans = pd.DatetimeIndex(times).to_period(_FREQUENCIES[length])
        keys, titles = list(spans.start_time), [str(span).partition("/")[0] for span in spans]
    else:
        _check_months_without_year(names, times, source)
        # A date among other words may be one of several things in its month, such as its parts.
        rests = _natural_ranks([_other_words(name) for name in names])
        keys = list(zip(times.tolist(), rests, strict=True))
        titles = [re.sub(r"[ T]00:00(:00)?$", "", name) for name in names]
    title_of: dict[Any, str] = {}
    for key, title in sorted(zip(keys, titles, strict=True), key=lambda pair: pair[1]):
        title_of.setdefault(key, title)
    place = {key: number for number, key in enumerate(sorted(title_of))}
    return tuple(title_of[key] for key in place), [place[key] for key in keys]


def _years(names: Sequence[str]) -> list[int]:
    """Return each name's year if all have just one, as in week_51_2023, and otherwise zeros."""
    found = [re.findall(rf"(?<!\d){_YEAR}(?!\d)", name) for name in names]
    return (
        [int(year) for [year] in found]
        if all(len(each) == 1 for each in found)
        else [0] * len(names)
    )


def _natural_ranks(names: Sequence[str]) -> list[int]:
    return list(index_names(names)[1])


def _date_text(name: str) -> str:
    """Return the date that a name is or holds, in a form that `dates` reads, or else no text."""
    if dates.looks_like_date(name) or dates.is_compact_date(name):
        return name
    match = _find_date(name)
    if match is None:
        return ""
    if match.re is _DATE_IN_NAME:
        return match[0].replace("_", "-")
    parts = match.groupdict()
    if parts.get("month"):
        month = 1 + _MONTHS.index(parts["month"][:3].lower())
    else:
        month = 3 * int(parts["quarter"]) - 2 if parts["quarter"] else int(parts["number"])
    year = f"20{parts['short_year']}" if parts.get("short_year") else parts.get("year")
    return f"{year or _NO_YEAR}-{month:02}-01"


def _find_date(name: str) -> re.Match[str] | None:
    matches = (pattern.search(name) for pattern in (_DATE_IN_NAME, *_MONTH_PATTERNS))
    return next(filter(None, matches), None)


def _other_words(name: str) -> str:
    match = None if dates.looks_like_date(name) else _find_date(name)
    return name.replace(match[0], "") if match else ""


def _check_undated(
    names: Sequence[str], undated: Sequence[str], source: str, length: PeriodLength | None
) -> None:
    """Refuse names that are no dates, if dates are needed or natural order would misplace any."""
    if length:
        raise UserError(f"{source}: data.period needs dates, but {undated[0]!r} is none.")
    pairs = [re.fullmatch(r"(0?[1-9]|1[0-2])[-/._](\d\d)", name) for name in names]
    numbers = sorted((int(pair[1]), int(pair[2])) for pair in pairs if pair)
    if all(pairs) and numbers != sorted(numbers, key=lambda pair: pair[::-1]):  # 12/23 and 01/24
        raise _needs_years(names, source)
    dated = sorted(set(names).difference(undated), key=natural_key)
    if len(dated) <= len(undated):
        return
    _, periods = calendar_periods(dated, source, "month_first" if _shows_no_order(dated) else None)
    if periods != sorted(periods):
        raise UserError(
            f"{source}: most periods are dates, but not {listed(undated, 5)}, so their order is "
            "not known. Write them all as dates, such as 2024-01."
        )


def _shows_no_order(names: Sequence[str]) -> bool:
    return dates.shown_order(map(_date_text, names)) is None


def _check_months_without_year(names: Sequence[str], times: np.ndarray, source: str) -> None:
    """Refuse months without a year if they may span New Year, as Nov, Dec and Jan do."""
    stamps = pd.DatetimeIndex(times)
    months = sorted(set(stamps.month[stamps.year == _NO_YEAR]))
    if not months:
        return
    gap_over_new_year = months[0] + 12 - months[-1]
    is_wrapped = any(later - earlier > gap_over_new_year for earlier, later in pairwise(months))
    # Digits beside a month may be its days, or else years of two digits.
    digits = {"".join(re.findall(r"(?<!\d)\d\d(?!\d)", name)) for name in names} - {""}
    if (stamps.year != _NO_YEAR).any() or is_wrapped or (len(digits) > 1 and len(months) > 1):
        raise _needs_years(names, source)


def _needs_years(names: Sequence[str], source: str) -> UserError:
    return UserError(
        f"{source}: the order of {listed(names)} depends on their years. Give each its whole "
        "year, as in 2024-01."
    )
