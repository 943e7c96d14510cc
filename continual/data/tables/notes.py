"""This module tells the user how each of a table's columns was read."""

from collections.abc import Iterator, Mapping

import numpy as np

from continual.data.names import listed, name_key
from continual.data.schema.layout import Layout
from continual.data.schema.statement import FEATURE_KINDS, ColumnSchema, Kind
from continual.data.tables.describing import SHARED_MIN_ROWS
from continual.data.tables.options import TableOptions, settings_to_read_as
from continual.data.tables.parsing import Parsed
from continual.data.tables.person import persons_word
from continual.data.tables.raw import category_places
from continual.data.tables.rows import LabelledRows
from faircfl.core.notes import Note, warning

_HEADINGS = {
    Kind.NUMBER: "Numbers",
    Kind.BINARY: "Binary, as 0 and 1",
    Kind.CATEGORY: "Categories",
    Kind.DATE: "Dates, with their season and weekday",
    Kind.EMPTY: "Left out while they are empty",
    Kind.ROW_ID: "Left out as row ids",
    Kind.FREE_TEXT: "Left out as names or free text (see data.text and data.categorical)",
    Kind.IGNORED: "Left out by data.ignore",
}
_UNVARIED = "Left out while they hardly vary"
_NOT_IN_RUN = "Left out, as the run's schema began without them"
# The user may have expected the model to learn from these columns.
_WARNINGS = (_HEADINGS[Kind.FREE_TEXT], _NOT_IN_RUN)


def column_notes(
    table: LabelledRows, parsed: Mapping[str, Parsed], layout: Layout, options: TableOptions
) -> list[Note]:
    """Return a note on the person, one for each kind of column, and any on lost categories."""
    schema, notes = layout.schema, []
    if schema.person:
        notes.append(_person_note(table, schema.person, options))
    roles = {name_key(name) for name in (schema.person, schema.client, schema.period) if name}
    columns, with_room = schema.by_key, {room.column for room in layout.rooms}
    names: dict[str, list[str]] = {
        each: [] for each in (*_HEADINGS.values(), _UNVARIED, _NOT_IN_RUN)
    }
    for key in sorted(table.columns.keys() - roles):
        name = table.columns[key].name or "the unnamed column"
        if key in parsed and (empty := int(np.isnan(parsed[key].values).sum())):
            name += f" ({empty} empty)"
        is_ignored = options.forced_kinds.get(key) is Kind.IGNORED
        heading = _heading(columns.get(key), key in with_room)
        names[_HEADINGS[Kind.IGNORED] if is_ignored else heading].append(name)
    for heading, own in names.items():
        if own:
            text = f"{heading}: {listed(own, 100)}."
            notes.append(warning(text) if heading in _WARNINGS else Note(text))
    return [*notes, *unlisted_category_notes(table, parsed, layout)]


def _person_note(table: LabelledRows, person: str, options: TableOptions) -> Note:
    """Return the note on the person's column, which is a warning if that was a close guess."""
    text, column = (
        f"Person: {person}. A person's rows stay in one split.",
        table.columns[name_key(person)],
    )
    repeats = len(column.values) < len(table)
    if options.person or persons_word(column) or not repeats:
        return Note(text)
    advice = settings_to_read_as("categorical", [person], options)
    return warning(f"{text} It is no input. If it is a category to learn from, set {advice}")


def _heading(column: ColumnSchema | None, has_room: bool) -> str:
    if column is None or (column.kind in FEATURE_KINDS and not has_room):
        return _NOT_IN_RUN
    if column.kind in FEATURE_KINDS and not column.is_used:
        return _UNVARIED
    return _HEADINGS[column.kind]


def unlisted_category_notes(
    table: LabelledRows, parsed: Mapping[str, Parsed], layout: Layout
) -> Iterator[Note]:
    """Yield a note for each column with unlisted categories. It warns if any of them is common."""
    columns = layout.schema.by_key
    for key, (values, names) in parsed.items():
        counts = np.bincount(values[~np.isnan(values)].astype(int)) if names else np.zeros(0, int)
        unlisted = counts[np.isinf(category_places(columns[key], names))]
        if not unlisted.size:
            continue
        text = f"{unlisted.sum():,} rows have a {table.columns[key].name} that counts as unknown"
        if unlisted.max() < 2 * SHARED_MIN_ROWS:
            yield Note(f"{text}, because it is rare.")
        else:
            yield warning(f"{text}, because the schema does not list it, or has no room for more.")
