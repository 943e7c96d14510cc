"""This module digests the rows of a private site's table.

There, two rows with one digest must be alike in all that is learnt or scored. Otherwise removing
the first would renumber the second, and so could move it to another split. And a file that is
merely saved again must keep its digests, as a changed period is charged for.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from continual.data.names import name_key, spelling_key
from continual.data.schema.layout import Layout
from continual.data.schema.statement import ColumnSchema, Kind
from continual.data.tables.cells import Cell, Column, as_name, as_text
from continual.data.tables.numbers import is_missing
from continual.data.tables.parsing import Parsed
from continual.data.tables.raw import category_places
from continual.data.tables.rows import LabelledRows
from continual.data.tables.splits import person_key, row_digests


def private_digests(
    table: LabelledRows, parsed: Mapping[str, Parsed], layout: Layout, exact_names: bool
) -> np.ndarray:
    """Return each row's digest. An ordinary row without a person gets that of a simulation."""
    schema, columns = layout.schema, layout.schema.by_key
    late = {room.column for room in layout.rooms if room.began_empty} & table.columns.keys()
    early = {
        key: _in_listed_spelling(each, columns[key])
        for key, each in parsed.items()
        if key not in late
    }
    texts = {key: table.columns[key] for key in late}
    for key in late:
        if columns[key].kind is Kind.CATEGORY:
            texts[f"\nmark {key}"] = _written_as(table.columns[key], _overlooked_mark)
    if "text" in table.roles:
        texts["\nexact text"] = _written_as(table.roles["text"], _overlooked_text)
    for key in {*map(name_key, schema.groups)} & table.columns.keys():
        if exact_names:  # only then may a file have two spellings, which may be two groups
            texts[f"\ngroup {key}"] = _written_as(table.columns[key], as_name)
        elif key not in early or columns[key].kind is not Kind.CATEGORY:
            texts[f"\ngroup {key}"] = _written_as(table.columns[key], _group)
    if schema.person:
        texts["\nperson"] = _written_as(table.columns[name_key(schema.person)], _person)
    return row_digests(table, early, texts)


def _in_listed_spelling(parsed: Parsed, column: ColumnSchema) -> Parsed:
    """Return a column's categories with any leading zeros that a spreadsheet has dropped."""
    places = category_places(column, parsed.names)
    names = (
        name if np.isinf(place) else column.categories[int(place)]
        for name, place in zip(parsed.names, places, strict=True)
    )
    return parsed._replace(names=tuple(names))


def _written_as(column: Column, write: Callable[[Cell], str]) -> Column:
    """Return a column with other cells, in hexadecimal so that `row_digests` tidies none away."""
    texts = (write(cell).encode(errors="backslashreplace").hex() for cell in column.values)
    return replace(column, values=list(texts))


def _overlooked_mark(cell: Cell) -> str:
    """Return a cell such as NA, which `row_digests` takes for an empty one, or else no text."""
    return as_text(cell) if is_missing(cell) else ""


def _overlooked_text(cell: Cell) -> str:
    """Return a text that `row_digests` would take for another one, or else no text."""
    return as_text(cell) if as_text(cell) != as_name(cell) else _overlooked_mark(cell)


def _group(cell: Cell) -> str:
    return spelling_key(as_name(cell))


def _person(cell: Cell) -> str:
    return "" if is_missing(cell) else f"id {person_key(cell)}"
