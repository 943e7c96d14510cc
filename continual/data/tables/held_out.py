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
from continual.data.tables.options import TableOptions
from continual.data.tables.reader import table_samples
from continual.data.tables.rows import LabelledRows
from continual.data.tables.split_table import parse_table


def cells_apart(
    cells: Cells, client_column: str | None, names: Sequence[str]
) -> tuple[Cells, dict[str, Cells]]:
    """Return the table without these clients' rows, and the table of each of them."""
    owners = cells.column(client_column, "data.client").strings(as_name) if client_column else []
    check_held_out(names, set(owners))
    apart = {name: _only(cells, np.array(owners) == name) for name in names}
    return _only(cells, ~np.isin(owners, names)), apart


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
