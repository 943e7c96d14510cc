"""This module reads a new table's columns by the schema that a model carries."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from continual.data.names import listed
from continual.data.schema.layout import Layout
from continual.data.schema.statement import ColumnSchema, Kind
from continual.data.tables.cells import Cells, Column, as_name
from continual.data.tables.parsing import parse_columns, shown_date_order
from continual.data.tables.quantiles import typical_value
from continual.data.tables.raw import raw_samples
from faircfl.core.notes import Note, warning
from faircfl.inference.inputs import FileOptions

FAR = 3  # times the distance between a number's outer quantiles, beyond one of them


class ReadColumns(NamedTuple):
    """These are the raw samples of a table's columns, with what a reader should know of them.

    Attributes:
        x: the raw samples.
        notes: the notes on the whole table.
        row_notes: for each row, the cells that the model could not use, or else no text.
        is_blank: for each row, whether it has no filled cell that the model could use.
    """

    x: np.ndarray
    notes: list[Note]
    row_notes: list[str] | None = None
    is_blank: np.ndarray | None = None


def read_by_schema(cells: Cells, layout: Layout, options: FileOptions) -> ReadColumns:
    """Return the raw samples of a table that has every column which the schema uses."""
    schema, described = layout.schema, layout.schema.by_key
    places = {room.column: at for at, room in enumerate(layout.rooms)}
    kinds = {key: described[key].kind for key in places if described[key].is_used}
    order = options.dates or shown_date_order(cells.columns, kinds) or schema.dates
    advice = "The model was trained on this column in another form."
    parsed = parse_columns(cells.columns, kinds, options.decimal, order, lambda _: advice)
    rows = np.arange(len(next(iter(cells.columns.values())).codes))
    x = raw_samples(parsed, rows, layout)

    notes, row_notes, is_blank = list[Note](), np.full(len(rows), "", object), np.ones(len(x), bool)
    for key in kinds:
        column, room, values = cells.columns[key], layout.rooms[places[key]], parsed[key].values
        is_empty = np.isnan(values)
        is_unknown = ~is_empty & np.isinf(x[:, places[key]]) & (kinds[key] is Kind.CATEGORY)
        is_blank &= is_empty | is_unknown
        is_lost = is_empty & (not room.marks(described[key]))
        row_notes[is_lost] += f"{column.name} is empty, which it never was in training; "
        row_notes[is_unknown] += _unknown_notes(column)[column.codes[is_unknown]]
        is_far = _is_far(described[key], values)
        row_notes[is_far] += f"{column.name} is far from any in training; "
        notes += _column_notes(column, is_empty, is_lost, is_unknown)
        notes += _unit_notes(column, described[key], values, is_far)
    return ReadColumns(x, notes, [text.removesuffix("; ") for text in row_notes], is_blank)


def _unknown_notes(column: Column) -> np.ndarray:
    texts = [
        f"{column.name} {as_name(cell)[:60]} is unknown to the model; " for cell in column.values
    ]
    return np.array(texts, object)


def _is_far(column: ColumnSchema, values: np.ndarray) -> np.ndarray:
    if column.kind is not Kind.NUMBER or len(column.quantiles) < 2:
        return np.zeros(len(values), bool)
    low, high = column.quantiles[0], column.quantiles[-1]
    return (values < low - FAR * (high - low)) | (values > high + FAR * (high - low))


def _column_notes(
    column: Column, is_empty: np.ndarray, is_lost: np.ndarray, is_unknown: np.ndarray
) -> Iterator[Note]:
    if is_empty.all() and len(is_empty) > 1:
        yield warning(f"Every cell of {column.name} is empty.")
    elif is_lost.any():
        yield warning(
            f"{is_lost.sum():,} rows have an empty {column.name}, which training never saw. It "
            "counts as unknown."
        )
    if is_unknown.any():
        names = (as_name(column.values[code]) for code in np.unique(column.codes[is_unknown]))
        yield warning(
            f"{is_unknown.sum():,} rows have a {column.name} that the model does not know, which "
            f"counts as none of those that it does: {listed(names, 5)}."
        )


def _unit_notes(
    column: Column, described: ColumnSchema, values: np.ndarray, is_far: np.ndarray
) -> Iterator[Note]:
    typical = typical_value(values) if described.range else None
    low, high = described.range or (0, 0)
    if typical is not None and not low <= typical <= high:
        yield warning(
            f"Most of {column.name} is outside its range of {low:g} to {high:g}. Check its units."
        )
    elif is_far.any():
        yield warning(
            f"{is_far.sum():,} rows have a {column.name} far from any in training. Check its units."
        )
