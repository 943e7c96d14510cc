"""This module gives an old run the features that it began with, and keeps its learnt splits."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from continual.data.fingerprints import embedded_columns, row_checksums
from continual.data.names import listed
from continual.data.schema.statement import Kind
from continual.data.tables.drafting import calendar_of, person_of
from continual.data.tables.hashed.categories import category_columns, non_category_positions
from continual.data.tables.hashed.features import Block, column_blocks, gather_features, joined_spec
from continual.data.tables.options import TableOptions
from continual.data.tables.parsing import parse_columns
from continual.data.tables.rows import LabelledRows
from continual.data.tables.rules import HashedReading, StoredKinds
from continual.data.tables.splits import row_digests, split_roles
from continual.data.types import Dataset, Spec
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

_HEADINGS = {
    Kind.NUMBER: "Numbers, standardised",
    Kind.BINARY: "Binary, as 0 and 1",
    Kind.CATEGORY: "Categories, hashed",
    None: "Left out, as the run began without them",
}


def hashed_reading(spec: Spec, shuffled_tasks: int) -> HashedReading:
    """Return how an old run must read its tables, as its model's spec shows."""
    scaled, categories = set(spec.scaled), category_columns(spec)
    kinds: StoredKinds = dict.fromkeys(categories, "CATEGORY")
    embedded = set(embedded_columns(spec))
    for position in non_category_positions(spec):
        if position not in embedded:
            kinds[spec.columns[position]] = "NUMBER" if position in scaled else "BINARY"
    width = next((place.stop - place.start for place in categories.values()), 0)
    return HashedReading(kinds, width, shuffled_tasks)


def read_hashed(
    table: LabelledRows,
    options: TableOptions,
    reading: HashedReading,
    seeds: tuple[int, int],
    first_task: int = 1,
) -> Dataset:
    """Return a table's data set.

    Args:
        table: the table.
        options: how to read it.
        reading: what the run has settled.
        seeds: that of the shuffle which split its learnt tasks, and the run's, for later ones.
        first_task: the number of the table's first task, which for a site's file is its place.
    """
    kinds = {key: Kind[name] for key, name in reading.kinds.items()}
    if missing := [key for key in kinds if key not in table.columns]:
        raise UserError(f"{table.file} lacks columns that the run takes: {listed(missing, 30)}.")
    columns, texts = {key: table.columns[key] for key in kinds}, table.texts
    blocks = list(column_blocks(columns, kinds, options.decimal, reading.width))
    if texts is not None:
        blocks.append(Block(*options.encode_texts(texts), codes=np.arange(len(texts))))
    is_text_alone = texts is not None and len(blocks) == 1
    spec = blocks[0].spec if is_text_alone else joined_spec(block.spec for block in blocks)
    checksums = row_checksums(map(str.encode, texts)) if texts and options.encoder else None
    samples = table.samples(spec, table.split.x, checksums, _kind_notes(table, kinds))

    roles = samples.shuffled_roles(seeds[0])
    is_later = first_task - 1 + _task_numbers(table) > reading.shuffled_tasks
    if is_later.any():
        roles[is_later] = _hashed_roles(table, options, kinds, seeds[1])[is_later]
    dataset = samples.divided(roles)
    # The features can be 30 times the size of the cells, so they are made only now.
    train, validation, test = (
        replace(s, x=blocks[0].values[s.x] if is_text_alone else gather_features(blocks, s.x))
        for s in (dataset.train, dataset.validation, dataset.test)
    )
    return replace(dataset, train=train, validation=validation, test=test)


def _task_numbers(table: LabelledRows) -> np.ndarray:
    """Return the place of each row's period among those of its client, from 1."""
    tasks, clients = table.split.task, table.split.client
    if tasks is None:
        return np.ones(len(table), int)
    owners = np.zeros(len(table)) if clients is None else clients
    return pd.Series(tasks).groupby(owners).rank(method="dense").to_numpy(int)


def _hashed_roles(
    table: LabelledRows, options: TableOptions, kinds: Mapping[str, Kind], seed: int
) -> np.ndarray:
    parsed = parse_columns(table.columns, kinds, options.decimal, None, lambda _: "")
    key = person_of(calendar_of(table)[0], options, may_grow=True)
    person = table.columns[key] if key else None
    return split_roles(table, row_digests(table, parsed, {}), person, seed)


def _kind_notes(table: LabelledRows, kinds: Mapping[str, Kind]) -> list[Note]:
    notes = []
    for kind, heading in _HEADINGS.items():
        names = [c.name for key, c in sorted(table.columns.items()) if kinds.get(key) is kind]
        if names:
            notes.append(Note(f"{heading}: {listed(names, 100)}."))
    return notes
