"""This module turns raw samples into a model's inputs.

A table's columns follow its schema. Other numbers, such as an embedding's, are standardised without
pooling any data. Each client sends its `moments`, the server makes one scaling of them in
`combine_moments`, and clients apply it in `prepare_inputs`. Under privacy no moments are sent, and
the `public_scaling` takes their place.
"""

import math
from collections.abc import Sequence

import numpy as np

from continual.data.schema.layout import Layout
from continual.data.types import Scaling, Spec, Task
from faircfl.core.errors import UserError

# Three rows with one entry for each scaled column: the count of filled cells, their mean, and
# the sum of their squared distances from it. Plain sums of squares would cancel for large means.
Moments = list[list[float]]

MAX_Z_SCORE = 10.0
EDGE_STRENGTHS = 200  # the first edge features, which are never negative and together 1 long
_ENOUGH_CELLS = 200  # to estimate a column's mean and deviation from
_ROWS_AT_ONCE = 4096
_MAX_COUNT = 1e12
_MAX_VALUE = float(np.finfo(np.float32).max)


def moments(spec: Spec, task: Task) -> Moments:
    """Return the moments of a task's training samples, which are empty if no column is scaled."""
    if not spec.scaled:
        return []
    columns = list(spec.scaled)
    values = np.concatenate([part.raw("train")[:, columns] for part in task], dtype=np.float64)
    return column_moments(values)


def column_moments(values: np.ndarray) -> Moments:
    """Return the moments of each column of some numbers, in which NaN is an empty cell."""
    counts = (~np.isnan(values)).sum(axis=0).astype(np.float64)
    means = np.nansum(values, axis=0) / np.maximum(counts, 1)
    squares = np.nansum((values - means) ** 2, axis=0)
    return [counts.tolist(), means.tolist(), squares.tolist()]


def check_moments(spec: Spec, moments: object) -> None:
    """Raise ValueError unless some float32 samples of this spec could have these moments."""
    rows = 3 if spec.scaled else 0
    width = len(spec.scaled)
    if not (
        isinstance(moments, list | tuple)
        and len(moments) == rows
        and all(isinstance(row, list | tuple) and len(row) == width for row in moments)
        and all(type(value) in (int, float) for row in moments for value in row)
    ):
        raise ValueError(f"moments must be {rows} rows of {width} numbers")
    if not rows:
        return
    try:
        table = np.array(moments, dtype=np.float64)
    except OverflowError:
        raise ValueError("moments must be finite") from None
    if not np.isfinite(table).all():
        raise ValueError("moments must be finite")
    counts, means, squares = table
    if ((counts < 0) | (counts > _MAX_COUNT) | (counts != np.floor(counts))).any():
        raise ValueError(f"the counts of moments must be whole numbers from 0 to {_MAX_COUNT:g}")
    if (np.abs(means) > np.where(counts > 0, _MAX_VALUE, 0)).any():
        raise ValueError("no samples have the means of these moments")
    if ((squares < 0) | (squares > np.where(counts > 1, counts * _MAX_VALUE**2, 0))).any():
        raise ValueError("no samples have the spread of these moments")


def combine_moments(spec: Spec, list_of_moments: Sequence[Moments]) -> Scaling:
    """Return the scaling of all the samples. A constant or empty column gets deviation 1."""
    if not spec.scaled:
        return Scaling()
    table = np.array(list_of_moments, dtype=np.float64).reshape(-1, 3, len(spec.scaled))
    counts, means, squares = table.transpose(1, 0, 2)
    total = np.maximum(counts.sum(axis=0), 1)
    mean = (counts * means).sum(axis=0) / total
    deviation = np.sqrt((squares + counts * (means - mean) ** 2).sum(axis=0) / total)
    # A spread this small is the rounding of the mean: float32 data cannot hold it.
    deviation[deviation <= 1e-12 * np.abs(mean)] = 1.0
    return Scaling(tuple(mean.tolist()), tuple(deviation.tolist()))


def without_hindsight(list_of_moments: Sequence[Moments], periods: Sequence[int]) -> list[Moments]:
    """Return the clients' moments, blanked where a real federation could not yet have had them.

    A simulation should scale as it would have before the later periods' clients existed. So such
    a client counts only in columns that have too few values, or no spread, in the earlier periods.

    Args:
        list_of_moments: the moments of each client's first task.
        periods: the period of each of those tasks.
    """
    if len(set(periods)) < 2 or not list_of_moments[0]:
        return list(list_of_moments)
    table = np.array(list_of_moments, dtype=np.float64)
    starts = np.array(periods)
    for period in np.unique(starts)[1:]:
        counts, _, squares = table[starts < period].sum(axis=0)
        needs_more = (counts < _ENOUGH_CELLS) | (squares == 0)
        table[starts == period] *= needs_more
    kept: list[Moments] = table.tolist()
    return kept


def require_describable(spec: Spec) -> None:
    """Raise a UserError unless noisy sums can describe samples of this form."""
    if spec.kind == "tokens":
        raise UserError(
            "Private training cannot describe raw words. Turn the text into embeddings with "
            "data.encoder=sentence-transformers/all-MiniLM-L6-v2 or another pretrained model. "
            "Tables, images and arrays work as they are."
        )
    # An encoder's columns are named like `text[0]`, and an array's have no names.
    if spec.columns and not all(spec.columns[place].endswith("]") for place in spec.scaled):
        raise UserError(
            "Private training needs a schema that gives the range of each column, and this table "
            "has none. Start a new run with data=table or data=sites."
        )


def public_scaling(spec: Spec) -> Scaling:
    """Return a scaling that depends on no data.

    Edge features have a known size. Embeddings and plain arrays stay as they are, so an array's
    numbers should already lie well within ±`MAX_Z_SCORE`.
    """
    if has_edge_features(spec):
        return edge_scaling(len(spec.scaled))
    return Scaling((0.0,) * len(spec.scaled), (1.0,) * len(spec.scaled))


def has_edge_features(spec: Spec) -> bool:
    """Return whether the samples are images that `data.encoder=edges` has described."""
    return not spec.table and spec.columns[:1] == ("edges[0]",)


def edge_scaling(width: int) -> Scaling:
    """Return a scaling for `width` edge features, which follows from their being 1 long.

    Half of their squared length is put down to the strengths' mean, and a quarter to their spread.
    """
    mean = math.sqrt(0.5 / EDGE_STRENGTHS)
    means = tuple(mean if place < EDGE_STRENGTHS else 0.0 for place in range(width))
    return Scaling(means, (math.sqrt(0.25 / EDGE_STRENGTHS),) * width)


def prepare_inputs(spec: Spec, raw: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Return a batch of raw samples as models take them, in a new array.

    Pixels are mapped to [-1, 1]. A vector's scaled columns become z-scores, and empty cells 0.
    """
    if spec.kind == "tokens":
        return raw.astype(np.int64)
    inputs = raw.astype(np.float32)
    if spec.kind == "image":
        return inputs / np.float32(127.5) - np.float32(1)
    if len(scaling.mean) != len(spec.scaled):
        raise ValueError(
            f"the scaling has {len(scaling.mean)} columns, but the data has {len(spec.scaled)}"
        )
    if spec.scaled:
        columns = list(spec.scaled)
        scores = (inputs[:, columns] - np.array(scaling.mean)) / np.array(scaling.deviation)
        # Later tasks may lie far outside the samples that the scaling came from.
        inputs[:, columns] = np.clip(scores, -MAX_Z_SCORE, MAX_Z_SCORE)
    if spec.table:
        return _with_table_inputs(spec.table, inputs)
    inputs[np.isnan(inputs)] = 0
    return inputs


def _with_table_inputs(layout: Layout, samples: np.ndarray) -> np.ndarray:
    """Return the inputs of a table's columns, followed by any embedding as it is."""
    import torch  # a site that only answers a roll call does without it

    from continual.data.schema.inputs import table_inputs

    count, width = len(layout.rooms), layout.width
    inputs = np.empty((len(samples), width + samples.shape[1] - count), np.float32)
    inputs[:, width:] = np.nan_to_num(samples[:, count:])
    for start in range(0, len(samples), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        inputs[rows, :width] = table_inputs(layout, torch.from_numpy(samples[rows])).numpy()
    return inputs
