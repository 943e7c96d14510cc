"""This module counts the categories in a table's training rows, so that new ones can be spotted.

A category is known only by its code: the features that `features.category_code` hashes it to.
"""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from continual.data.types import Part, Spec

# For each categorical column, the number of training rows with each code. A code is written as
# the hexadecimal digits of its bits.
CategoryCounts = dict[str, dict[str, int]]
MIN_CATEGORY_WIDTH = 16


def category_columns(spec: Spec) -> dict[str, slice]:
    """Return the slice of the features that each categorical column takes.

    Those features are unscaled, and are named `NAME[0]`, `NAME[1]` and so on.
    """
    if spec.table:
        return {}
    scaled = set(spec.scaled)
    positions: dict[str, list[int]] = {}
    for position, feature in enumerate(spec.columns):
        match = re.fullmatch(r"(.*)\[[0-9]+\]", feature)
        if match and position not in scaled:
            positions.setdefault(match[1], []).append(position)
    return {
        column: slice(own[0], own[-1] + 1)
        for column, own in positions.items()
        if len(own) >= MIN_CATEGORY_WIDTH
    }


def non_category_positions(spec: Spec) -> list[int]:
    """Return the positions of the features that belong to no categorical column."""
    coded: set[int] = set()
    for features in category_columns(spec).values():
        coded.update(range(features.start, features.stop))
    return [position for position in range(len(spec.columns)) if position not in coded]


def distinct_codes(features: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the distinct codes among one column's features, and each row's index into them."""
    packed = np.ascontiguousarray(np.packbits(features > 0, axis=1))
    one_value_per_row = packed.view(f"V{packed.shape[1]}").ravel()
    codes, indices = np.unique(one_value_per_row, return_inverse=True)
    return [code.tobytes().hex() for code in codes], indices


def count_categories(spec: Spec, parts: Iterable[Part]) -> CategoryCounts:
    """Count the codes in the training rows of these parts."""
    columns = category_columns(spec)
    if not columns:
        return {}
    counts = {column: Counter[str]() for column in columns}
    for part in parts:
        rows = part.raw("train")
        for column, features in columns.items():
            codes, indices = distinct_codes(rows[:, features])
            counts[column].update(dict(zip(codes, np.bincount(indices).tolist(), strict=True)))
    return {column: dict(own) for column, own in counts.items()}


def merged_categories(nodes: Iterable[CategoryCounts]) -> CategoryCounts:
    """Return the sum of several nodes' counts, sorted by column and code."""
    counts: dict[str, Counter[str]] = {}
    for node in nodes:
        for column, own in node.items():
            counts.setdefault(column, Counter()).update(own)
    return {column: dict(sorted(own.items())) for column, own in sorted(counts.items())}


def missing_categories(before: CategoryCounts, now: CategoryCounts) -> CategoryCounts:
    """Return the earlier counts of those categories that no row has now."""
    return {
        column: {code: rows for code, rows in counts.items() if code not in now.get(column, ())}
        for column, counts in before.items()
    }


def commonest_code(counts: dict[str, int], width: int) -> np.ndarray:
    """Return the `width` features of a column's commonest category.

    They stand in for a category that training never met. A mean of the codes would not do, as it
    is like no row in training.
    """
    packed = bytes.fromhex(max(sorted(counts), key=counts.__getitem__))
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=width)
