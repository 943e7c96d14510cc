"""This module names the package's array types, and converts between arrays, tables and JSON."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Records = NDArray[np.void]
# A table without pandas' overhead, which would be most of the cost of scoring one round.
Columns = dict[str, NDArray[Any]]


def divide(numerator: Floats | Ints, denominator: Floats | Ints, fill: float = np.nan) -> Floats:
    """Divide elementwise, giving `fill` where the denominator is 0."""
    result = np.full(np.broadcast_shapes(numerator.shape, denominator.shape), fill)
    np.divide(numerator, denominator, out=result, where=denominator != 0)
    return result


def none_if_nan(value: float) -> float | None:
    """Turn NaN, which marks an undefined value in an array, into None."""
    return None if np.isnan(value) else float(value)


def columns_of(table: pd.DataFrame) -> Columns:
    """Return a table's columns as arrays."""
    return {str(name): column.to_numpy() for name, column in table.items()}


def plain_rows(table: pd.DataFrame) -> Any:
    """Return a table's rows as dictionaries for `json.dumps`, with None for NaN."""
    names = list(table.columns)
    columns = (table[name].to_numpy(object, na_value=None).tolist() for name in names)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
