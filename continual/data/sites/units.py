"""This module finds a column whose unit seems to differ between entries, by its values' size."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from continual.data.names import listed
from continual.data.types import Dataset
from faircfl.core.notes import Note, warning

_FEWEST_VALUES = 10
_SUSPECT_RATIO = 10  # between two medians
# Pounds for kilograms are 2.2 times off. That little counts only if the values lie apart too.
_SUSPECT_RATIO_IF_APART = 2
_MOST_COLUMNS_NAMED = 5


class _Magnitude(NamedTuple):
    """A magnitude holds the quartiles of a column's absolute values, without its zeros."""

    median: float  # comes first, so that magnitudes sort by it
    lower_quartile: float
    upper_quartile: float


def unit_warnings(datasets: Mapping[str, Dataset]) -> Iterator[tuple[str, Note]]:
    """Yield the name of each entry with columns far from their typical size, and a warning.

    Args:
        datasets: each entry's data, by what messages call the entry.
    """
    by_column: dict[str, dict[str, _Magnitude]] = {}
    for where, dataset in datasets.items():
        for column, magnitude in _magnitudes(dataset):
            by_column.setdefault(column, {})[where] = magnitude
    findings: dict[str, list[str]] = {}
    for column, by_entry in by_column.items():
        typical_entry = _median_entry(by_entry)
        typical = by_entry[typical_entry]
        for where, magnitude in by_entry.items():
            if _are_far_apart(magnitude, typical):
                findings.setdefault(where, []).append(
                    f"{listed([column])} is about {magnitude.median:.3g} here and "
                    f"{typical.median:.3g} in {typical_entry}"
                )
    for where, found in findings.items():
        named = found[:_MOST_COLUMNS_NAMED]
        if len(found) > len(named):
            named.append(f"{len(found) - len(named)} more columns differ")
        yield where, warning(f"{'; '.join(named)}. Check that the units are the same.")


def _magnitudes(dataset: Dataset) -> Iterator[tuple[str, _Magnitude]]:
    """Yield the name and magnitude of each numeric column that has enough values to judge."""
    spec, splits = dataset.spec, (dataset.train, dataset.validation, dataset.test)
    if not spec.columns:
        return
    for position in spec.scaled:
        column = spec.columns[position]
        if re.search(r"\[\d+]$", column):  # part of an embedding, which has no unit
            continue
        values = np.abs(np.concatenate([split.x[:, position] for split in splits]))
        values = values[values > 0]
        # A column that is constant in an entry, such as its month, measures nothing.
        if len(values) >= _FEWEST_VALUES and values.min() < values.max():
            yield column, _Magnitude(*np.quantile(values, (0.5, 0.25, 0.75)).tolist())


def _median_entry(by_entry: Mapping[str, _Magnitude]) -> str:
    """Return the entry of middling magnitude. Of two in the middle, it is the one given first."""
    ranked = sorted(by_entry, key=by_entry.__getitem__)
    middle = {ranked[(len(ranked) - 1) // 2], ranked[len(ranked) // 2]}
    return next(where for where in by_entry if where in middle)


def _are_far_apart(first: _Magnitude, second: _Magnitude) -> bool:
    small, large = sorted((first, second))
    lie_apart = small.upper_quartile < large.lower_quartile
    ratio = _SUSPECT_RATIO_IF_APART if lie_apart else _SUSPECT_RATIO
    return large.median >= small.median * ratio
