"""This module reads a held-out client's rows by a layout in which they had no say."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from continual.data.holding_out import check_held_out
from continual.data.samples import Samples
from continual.data.schema.layout import Layout
from continual.data.tables.cell_array import cells_at
from continual.data.tables.cells import Cells, as_name
from continual.data.tables.notes import unlisted_category_notes
from continual.data.tables.numbers import is_missing
from continual.data.tables.options import TableOptions
from continual.data.tables.reader import table_samples
from continual.data.tables.roles import refuse_look_alikes
from continual.data.tables.rows import LabelledRows
from continual.data.tables.split_table import parse_table
from continual.data.tables.splits import person_key


def cells_apart(
    cells: Cells, options: TableOptions, client_column: str | None, names: Sequence[str]
) -> tuple[Cells, dict[str, Cells]]:
    """Return the table without these clients' rows, and the table of each of them."""
    owners = []
    if client_column:
        clients = cells.column(client_column, "data.client")
        owners = clients.strings(as_name)
        # Once apart, a second spelling would train as another client, or be scored as wrong.
        labels = cells.column(options.label, "data.label")
        if not options.exact_names:
            for column in (clients, labels):
                refuse_look_alikes(column, min_length=2)
    check_held_out(names, set(owners))
    apart = {name: _only(cells, np.array(owners) == name) for name in names}
    return _only(cells, ~np.isin(owners, names)), apart


def refuse_shared_persons(members: Cells, held_out: Cells, person_column: str) -> None:
    """Refuse a held-out client's person whom the model also trains on, through another client."""
    trained, own = (cells.column(person_column, "data.person") for cells in (members, held_out))
    known = {person_key(cell) for cell in trained.values if not is_missing(cell)}
    for cell in own.values:
        if not is_missing(cell) and person_key(cell) in known:
            raise own.error(
                cell,
                "is a person with rows at a held-out client and at one that trains. Keep each "
                "person on one side, or if each client numbers its own, make the ids distinct.",
            )


def held_out_samples(table: LabelledRows, layout: Layout, options: TableOptions) -> Samples:
    """Return all of a table's rows as samples."""
    parsed = parse_table(table, layout, options)
    pieces = [(np.arange(len(table)), layout.schema)]
    spec, x = table_samples(table, parsed, pieces, layout, options)
    return table.samples(spec, x, None, [*unlisted_category_notes(table, parsed, layout)])


def _only(cells: Cells, is_kept: np.ndarray) -> Cells:
    """Return the table as if its file had no other rows, which also orders each column's values."""
    columns = {}
    for key, column in cells.columns.items():
        codes, used = pd.factorize(column.codes[is_kept])
        values, lines = cells_at(column.values, used), column.lines[is_kept]
        columns[key] = replace(column, values=values, codes=codes.astype(np.int32), lines=lines)
    return replace(cells, columns=columns)
