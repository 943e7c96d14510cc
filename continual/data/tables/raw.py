"""This module makes raw samples from parsed cells; `schema.inputs` describes their form."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from continual.data.names import spelling_key
from continual.data.schema.layout import Layout, Room
from continual.data.schema.statement import ColumnSchema, Kind, Schema
from continual.data.tables.parsing import Parsed
from continual.data.tables.rules import current_rules
from continual.data.types import Spec

UNKNOWN = np.float32(np.inf)  # a filled cell that the schema cannot describe


def table_spec(layout: Layout, text: Spec | None = None) -> Spec:
    """Return the spec of a table's samples. `text` is that of its words, or of their embedding."""
    names = tuple(room.column for room in layout.rooms)
    if text is None:
        return Spec("vector", (layout.width,), columns=names, table=layout)
    if text.kind == "tokens":
        return Spec("tokens", text.shape, vocabulary=text.vocabulary, table=layout)
    return Spec(
        "vector",
        (layout.width + text.shape[0],),
        scaled=tuple(len(names) + position for position in text.scaled),
        columns=(*names, *text.columns),
        table=layout,
    )


def raw_samples(
    parsed: Mapping[str, Parsed], rows: np.ndarray, layout: Layout, stage: Schema | None = None
) -> np.ndarray:
    """Return the raw samples of some rows.

    Args:
        parsed: the table's columns. One that is not among them counts as empty.
        rows: the rows' numbers.
        layout: the run's layout.
        stage: an earlier stage of its schema. The samples then give the inputs that they gave at
            that stage, because they leave out what it could not describe.
    """
    final = layout.schema.by_key
    columns = stage.by_key if stage else final
    x = np.full((len(rows), len(layout.rooms)), np.nan, np.float32)
    for place, room in enumerate(layout.rooms):
        column, values = columns[room.column], x[:, place]
        if room.column in parsed and column.kind is not Kind.EMPTY:
            values[:] = _values(parsed[room.column], rows, column)
        if column != final[room.column]:
            _hide_undescribed(values, column, room)
    return x


def category_places(column: ColumnSchema, names: Sequence[str]) -> np.ndarray:
    """Return the place of each of a file's categories in the schema, or else `UNKNOWN`."""
    places = {spelling_key(name): place for place, name in enumerate(column.categories)}
    # A spreadsheet may have dropped all leading zeros. A private site judges each cell alone.
    if current_rules().is_private_site or not any(map(_has_leading_zero, names)):
        padded = {key: place for key, place in places.items() if _has_leading_zero(key)}
        meanings = Counter(_without_zeros(key) for key in padded)
        places = {
            _without_zeros(key): place
            for key, place in padded.items()
            if meanings[_without_zeros(key)] == 1
        } | places
    return np.array([places.get(spelling_key(name), UNKNOWN) for name in names], np.float32)


def _values(parsed: Parsed, rows: np.ndarray, column: ColumnSchema) -> np.ndarray:
    values = parsed.values[rows]
    if column.kind is Kind.CATEGORY:
        is_filled = ~np.isnan(values)
        values[is_filled] = category_places(column, parsed.names)[values[is_filled].astype(int)]
    return values


def _hide_undescribed(values: np.ndarray, column: ColumnSchema, room: Room) -> None:
    """Replace, in place, the values that give no input until the column's description grows."""
    if not column.varies:
        values[~np.isnan(values)] = UNKNOWN
    if room.marks(column):
        return
    if room.began_empty:
        values[:] = np.nan
    else:
        values[np.isnan(values)] = UNKNOWN


def _has_leading_zero(name: str) -> bool:
    return len(name) > 1 and name.startswith("0") and name.isdecimal()


def _without_zeros(digits: str) -> str:
    return digits.lstrip("0") or "0"
