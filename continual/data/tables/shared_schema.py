"""This module drafts the schema that a federation shares, from whole files."""

from collections import Counter
from collections.abc import Sequence

from continual.data.names import name_key
from continual.data.schema.layout import Layout
from continual.data.schema.statement import Schema
from continual.data.tables import checking
from continual.data.tables.describing import SHARED_MIN_ROWS, Describer
from continual.data.tables.drafting import (
    draft_kinds,
    whole,
    with_labels,
    with_later_kinds,
    with_new_columns,
)
from continual.data.tables.options import TableOptions
from continual.data.tables.rows import LabelledRows, Owners
from continual.data.tables.split_table import parse_table
from faircfl.core.limits import MAX_GROUPS


def draft_schema(
    tables: Sequence[LabelledRows], options: TableOptions, owners: Owners, earlier: Schema | None
) -> Schema:
    """Return a schema that describes these tables, with rounded numbers and no rare category.

    Args:
        tables: the files.
        options: how to read them.
        owners: their columns of clients and periods.
        earlier: a schema to append to, if there is one.
    """
    portions = [whole(table) for table in tables]
    if earlier is None:
        layout = draft_kinds([portions], options, owners, stored=None)
    else:
        schema = with_new_columns(with_later_kinds(earlier, portions), portions, options)
        layout = Layout.first(schema, may_grow=True)
    schema = with_labels(layout.schema, portions)
    parsed = {table: parse_table(table, layout, options) for table in tables}
    describer = Describer(vouched=[name_key(name) for name in options.numeric])
    for table, rows, _ in portions:
        describer.add(parsed[table], rows, schema)
    schema = describer.describe(schema, SHARED_MIN_ROWS, room={})
    checking.check_agreement(parsed, schema, options)
    return _with_group_names(schema, tables)


def _with_group_names(schema: Schema, tables: Sequence[LabelledRows]) -> Schema:
    """Append the groups that have enough rows not to be a slip, or to name one person."""
    with_groups = (table.split.group for table in tables if table.split.group is not None)
    rows = Counter(name for groups in with_groups for name in groups.tolist())
    common = {name for name, count in rows.items() if name and count >= SHARED_MIN_ROWS}
    names = (*schema.group_names, *sorted(common.difference(schema.group_names)))
    return schema.model_copy(update={"group_names": names[:MAX_GROUPS]})
