"""This module parses a table's cells by the kinds that a schema gives their columns."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from continual.data import dates
from continual.data.names import spelling_key
from continual.data.schema.statement import FEATURE_KINDS, DateOrder, Kind
from continual.data.tables.cells import Column, WrongKind, as_name
from continual.data.tables.numbers import DecimalMark, distinct_numbers, is_missing, shown_mark
from faircfl.core.errors import UserError

_MOST_COLUMNS_NAMED = 20
_SECONDS_A_DAY = 86_400


class Parsed(NamedTuple):
    """These are the cells of one column, parsed.

    Attributes:
        values: for each row its number, its date in days from 1970, or its category's place in
            `names`. An empty cell is NaN.
        names: the distinct categories, each in its commonest spelling.
    """

    values: np.ndarray
    names: tuple[str, ...] = ()


# It takes the columns whose cells do not suit their kinds, and says what to do about them.
Advice = Callable[[list[Column]], str]


def parse_columns(
    columns: Mapping[str, Column],
    kinds: Mapping[str, Kind],
    mark: DecimalMark | None,
    order: DateOrder | None,
    advise: Advice,
) -> dict[str, Parsed]:
    """Parse each column whose kind is that of a feature.

    Args:
        columns: the cells, by their columns' keys.
        kinds: how to read each.
        mark: the decimal mark. None takes the one that the numbers show.
        order: how to read 1/2/2024. None stops at such a date.
        advise: ends the message about cells of the wrong kind.

    Raises:
        UserError: naming the first such cell of every column that has one.
    """
    features = {key: c for key, c in sorted(columns.items()) if kinds.get(key) in FEATURE_KINDS}
    mark = mark or shown_mark(c for key, c in features.items() if kinds[key] is Kind.NUMBER)
    parsed, faults = {}, {}
    for key, column in features.items():
        try:
            parsed[key] = _parse(column, kinds[key], mark, order)
        except WrongKind as error:
            faults[key] = str(error)
    if faults:
        lines = list(faults.values())[:_MOST_COLUMNS_NAMED]
        raise UserError("\n".join([*lines, advise([features[key] for key in faults])]))
    return parsed


def shown_date_order(columns: Mapping[str, Column], kinds: Mapping[str, Kind]) -> DateOrder | None:
    """Return the order of day and month that any of a table's columns of dates shows."""
    dated: Iterable[Column] = (c for key, c in columns.items() if kinds.get(key) is Kind.DATE)
    return dates.shown_order(as_name(cell) for column in dated for cell in column.values)


def _parse(column: Column, kind: Kind, mark: DecimalMark | None, order: DateOrder | None) -> Parsed:
    if kind is Kind.CATEGORY:
        return _categories(column)
    values = _days(column, order) if kind is Kind.DATE else distinct_numbers(column, mark)
    if kind is Kind.BINARY:
        others = np.flatnonzero((values != 0) & (values != 1) & ~np.isnan(values))
        if others.size:
            problem = "is not 0 or 1, but the column is read as binary."
            raise column.error(column.values[others[0]], problem, WrongKind)
    return Parsed(values[column.codes])


def _categories(column: Column) -> Parsed:
    places: dict[str, int] = {}
    names: list[str] = []
    place_of_cell = np.full(len(column.values), np.nan, np.float32)
    for code in np.argsort(-np.bincount(column.codes), kind="stable").tolist():
        if name := as_name(column.values[code]):
            place_of_cell[code] = places.setdefault(spelling_key(name), len(names))
            if len(names) < len(places):
                names.append(name)
    return Parsed(place_of_cell[column.codes], tuple(names))


def _days(column: Column, order: DateOrder | None) -> np.ndarray:
    texts = [as_name(cell) for cell in column.values]
    if order is None:
        for cell, text in zip(column.values, texts, strict=True):
            if dates.depends_on_order(text):
                raise column.error(cell, f"could be either of two dates. {dates.ADVICE}")
    times = dates.parse_dates(texts, order or "day_first")
    for place in np.flatnonzero(np.isnat(times)).tolist():
        if not is_missing(cell := column.values[place]):
            raise column.error(cell, "is not a date. Correct or empty the cell.", WrongKind)
    seconds = times.astype(np.int64)
    return np.where(np.isnat(times), np.nan, seconds / _SECONDS_A_DAY).astype(np.float32)
