"""This module reads one or more tables with a schema, which it drafts if the run has none."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from continual.data.samples import TRAIN
from continual.data.schema.file import read_schema
from continual.data.schema.layout import Layout
from continual.data.schema.statement import FEATURE_KINDS, Schema
from continual.data.tables import checking
from continual.data.tables.drafting import Calendar, calendar_of, draft_kinds
from continual.data.tables.notes import column_notes
from continual.data.tables.options import TableOptions, settings_to_read_as
from continual.data.tables.parsing import Parsed
from continual.data.tables.raw import raw_samples, table_spec
from continual.data.tables.rows import LabelledRows, Owners
from continual.data.tables.rules import current_rules
from continual.data.tables.split_table import SplitTable, split_table
from continual.data.tables.stages import drafted_layout, schemas_of
from continual.data.types import Dataset, Spec
from faircfl.core.errors import UserError

# These are some rows of a table, and the schema that they are read with.
Pieces = Sequence[tuple[np.ndarray, Schema]]


def read_table(table: LabelledRows, options: TableOptions, owners: Owners, seed: int) -> Dataset:
    """Return the data set of a table that holds all of a run's data."""
    return read_tables(calendar_of(table), options, seed, owners)[table]


def read_entry(table: LabelledRows, options: TableOptions, layout: Layout, seed: int) -> Dataset:
    """Return the data set of one of a site's files, which must fit the layout's schema."""
    split = split_table(table, layout, options, seed)
    checking.check_against(table, split.parsed, layout.schema)
    return _dataset(split, [(np.arange(len(table)), layout.schema)], layout, options)


def read_tables(
    calendar: Calendar, options: TableOptions, seed: int, owners: Owners | None = None
) -> dict[LabelledRows, Dataset]:
    """Return the data set of each of a simulation's tables. They all have one spec.

    Args:
        calendar: the tables' rows by period. A drafted schema has seen no later one than it reads.
        options: how to read them.
        seed: decides the splits.
        owners: those of the only table, or None if the tables are sites' files.
    """
    rules, portions = current_rules(), [portion for period in calendar for portion in period]
    given = rules.users_schema
    if rules.layout is None and options.schema:
        given = read_schema(options.schema)
    may_grow = owners is None or owners.task is not None
    if given:
        start = rules.layout or Layout.first(given, may_grow)
    else:
        start = draft_kinds(calendar, options, owners, rules.layout, may_grow)
    tables = dict.fromkeys(portion.table for portion in portions)
    splits = {table: split_table(table, start, options, seed) for table in tables}

    if given:
        layout = start
        for table, split in splits.items():
            checking.check_against(table, split.parsed, given)
    else:
        layout = drafted_layout(start, calendar, splits, options)
        parsed = {table: split.parsed for table, split in splits.items()}
        checking.check_agreement(parsed, layout.schema, options)
    if not may_grow and rules.layout is None:
        [split] = splits.values()
        layout = replace(layout, rows=int((split.roles == TRAIN).sum()))

    pieces: dict[LabelledRows, list[tuple[np.ndarray, Schema]]] = {table: [] for table in tables}
    for portion, schema in zip(portions, schemas_of(layout, portions, splits), strict=True):
        pieces[portion.table].append((portion.rows, schema))
    return {table: _dataset(splits[table], pieces[table], layout, options) for table in tables}


def read_without_schema(table: LabelledRows, options: TableOptions, seed: int) -> Dataset:
    """Return a real site's file of text alone. Any other table needs the federation's schema."""
    calendar = calendar_of(table)
    if options.text is None or draft_kinds(calendar, options, None, None).schema.has_features:
        raise UserError(
            f"{table.file} is a table, but the schema describes no columns. Draft one with "
            "`faircfl schema FILE... data.label=NAME --output schema.yaml`"
        )
    if stated := current_rules().private_schema:  # nothing is drafted from the rows
        schema = Schema(labels=stated.labels, text=options.text)
        dataset = read_entry(table, options, Layout.first(schema, may_grow=True), seed)
    else:
        dataset = read_tables(calendar, options, seed)[table]
    return replace(dataset, spec=replace(dataset.spec, table=None))


def _dataset(split: SplitTable, pieces: Pieces, layout: Layout, options: TableOptions) -> Dataset:
    table, notes = split.table, column_notes(split.table, split.parsed, layout, options)
    texts = table.texts
    if texts is None and options.encoder is not None:
        raise UserError("data.encoder needs text. Set data.text to the column that holds it.")
    if texts is None and not layout.width:
        raise UserError(
            f"{table.file} has no column to learn from. {' '.join(map(str, notes))} "
            "Name one in data.text, data.numeric or data.categorical."
        )
    features = [n for n, column in layout.schema.columns.items() if column.kind in FEATURE_KINDS]
    if texts is not None and options.encoder is None and features:
        raise UserError(
            f"{table.file} has text and other columns, which a model of words cannot take "
            "together. Set data.encoder to use both, or leave the others out with "
            + settings_to_read_as("ignore", features, options)
        )
    spec, x = table_samples(table, split.parsed, pieces, layout, options)
    samples = table.samples(spec, x, split.digests, notes)
    samples = replace(samples, rows=replace(samples.rows, person=split.persons))
    if current_rules().is_private_site:
        return samples.divided_whole(split.roles)
    return samples.divided(split.roles)


def table_samples(
    table: LabelledRows,
    parsed: Mapping[str, Parsed],
    pieces: Pieces,
    layout: Layout,
    options: TableOptions,
) -> tuple[Spec, np.ndarray]:
    """Return the spec and the raw samples: of the columns, of the text, or of both."""
    x = np.empty((len(table), len(layout.rooms)), np.float32)
    for rows, schema in pieces:
        x[rows] = raw_samples(parsed, rows, layout, schema)
    if (texts := table.texts) is None:
        return table_spec(layout), x
    text_spec, encoded = options.encode_texts(texts)
    is_alone = text_spec.kind == "tokens" or not layout.rooms
    return table_spec(layout, text_spec), encoded if is_alone else np.hstack([x, encoded])
