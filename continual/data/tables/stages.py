"""A simulation's own schema grows in stages, so that no period is read with hindsight."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from continual.data.names import name_key
from continual.data.samples import TRAIN
from continual.data.schema.layout import Extent, Layout, Stage
from continual.data.schema.statement import ColumnSchema, Kind, Schema
from continual.data.tables.describing import Describer, own_min_rows
from continual.data.tables.drafting import Calendar, Portion, with_labels, with_later_kinds
from continual.data.tables.options import TableOptions
from continual.data.tables.rows import LabelledRows
from continual.data.tables.rules import current_rules
from continual.data.tables.split_table import SplitTable
from continual.data.tables.splits import digest_of

Splits = Mapping[LabelledRows, SplitTable]


def drafted_layout(
    start: Layout, calendar: Calendar, splits: Splits, options: TableOptions
) -> Layout:
    """Return the layout whose schema describes the training rows of every period.

    Args:
        start: what `draft_kinds` gave. A resumed run's has stages, whose periods add nothing.
        calendar: the tables' rows by period.
        splits: those tables, parsed and split.
        options: how they are read.
    """
    layout, stages = start, list(start.stages)
    schema = _before_new_periods(start)
    known = {digest for stage in stages for digest in stage.digests}
    describer = Describer(vouched=[name_key(name) for name in options.numeric])
    for period in calendar:
        digests = [_digest(portion, splits) for portion in period]
        new = [portion for portion, d in zip(period, digests, strict=True) if d not in known]
        schema = with_later_kinds(schema, new, start.schema)
        for table, rows, _ in period:
            split = splits[table]
            describer.add(split.parsed, rows[split.roles[rows] == TRAIN], schema)
        if not new:
            continue
        room = {each.column: each.categories for each in layout.rooms} if stages else {}
        min_rows = max(own_min_rows(describer.rows), current_rules().min_count)
        schema = describer.describe(with_labels(schema, new), min_rows, room)
        if not stages:
            layout = Layout.first(schema, start.may_grow)
        names = tuple(dict.fromkeys(portion.period for portion in new))
        _add_stage(stages, schema, names, tuple(d for d in digests if d not in known))
    return replace(layout, schema=schema, stages=tuple(stages))


def schemas_of(layout: Layout, portions: Sequence[Portion], splits: Splits) -> Iterator[Schema]:
    """Yield the schema that each portion is read with, which is that of its stage."""
    schemas: dict[str, Schema] = {}
    for stage in layout.stages:
        schemas |= dict.fromkeys(stage.digests, layout.schema_at(stage))
    for portion in portions:
        yield schemas[_digest(portion, splits)] if schemas else layout.schema


def _before_new_periods(start: Layout) -> Schema:
    """Return the schema without the kinds that `draft_kinds` has found in periods still to come."""
    if start.stages:
        extents = start.stages[-1].extents.items()
        empty = [key for key, extent in extents if extent.kind is Kind.EMPTY]
    else:
        empty = [room.column for room in start.rooms if room.began_empty]
    return start.schema.with_columns(dict.fromkeys(empty, ColumnSchema(kind=Kind.EMPTY)))


def _add_stage(
    stages: list[Stage], schema: Schema, periods: tuple[str, ...], digests: tuple[str, ...]
) -> None:
    """Append a stage, or lengthen the last one if the schema has not grown since."""
    extents = {key: Extent.of(column) for key, column in schema.by_key.items()}
    if stages and stages[-1].extents == extents:
        last = stages.pop()
        periods, digests = (*last.periods, *periods), (*last.digests, *digests)
    stages.append(Stage(periods, digests, extents))


def _digest(portion: Portion, splits: Splits) -> str:
    return digest_of(splits[portion.table].digests[portion.rows])
