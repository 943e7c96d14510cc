"""This module reads the cells of JSON Lines, which has one object on each line."""

import json
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

from continual.data.files import refuse_above
from continual.data.tables.cell_array import CellArray, CellBuffer
from continual.data.tables.cells import (
    MAX_CELLS,
    MAX_COLUMNS,
    Cells,
    as_cells,
    batch_rows,
    from_columns,
)
from faircfl.core.errors import UserError
from faircfl.core.text import Text

_RULE = 'Each line must be of the form {"column": value, ...}.'


def read_json_lines(file: Path, text: Text, ignore: Sequence[str] | None) -> Cells:
    """Read one object from each line. A key that an object lacks is an empty cell."""
    lines = array("q", (number for number, line in enumerate(text.lines(), 1) if line.strip()))
    buffers: dict[str, CellBuffer] = {}
    rows_done = 0
    for names, records in _batches(file, text, row_count=len(lines)):
        for name in names:
            if name not in buffers:
                buffers[name] = CellBuffer()
                buffers[name].add(CellArray.of([""] * rows_done))
            values = [record.get(name) for record in records]
            buffers[name].add(as_cells(file, name, values, ignore))
        rows_done += len(records)
    columns = map(CellBuffer.pop_all, buffers.values())
    return from_columns(file, list(buffers), columns, lines, ignore)


def _batches(
    file: Path, text: Text, row_count: int
) -> Iterator[tuple[list[str], list[dict[str, object]]]]:
    """Yield the objects a batch at a time, each batch after all the keys that were met so far."""
    names: dict[str, None] = {}  # an ordered set
    records = []
    for number, line in enumerate(text.lines(), 1):
        if not line.strip():
            continue
        try:
            record = _json_object(line)
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"Cannot read {file}, line {number}, as a JSON object: {error}"
            ) from error
        if not record.keys() <= names.keys():
            names |= dict.fromkeys(record)
            refuse_above(len(names), MAX_COLUMNS, "columns or more", file)
            refuse_above(row_count * len(names), MAX_CELLS, "cells or more", file)
        records.append(record)
        if len(records) >= batch_rows(len(names)):
            yield list(names), records
            records = []
    yield list(names), records


def _json_object(line: str) -> dict[str, object]:
    """Parse one line, and raise ValueError unless it is an object whose text is valid."""
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:  # its own message would call every line "line 1"
        raise ValueError(f"{error.msg} (character {error.pos + 1}). {_RULE}") from None
    if not isinstance(record, dict):
        raise ValueError(_RULE)
    if "\\u" in line:
        # An escape may be half of a character. Encoding fails on it here, where the line is known.
        json.dumps(record, ensure_ascii=False).encode()
    return record
