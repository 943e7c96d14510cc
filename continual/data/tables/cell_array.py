"""This module keeps many cells in arrays, where a Python object would take 50 bytes for each."""

import sys
from collections.abc import Iterator, Sequence
from typing import overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A float comes from a typed file, where no decimal mark has to be worked out.
Cell = str | float

_BATCH_CELLS = 2**14
_CHUNKS_PER_PIECE = 32
_MAX_STRING_BYTES = 2**31 - 2  # of one array of Arrow's `string`


class CellArray(Sequence[Cell]):
    """A cell array reads like a list of cells, but makes each only when it is asked for.

    Attributes:
        texts: an Arrow array of each cell's text, which is null where the cell is a float.
        floats: each cell's float, which is NaN where the cell is text. None if all are text.
    """

    def __init__(self, texts: pa.Array, floats: np.ndarray | None = None) -> None:
        self.texts = texts
        self.floats = floats

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> "CellArray":
        """Return these cells as an array. Half of a character, which is not text, is escaped."""
        if isinstance(cells, CellArray):
            return cells
        try:
            return cls(_string_array(cells))
        except (pa.ArrowTypeError, UnicodeEncodeError):  # few columns are more than valid text
            texts = [
                cell.encode(errors="backslashreplace") if isinstance(cell, str) else None
                for cell in cells
            ]
            floats = np.array([np.nan if isinstance(cell, str) else cell for cell in cells], float)
            return cls(_string_array(texts), floats)

    @classmethod
    def of_floats(cls, floats: np.ndarray) -> "CellArray":
        """Return float64 numbers as cells, of which NaN is an empty one."""
        return cls(pc.if_else(np.isnan(floats), "", None), floats)

    @classmethod
    def joined(cls, chunks: Sequence["CellArray"]) -> "CellArray":
        """Return the cells of several arrays, one after another."""
        texts = _joined_strings([chunk.texts for chunk in chunks])
        if texts.null_count == 0:
            return cls(texts)
        return cls(texts, np.concatenate([chunk.floats_or_nan() for chunk in chunks]))

    def floats_or_nan(self) -> np.ndarray:
        """Return a new array of each cell's float, with NaN for text."""
        return np.full(len(self), np.nan) if self.floats is None else self.floats.copy()

    def matches(self, pattern: str) -> np.ndarray:
        """Return whether each cell is text in which a pattern is found, in RE2's syntax."""
        return _as_mask(pc.match_substring_regex(self.texts, pattern))

    def take(self, positions: np.ndarray) -> "CellArray":
        """Return the cells at these positions."""
        floats = None if self.floats is None else self.floats[positions]
        return CellArray(self.texts.take(positions), floats)

    def factorise(self) -> tuple["CellArray", np.ndarray]:
        """Return the distinct cells in the order of their first rows, and each row's index."""
        encoded = self.texts.dictionary_encode()
        if self.floats is None:
            return CellArray(encoded.dictionary), np.array(encoded.indices)
        # Adding zero turns -0.0 into 0.0, which Python holds equal and Arrow does not.
        float_codes = np.array(pa.array(self.floats + 0.0).dictionary_encode().indices)
        keys = pc.coalesce(encoded.indices, -1 - float_codes)
        codes = np.array(keys.dictionary_encode().indices)
        # A cell's first row is where the highest code so far goes up.
        first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        return self.take(first_rows), codes

    def index(self, value: object, start: int = 0, stop: int = sys.maxsize) -> int:
        """Return the first position of a cell, or raise ValueError."""
        found = np.flatnonzero(self._equals(value)[start:stop])
        if not found.size:
            raise ValueError(f"{value!r} is not among the cells")
        return range(len(self))[start:stop][found[0]]

    def count(self, value: object) -> int:
        """Return how often a cell occurs."""
        return int(self._equals(value).sum())

    def __contains__(self, value: object) -> bool:
        return self.count(value) > 0

    def __len__(self) -> int:
        return len(self.texts)

    @overload
    def __getitem__(self, index: int) -> Cell: ...

    @overload
    def __getitem__(self, index: slice) -> "CellArray": ...

    def __getitem__(self, index: int | slice) -> "Cell | CellArray":
        if isinstance(index, slice):
            return CellArray(self.texts[index], None if self.floats is None else self.floats[index])
        text = self.texts[int(index)].as_py()
        if text is None and self.floats is not None:
            return float(self.floats[index])
        return text

    def __iter__(self) -> Iterator[Cell]:
        for batch in in_batches(self):
            cells = batch.texts.to_numpy(zero_copy_only=False)
            if batch.floats is not None:
                cells = np.where(np.isnan(batch.floats), cells, batch.floats)
            yield from cells.tolist()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | CellArray):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        return f"CellArray({len(self):,} cells, from {list(self[:5])})"

    def _equals(self, value: object) -> np.ndarray:
        if isinstance(value, str):
            return _as_mask(pc.equal(self.texts, value))
        if isinstance(value, int | float) and self.floats is not None:
            return self.floats == value
        return np.zeros(len(self), dtype=bool)


class CellBuffer:
    """A cell buffer collects a column's cells, a chunk at a time."""

    def __init__(self) -> None:
        self._pieces: list[CellArray] = []
        self._chunks: list[CellArray] = []

    def add(self, chunk: CellArray) -> None:
        """Add these cells after the others."""
        self._chunks.append(chunk)
        # Small chunks of all columns lie mixed in memory, where freeing one column's frees little.
        if len(self._chunks) == _CHUNKS_PER_PIECE:
            self._pieces.append(CellArray.joined(self._chunks))
            self._chunks = []

    def pop_all(self) -> CellArray:
        """Return all the cells, and leave the buffer empty."""
        cells = CellArray.joined([*self._pieces, *self._chunks] or [CellArray.of([])])
        self._pieces, self._chunks = [], []
        pa.default_memory_pool().release_unused()  # or Arrow keeps it from the system
        return cells


def cells_at(cells: Sequence[Cell], positions: np.ndarray) -> Sequence[Cell]:
    """Return the cells at these positions of an array or a list."""
    if isinstance(cells, CellArray):
        return cells.take(positions)
    return [cells[position] for position in positions.tolist()]


def in_batches(cells: Sequence[Cell]) -> Iterator[CellArray]:
    """Yield the cells of an array or a list, some thousands at a time."""
    for start in range(0, len(cells), _BATCH_CELLS):
        yield CellArray.of(cells[start : start + _BATCH_CELLS])


def _string_array(texts: Sequence[object]) -> pa.Array:
    strings = pa.array(texts, pa.string())
    return _joined_strings(strings.chunks) if isinstance(strings, pa.ChunkedArray) else strings


def _joined_strings(chunks: Sequence[pa.Array]) -> pa.Array:
    """Return one array, of the type with wide offsets only if its size needs them."""
    is_large = sum(chunk.nbytes for chunk in chunks) > _MAX_STRING_BYTES
    kind = pa.large_string() if is_large else pa.string()
    return pa.concat_arrays([chunk if chunk.type == kind else chunk.cast(kind) for chunk in chunks])


def _as_mask(truths: pa.Array) -> np.ndarray:
    return truths.fill_null(False).to_numpy(zero_copy_only=False)
