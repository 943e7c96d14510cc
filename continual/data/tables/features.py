"""Columns as one vector for each row. No step looks at another row, so nothing needs pooling."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from continual.data.files import MAX_ARRAY_BYTES, refuse_above
from continual.data.names import loosely
from continual.data.tables.cells import Column, as_name
from continual.data.tables.kinds import Kind
from continual.data.tables.numbers import Mark, read_numbers, shown_mark
from continual.data.types import Spec

Block = tuple[Spec, np.ndarray]


def feature_blocks(
    columns: Mapping[str, Column], kinds: Mapping[str, Kind], mark: Mark | None, width: int
) -> list[Block]:
    """One block for each column, in the order of their names, whatever the file's order."""
    numeric = [key for key in columns if kinds[key] is not Kind.CATEGORY]
    features = len(numeric) + width * (len(columns) - len(numeric))
    for column in list(columns.values())[:1]:
        refuse_above(4 * features * len(column.codes), MAX_ARRAY_BYTES, "bytes", column.file)
    mark = mark or shown_mark(columns[key] for key in numeric)
    return [
        _categories(key, columns[key], width)
        if kinds[key] is Kind.CATEGORY
        else _numbers(key, columns[key], kinds[key], mark)
        for key in sorted(columns)
    ]


def side_by_side(blocks: Sequence[Block]) -> Block:
    names: list[str] = []
    scaled: list[int] = []
    for spec, _ in blocks:
        scaled += [len(names) + i for i in spec.scaled]
        names += spec.columns
    spec = Spec("vector", (len(names),), scaled=tuple(scaled), columns=tuple(names))
    return spec, np.concatenate([values for _, values in blocks], axis=1)


def category_code(category: str, width: int) -> np.ndarray:
    """Ones in a quarter of the columns, picked by a hash of the name; zeros for an empty cell.

    Two categories share some columns, but the same set only once in ten million pairs at
    width 32. Hashing to a single column would merge one pair in 32.
    """
    code = np.zeros(width, dtype=np.float32)
    if category:
        ranks = np.frombuffer(hashlib.shake_128(category.encode()).digest(4 * width), "<u4")
        code[np.argsort(ranks, kind="stable")[: width // 4]] = 1
    return code


def _categories(key: str, column: Column, width: int) -> Block:
    codes = np.stack([category_code(loosely(as_name(cell)), width) for cell in column.values])
    names = tuple(f"{key}[{i}]" for i in range(width))
    return Spec("vector", (width,), columns=names), codes[column.codes]


def _numbers(key: str, column: Column, kind: Kind, mark: Mark | None) -> Block:
    values = read_numbers(column, mark)
    if (
        kind is Kind.BINARY
        and (others := np.flatnonzero((values != 0) & (abs(values - 1) > 0))).size
    ):
        raise column.error(
            column.values[column.codes[others[0]]],
            "is not 0 or 1, but the column is read as binary. List it in data.numeric.",
        )
    spec = Spec("vector", (1,), scaled=(0,) if kind is Kind.NUMBER else (), columns=(key,))
    return spec, values[:, None]
