"""This module checks a table against a schema, so that nothing is trained on a misreading."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from continual.data.names import listed, name_key
from continual.data.schema.layout import Layout
from continual.data.schema.statement import ColumnSchema, Kind, Schema
from continual.data.tables.cells import Column
from continual.data.tables.describing import MOST_CATEGORIES, SHARED_MIN_ROWS, with_quantiles_of
from continual.data.tables.numbers import is_missing
from continual.data.tables.options import TableOptions, settings_to_read_as
from continual.data.tables.parsing import Parsed
from continual.data.tables.quantiles import typical_value
from continual.data.tables.raw import category_places
from continual.data.tables.rows import LabelledRows
from faircfl.core.errors import UserError

_ANSWERS = ({"yes", "y", "true", "1"}, {"no", "n", "false", "0"})
HOW_TO_APPEND = (
    "If the file is right, append to the schema with `faircfl schema FILE data.schema=SCHEMA "
    "--output NEW`, and begin or resume the run with data.schema=NEW"
)


def require_columns(table: LabelledRows, layout: Layout, options: TableOptions) -> None:
    """Refuse a table that lacks the person's column, or any feature that did not begin empty."""
    schema = layout.schema
    needed = [room.column for room in layout.rooms if not room.began_empty]
    needed += [name_key(schema.person)] if schema.person else []
    if missing := [key for key in needed if key not in table.columns]:
        known = {*schema.by_key, name_key(schema.person or "")}
        new = [column.name for key, column in table.columns.items() if key not in known]
        ignoring = settings_to_read_as("ignore", missing, options)
        raise UserError(
            f"The columns of {table.file} differ from the schema's. New: {listed(new) or 'none'}. "
            f"Missing: {listed(missing, 30)}. Make them match, even if a column stays empty, or "
            f"draft without the missing ones, with {ignoring}"
        )


def check_against(table: LabelledRows, parsed: Mapping[str, Parsed], schema: Schema) -> None:
    """Refuse a table that does not fit a schema which was drafted without it."""
    if names := _outside_their_ranges(parsed, schema):
        raise _other_units(table, names, schema, "widen or remove the range in the schema")
    _check_values(table, parsed, schema)


def check_agreement(
    tables: Mapping[LabelledRows, Mapping[str, Parsed]], schema: Schema, options: TableOptions
) -> None:
    """Refuse the tables behind a drafted schema if they disagree on units or labels."""
    if not options.exact_names:
        _refuse_two_codings(tables)
    if len(tables) == 1 and not options.schema:  # its numbers may drift as they like
        return
    for table, parsed in tables.items():
        if names := _outside_their_ranges(parsed, schema):
            advice = f"say so from the start, with {settings_to_read_as('numeric', names, options)}"
            raise _other_units(table, names, schema, advice)


def _check_values(table: LabelledRows, parsed: Mapping[str, Parsed], schema: Schema) -> None:
    """Refuse a table that holds what a schema cannot describe, naming every such column."""
    problems = []
    if unlisted := [label for label in table.classes if label not in schema.labels]:
        problems.append(
            f"column {schema.label!r} has the labels {listed(unlisted, 5)}, and the schema has "
            f"{listed(schema.labels)}"
        )
    for key, column in schema.by_key.items():
        if key in table.columns:
            found = _undescribed(column, table.columns[key], parsed.get(key))
            problems += [f"column {table.columns[key].name!r} {problem}" for problem in found]
    if problems:
        raise UserError(
            f"{table.file} does not fit the schema: {'; '.join(problems)}. {HOW_TO_APPEND}"
        )


def _outside_their_ranges(parsed: Mapping[str, Parsed], schema: Schema) -> list[str]:
    """Return the names of the columns whose typical value is not in their range."""
    names = []
    for name, column in schema.columns.items():
        if column.range and name_key(name) in parsed:
            typical, (low, high) = typical_value(parsed[name_key(name)].values), column.range
            if typical is not None and not low <= typical <= high:
                names.append(name)
    return names


def _other_units(table: LabelledRows, names: list[str], schema: Schema, advice: str) -> UserError:
    problems = []
    for name in names:
        low, high = schema.columns[name].range or (0, 0)
        problems.append(f"most of column {name!r} is outside its range of {low:g} to {high:g}")
    return UserError(
        f"{table.file} does not fit the schema: {'; '.join(problems)}. Check that the units are "
        f"the same. If they are, {advice}"
    )


def _refuse_two_codings(tables: Iterable[LabelledRows]) -> None:
    """Refuse labels that write one answer in two ways, such as yes and 1."""
    where = {label: table for table in tables for label in table.classes}
    if not all(any(label.casefold() in words for words in _ANSWERS) for label in where):
        return
    for words in _ANSWERS:
        first, *others = [label for label in where if label.casefold() in words] or [""]
        if others:
            table = where[others[0]]
            raise UserError(
                f"{table.file}, column {table.roles['label'].name!r}: the label {others[0]!r} "
                f"seems to mean the same as {first!r} in {where[first].file}. Write them alike, or "
                "set data.exact_names=true to keep them apart."
            )


def _undescribed(column: ColumnSchema, cells: Column, parsed: Parsed | None) -> Iterator[str]:
    """Yield what a draft would append, if without it most of the column would be lost."""
    if column.kind is Kind.EMPTY:
        filled = sum(rows for cell, rows in cells.value_counts().items() if not is_missing(cell))
        if filled >= SHARED_MIN_ROWS:
            yield "is filled, and the schema has it as empty"
    elif parsed and column.kind is Kind.NUMBER and not column.varies:
        if len(with_quantiles_of(parsed.values, column, SHARED_MIN_ROWS)) > 1:
            yield "varies, and the schema has no quantiles for it"
    elif parsed and column.kind is Kind.CATEGORY and len(column.categories) < MOST_CATEGORIES:
        places = parsed.values[~np.isnan(parsed.values)].astype(int)
        counts = np.bincount(places, minlength=len(parsed.names))
        is_lost = np.isinf(category_places(column, parsed.names)) & (counts >= SHARED_MIN_ROWS)
        if 2 * counts[is_lost].sum() > counts.sum():
            lost = [name for name, each in zip(parsed.names, is_lost, strict=True) if each]
            yield f"is mostly {listed(lost, 5)}, and the schema has {listed(column.categories, 5)}"
