"""Columns as one vector for each row. No step looks at another row, so nothing needs pooling."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from continual.data.files import MAX_ARRAY_BYTES, refuse_above
from continual.data.names import loosely
from continual.data.tables.cells import Column, WrongKind, as_name
from continual.data.tables.kinds import Kind
from continual.data.tables.numbers import Mark, distinct_numbers, shown_mark
from continual.data.types import Spec

Block = tuple[Spec, np.ndarray]


class Coded(NamedTuple):
    """A block that keeps the features of each distinct cell once."""

    spec: Spec
    values: np.ndarray
    codes: np.ndarray  # each row's place in `values`


def feature_blocks(
    columns: Mapping[str, Column], kinds: Mapping[str, Kind], mark: Mark | None, width: int
) -> list[Block]:
    """One block for each column, in the order of their names, whatever the file's order."""
    blocks = coded_blocks(columns, kinds, mark, width)
    return [(block.spec, gather([block], np.arange(len(block.codes)))) for block in blocks]


def coded_blocks(
    columns: Mapping[str, Column], kinds: Mapping[str, Kind], mark: Mark | None, width: int
) -> Iterator[Coded]:
    numeric = [key for key in columns if kinds[key] is not Kind.CATEGORY]
    features = len(numeric) + width * (len(columns) - len(numeric))
    for column in list(columns.values())[:1]:
        size, subject = 4 * features * len(column.codes), f"As features, {column.file}"
        refuse_above(size, MAX_ARRAY_BYTES, "bytes", subject)
    mark = mark or shown_mark(columns[key] for key in numeric)
    for key in sorted(columns):
        if kinds[key] is Kind.CATEGORY:
            yield _categories(key, columns[key], width)
        else:
            yield _numbers(key, columns[key], kinds[key], mark)


def gather(blocks: Sequence[Coded], rows: np.ndarray) -> np.ndarray:
    """These rows of the blocks side by side, with no second copy on the way."""
    x = np.empty((len(rows), sum(block.spec.shape[0] for block in blocks)), dtype=np.float32)
    start = 0
    for spec, values, codes in blocks:
        x[:, start : start + spec.shape[0]] = values[codes[rows]]
        start += spec.shape[0]
    return x


def side_by_side(blocks: Sequence[Block]) -> Block:
    spec = joined_spec(spec for spec, _ in blocks)
    return spec, np.concatenate([values for _, values in blocks], axis=1)


def joined_spec(specs: Iterable[Spec]) -> Spec:
    names: list[str] = []
    scaled: list[int] = []
    for spec in specs:
        scaled += [len(names) + i for i in spec.scaled]
        names += spec.columns
    return Spec("vector", (len(names),), scaled=tuple(scaled), columns=tuple(names))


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


def _categories(key: str, column: Column, width: int) -> Coded:
    codes = (category_code(loosely(as_name(cell)), width) for cell in column.values)
    values = np.fromiter(codes, np.dtype((np.uint8, width)), len(column.values))
    names = tuple(f"{key}[{i}]" for i in range(width))
    return Coded(Spec("vector", (width,), columns=names), values, column.codes)


def _numbers(key: str, column: Column, kind: Kind, mark: Mark | None) -> Coded:
    values = distinct_numbers(column, mark)
    if (
        kind is Kind.BINARY
        and (others := np.flatnonzero((values != 0) & (abs(values - 1) > 0))).size
    ):
        raise column.error(
            column.values[others[0]],
            "is not 0 or 1, but the column is read as binary.",
            WrongKind,
        )
    spec = Spec("vector", (1,), scaled=(0,) if kind is Kind.NUMBER else (), columns=(key,))
    return Coded(spec, values[:, None], column.codes)
