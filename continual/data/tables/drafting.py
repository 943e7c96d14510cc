"""This module drafts a schema's roles and kinds. `describing` then adds the columns' values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from continual.data.names import name_key, natural_key
from continual.data.schema.layout import Layout
from continual.data.schema.statement import ColumnSchema, Kind, Schema
from continual.data.splitting import rows_by_value
from continual.data.tables.kinds import has_id_heading, infer_kind, sample_rows
from continual.data.tables.options import TableOptions
from continual.data.tables.parsing import shown_date_order
from continual.data.tables.person import find_person, persons_word
from continual.data.tables.rows import NO_OWNERS, LabelledRows, Owners

_ROWS_TO_JUDGE_IDS = 100


class Portion(NamedTuple):
    """A portion is the rows that one table has in one period, and that period's name."""

    table: LabelledRows
    rows: np.ndarray
    period: str


# A calendar has all the tables' portions of each period, from the first period on.
Calendar = Sequence[Sequence[Portion]]


def whole(table: LabelledRows, period: str = "") -> Portion:
    """Return all of a table's rows as one portion."""
    return Portion(table, np.arange(len(table)), period)


def calendar_of(table: LabelledRows) -> Calendar:
    """Return one table's periods. Without a column of them, it has one."""
    if table.split.task is None:
        return [[whole(table)]]
    periods = rows_by_value(table.split.task).items()
    return [[Portion(table, rows, table.tasks[number])] for number, rows in periods]


def draft_kinds(
    calendar: Calendar,
    options: TableOptions,
    owners: Owners | None,
    stored: Layout | None,
    may_grow: bool = True,
) -> Layout:
    """Return a layout that is enough to parse the tables by.

    The first period in which a column is filled decides its kind.

    Args:
        calendar: the tables' rows by period.
        options: how to read them.
        owners: their columns of clients and periods, if they have any.
        stored: the layout of a run that is being resumed, whose kinds are kept.
        may_grow: whether later periods may come.
    """
    layout = stored
    if layout is None:
        first = _first_schema(calendar, options, owners or NO_OWNERS, may_grow)
        layout = Layout.first(first, may_grow)
    schema = layout.schema
    for period in calendar if layout.may_grow else ():
        schema = with_later_kinds(schema, period)
    kinds = {key: column.kind for key, column in schema.by_key.items()}
    tables = dict.fromkeys(portion.table for period in calendar for portion in period)
    orders = (shown_date_order(table.columns, kinds) for table in tables)
    order = schema.dates or options.dates or next(filter(None, orders), None)
    return replace(layout, schema=schema.model_copy(update={"dates": order}))


def with_later_kinds(
    schema: Schema, period: Sequence[Portion], settled: Schema | None = None
) -> Schema:
    """Return the schema with a kind for each column that was empty until this period.

    If the kinds were `settled` already, the period says only which columns now have theirs.
    """
    empty = (key for key, column in schema.by_key.items() if column.kind is Kind.EMPTY)
    kinds = {key: _kind_in(period, key) for key in empty}
    filled = [key for key, kind in kinds.items() if kind is not Kind.EMPTY]
    kinds = {key: settled.by_key[key].kind if settled else kinds[key] for key in filled}
    return schema.with_columns({key: ColumnSchema(kind=kind) for key, kind in kinds.items()})


def with_new_columns(schema: Schema, period: Sequence[Portion], options: TableOptions) -> Schema:
    """Return the schema with the columns that this period is the first to have."""
    roles = (schema.person, schema.client, schema.period)
    known = {*schema.by_key, *(name_key(name) for name in roles if name is not None)}
    names = {key: c.name for table, _, _ in period for key, c in table.columns.items()}
    new = {
        name: ColumnSchema(kind=options.forced_kinds.get(key) or _kind_in(period, key))
        for key, name in names.items()
        if key not in known
    }
    return schema.model_copy(update={"columns": schema.columns | new})


def with_labels(schema: Schema, period: Sequence[Portion]) -> Schema:
    """Return the schema with those of a period's labels that it lacks."""
    found = {table.classes[y] for table, rows, _ in period for y in np.unique(table.split.y[rows])}
    new = sorted(found.difference(schema.labels), key=natural_key)
    return schema.model_copy(update={"labels": (*schema.labels, *new)})


def person_of(period: Sequence[Portion], options: TableOptions, may_grow: bool) -> str | None:
    """Return the key of the person's column, as the period's largest table shows it."""
    table, rows, _ = max(period, key=lambda portion: len(portion.rows))
    # An id may repeat in neighbouring rows or in distant ones, so the sample has both.
    rows = np.union1d(sample_rows(rows), rows[: len(sample_rows(rows))])
    forced = options.forced_kinds
    columns = {
        key: column.take(rows)
        for key, column in table.columns.items()
        if forced.get(key, Kind.IGNORED) is Kind.IGNORED
    }
    kinds = {key: infer_kind(column) for key, column in columns.items()}
    return find_person(columns, kinds, table.split.y[rows], may_grow)


def _first_schema(
    calendar: Calendar, options: TableOptions, owners: Owners, may_grow: bool
) -> Schema:
    period, opening = calendar[0], _opening(calendar)
    roles = period[0].table.roles
    person = name_key(options.person) if options.person else person_of(opening, options, may_grow)
    people = (table.columns[person].name for table, _, _ in period if person in table.columns)
    schema = Schema(
        label=roles["label"].name,
        person=next(people, None),
        client=roles["client"].name if owners.client else None,
        period=roles["task"].name if owners.task else None,
        period_length=owners.period,
        groups=options.groups,
        text=options.text,
    )
    schema = with_new_columns(schema, period, options)
    ids = [name_key(name) for name in schema.columns if has_id_heading(name)]
    judged = [key for key in ids if key not in options.forced_kinds]
    return schema.with_columns(
        {
            key: ColumnSchema(kind=_kind_in(opening, key))
            for key in judged
            if schema.by_key[key].kind is not Kind.EMPTY
        }
    )


def _opening(calendar: Calendar) -> list[Portion]:
    """Return the rows of the first periods, as many as it takes to tell an id from a category."""
    rows: dict[LabelledRows, list[np.ndarray]] = {}
    for period in calendar:
        for table, own, _ in period:
            rows.setdefault(table, []).append(own)
        if sum(len(own) for each in rows.values() for own in each) >= _ROWS_TO_JUDGE_IDS:
            break
    return [Portion(table, np.sort(np.concatenate(each)), "") for table, each in rows.items()]


def _kind_in(period: Sequence[Portion], key: str) -> Kind:
    """Return the kind that most of a period's rows show, among the tables that fill the column."""
    votes: Counter[Kind] = Counter()
    for table, rows, _ in period:
        if key in table.columns:
            column = table.columns[key]
            kind = infer_kind(column.take(sample_rows(rows)))
            if kind is Kind.EMPTY:  # the sample may have missed a few filled cells
                kind = infer_kind(column.take(rows))
            if kind is not Kind.EMPTY and persons_word(column.take(sample_rows(rows))):
                kind = Kind.ROW_ID  # another column is the person's, and this is no input either
            votes[kind] += len(rows)
    del votes[Kind.EMPTY]
    return votes.most_common(1)[0][0] if votes else Kind.EMPTY
