"""This module reads the cells of a Parquet file, each as `as_cell` would give it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from continual.data.files import MAX_TABLE_BYTES, explaining_read_errors, refuse_above
from continual.data.tables.cell_array import CellArray, CellBuffer
from continual.data.tables.cells import (
    MAX_CELLS,
    MAX_COLUMNS,
    Cells,
    as_cells,
    batch_rows,
    from_columns,
)

# These are what `str.strip` removes. The ideographic space is the last of them in Unicode.
_SPACES = "".join(filter(str.isspace, map(chr, range(ord("\u3000") + 1))))


def read_parquet(file: Path, ignore: Sequence[str] | None) -> Cells:
    """Read a Parquet file, in which only the columns in `ignore` may hold nested values."""
    from pyarrow import parquet

    with explaining_read_errors(file, "Parquet"), parquet.ParquetFile(file) as opened:
        metadata = opened.metadata
        size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        refuse_above(metadata.num_columns, MAX_COLUMNS, "columns", file)
        refuse_above(metadata.num_rows * metadata.num_columns, MAX_CELLS, "cells", file)
        refuse_above(size, MAX_TABLE_BYTES, "bytes unpacked", file)
        names = opened.schema_arrow.names
        buffers = [CellBuffer() for _ in names]
        row_count = 0
        for batch in opened.iter_batches(batch_rows(len(names)), use_threads=False):
            row_count += batch.num_rows
            for name, values, buffer in zip(names, batch.columns, buffers, strict=True):
                values.validate(full=True)  # a damaged file may hold text that is not UTF-8
                buffer.add(_cells(file, name, values, ignore))
    columns = map(CellBuffer.pop_all, buffers)
    return from_columns(file, names, columns, range(1, row_count + 1), ignore)


def _cells(file: Path, name: str, values: pa.Array, ignore: Sequence[str] | None) -> CellArray:
    """Return a part of a column as cells. Only unusual types go through Python objects."""
    if types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if types.is_decimal(values.type):
        # By way of text, it is rounded to the nearest float.
        values = values.cast(pa.string()).cast(pa.float64())
    if types.is_floating(values.type):
        return CellArray.of_floats(values.to_numpy(zero_copy_only=False).astype(np.float64))
    if (texts := _as_texts(values)) is not None:
        return CellArray(texts.fill_null(""))
    if types.is_temporal(values.type):
        encoded = values.dictionary_encode(null_encoding="encode")
        distinct = as_cells(file, name, encoded.dictionary.to_pylist(), ignore)
        return distinct.take(encoded.indices.to_numpy())
    return as_cells(file, name, values.to_pylist(), ignore)


def _as_texts(values: pa.Array) -> pa.Array | None:
    """Return the values as `str` writes them, or None if Arrow cannot write their type so."""
    kind = values.type
    if types.is_string(kind) or types.is_large_string(kind):
        return pc.utf8_trim(values, _SPACES)
    if types.is_integer(kind) or types.is_date32(kind):
        return values.cast(pa.string())
    if types.is_boolean(kind):
        return pc.if_else(values, "True", "False")
    if types.is_timestamp(kind) and kind.tz is None:
        texts = values.cast(pa.string())
        # Python writes no fraction, or six digits of it, or nine if they are needed.
        texts = pc.replace_substring_regex(texts, r"\.0+$", "")
        texts = pc.replace_substring_regex(texts, r"(\.\d{3})$", r"\1000")
        return pc.replace_substring_regex(texts, r"(\.\d{6})000$", r"\1")
    return None
