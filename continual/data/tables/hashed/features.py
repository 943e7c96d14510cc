"""This module turns columns into one vector of features for each row.

A cell's features depend on no other row, so sites agree on them without pooling anything.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from continual.data.files import MAX_ARRAY_BYTES, refuse_above
from continual.data.names import spelling_key
from continual.data.schema.statement import Kind
from continual.data.tables.cells import Column, WrongKind, as_name
from continual.data.tables.numbers import DecimalMark, distinct_numbers, shown_mark
from continual.data.types import Spec

_BYTES_PER_FEATURE = 4


class Block(NamedTuple):
    """A block holds one column's features, once for each distinct cell.

    Attributes:
        spec: names the features, and says which are to be scaled.
        values: one row of features for each distinct cell.
        codes: each of the table's rows as an index into `values`.
    """

    spec: Spec
    values: np.ndarray
    codes: np.ndarray


def column_blocks(
    columns: Mapping[str, Column], kinds: Mapping[str, Kind], mark: DecimalMark | None, width: int
) -> Iterator[Block]:
    """Yield a block for each column, in the order of their keys, whatever the file's order.

    Args:
        columns: the columns to learn from, by key.
        kinds: how to read each of them.
        mark: the decimal mark. None takes the one that the numbers show.
        width: how many features a categorical column gets.

    Raises:
        WrongKind: if a cell does not suit its column's kind.
    """
    if not columns:
        return
    numeric = [column for key, column in columns.items() if kinds[key] is not Kind.CATEGORY]
    feature_count = len(numeric) + width * (len(columns) - len(numeric))
    any_column = next(iter(columns.values()))
    size = _BYTES_PER_FEATURE * feature_count * len(any_column.codes)
    refuse_above(size, MAX_ARRAY_BYTES, "bytes", f"As features, {any_column.file}")
    mark = mark or shown_mark(numeric)
    for key in sorted(columns):
        if kinds[key] is Kind.CATEGORY:
            yield _category_block(key, columns[key], width)
        else:
            yield _number_block(key, columns[key], kinds[key], mark)


def gather_features(blocks: Sequence[Block], rows: np.ndarray) -> np.ndarray:
    """Return these rows' features from all the blocks, side by side in one new array."""
    x = np.empty((len(rows), sum(block.spec.shape[0] for block in blocks)), dtype=np.float32)
    start = 0
    for block in blocks:
        end = start + block.spec.shape[0]
        x[:, start:end] = block.values[block.codes[rows]]
        start = end
    return x


def joined_spec(specs: Iterable[Spec]) -> Spec:
    """Return the spec of several vectors laid side by side."""
    names: list[str] = []
    scaled: list[int] = []
    for spec in specs:
        scaled += [len(names) + position for position in spec.scaled]
        names += spec.columns
    return Spec("vector", (len(names),), scaled=tuple(scaled), columns=tuple(names))


def category_code(category: str, width: int) -> np.ndarray:
    """Return `width` features, of which a hash of the category sets a quarter to 1.

    An empty cell gets only zeros. Two categories share some ones, but all of them only once in
    ten million pairs at width 32. Hashing to a single feature would merge one pair in 32.
    """
    code = np.zeros(width, dtype=np.float32)
    if category:
        draws = np.frombuffer(hashlib.shake_128(category.encode()).digest(4 * width), "<u4")
        code[np.argsort(draws, kind="stable")[: width // 4]] = 1
    return code


def _category_block(key: str, column: Column, width: int) -> Block:
    codes = (category_code(spelling_key(as_name(cell)), width) for cell in column.values)
    values = np.fromiter(codes, np.dtype((np.uint8, width)), len(column.values))
    names = tuple(f"{key}[{i}]" for i in range(width))
    return Block(Spec("vector", (width,), columns=names), values, column.codes)


def _number_block(key: str, column: Column, kind: Kind, mark: DecimalMark | None) -> Block:
    values = distinct_numbers(column, mark)
    if kind is Kind.BINARY:
        others = np.flatnonzero((values != 0) & (values != 1) & ~np.isnan(values))
        if others.size:
            problem = "is not 0 or 1, but the column is read as binary."
            raise column.error(column.values[others[0]], problem, WrongKind)
    spec = Spec("vector", (1,), scaled=(0,) if kind is Kind.NUMBER else (), columns=(key,))
    return Block(spec, values[:, None], column.codes)
