"""This module takes a table through the steps that need only its columns' kinds."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from continual.data.names import name_key
from continual.data.schema.layout import Layout
from continual.data.schema.statement import Kind, Schema
from continual.data.tables.cells import Column
from continual.data.tables.checking import require_columns
from continual.data.tables.numbers import is_missing, is_number, is_truth, refuse_two_marks
from continual.data.tables.options import TableOptions, settings_to_read_as
from continual.data.tables.parsing import Parsed, parse_columns, shown_date_order
from continual.data.tables.private_digests import private_digests
from continual.data.tables.rows import LabelledRows
from continual.data.tables.rules import current_rules
from continual.data.tables.splits import row_digests, split_roles, units_of


@dataclass(frozen=True)
class SplitTable:
    """This is a table whose cells are parsed, and whose rows are assigned to their splits.

    Attributes:
        table: the table.
        parsed: the columns that the run has room for, by key.
        digests: each row's, as `row_digests` gives them.
        roles: each row's split, as `split_roles` gives them.
        persons: each row's, as `Split.person` has them, if the schema names a column for them.
    """

    table: LabelledRows
    parsed: dict[str, Parsed]
    digests: np.ndarray
    roles: np.ndarray
    persons: np.ndarray | None


def split_table(
    table: LabelledRows, layout: Layout, options: TableOptions, seed: int
) -> SplitTable:
    """Parse a table by a layout's kinds, and split its rows."""
    parsed = parse_table(table, layout, options)
    person = table.columns[name_key(layout.schema.person)] if layout.schema.person else None
    if current_rules().is_private_site:
        digests = private_digests(table, parsed, layout, options.exact_names)
    else:
        digests = _digests(table, parsed, layout, person)
    roles = split_roles(table, digests, person, seed)
    return SplitTable(table, parsed, digests, roles, units_of(digests, person) if person else None)


def _digests(
    table: LabelledRows, parsed: dict[str, Parsed], layout: Layout, person: Column | None
) -> np.ndarray:
    # A column that began empty may get its kind later, which must not move the earlier rows.
    late = {room.column for room in layout.rooms if room.began_empty}
    early = {key: each for key, each in parsed.items() if key not in late}
    as_text = {key: table.columns[key] for key in late & table.columns.keys()}
    return row_digests(table, early, as_text | ({"\nperson": person} if person else {}))


def parse_table(table: LabelledRows, layout: Layout, options: TableOptions) -> dict[str, Parsed]:
    """Return the parsed columns that a layout has room for, by key."""
    require_columns(table, layout, options)
    schema, columns = layout.schema, layout.schema.by_key
    kinds = {room.column: columns[room.column].kind for room in layout.rooms}
    order = options.dates or shown_date_order(table.columns, kinds) or schema.dates
    if current_rules().is_private_site:
        # What a cell shows then holds for the whole file, so a row that shows otherwise is refused.
        order = options.dates or schema.dates or order
        if options.decimal is None:
            refuse_two_marks(c for key, c in table.columns.items() if kinds.get(key) is Kind.NUMBER)
    advise = partial(_advice_on_kinds, schema, options)
    return parse_columns(table.columns, kinds, options.decimal, order, advise)


def _advice_on_kinds(schema: Schema, options: TableOptions, columns: list[Column]) -> str:
    """Say how else to read columns that have cells of the wrong kind."""
    if options.schema or current_rules().users_schema:
        return "Correct the file, or give a new run a schema with other kinds."
    names = [column.name for column in columns]
    are_binary = all(schema.by_key[name_key(name)].kind is Kind.BINARY for name in names)
    holds_numbers = are_binary and all(_holds_no_words(column) for column in columns)
    wider = "numeric" if holds_numbers else "categorical"
    how = "start a new run with" if current_rules().layout else "add"
    which, them = ("the column", "it") if len(names) == 1 else ("these columns", "them")
    return (
        f"To read {which} as {wider}, {how} {settings_to_read_as(wider, names, options)} or "
        f"to leave {them} out, {settings_to_read_as('ignore', names, options)}"
    )


def _holds_no_words(column: Column) -> bool:
    return all(is_missing(cell) or is_truth(cell) or is_number(cell) for cell in column.values)
