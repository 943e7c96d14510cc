"""Seeded train, validation and test splits that keep each class's share."""

from collections.abc import Sequence

import numpy as np

from continual.data.types import Split
from continual.runtime.seeding import numpy_generator

VALIDATION_SHARE = 0.1
TEST_SHARE = 0.2


def rows_by_value(values: np.ndarray) -> dict[int, np.ndarray]:
    """The rows at which each whole number occurs, both in rising order."""
    order = np.argsort(values, kind="stable")
    found, starts = np.unique(values[order], return_index=True)
    return dict(zip(found.tolist(), np.split(order, starts[1:]), strict=False))


def take(split: Split, rows: np.ndarray) -> Split:
    optional = (split.client, split.task, split.group, split.source)
    return Split(split.x[rows], split.y[rows], *(c if c is None else c[rows] for c in optional))


def split_rows(
    groups: np.ndarray,
    names: Sequence[str],
    seed: int,
    validation: float = VALIDATION_SHARE,
    test: float = TEST_SHARE,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Train, validation and test rows. A group's split depends on its own name and rows alone.

    A small group fills train first, then test, then validation.
    """
    destination = np.zeros(len(groups), dtype=np.int8)
    for group, rows in rows_by_value(groups).items():
        rows = numpy_generator(seed, "split", names[group]).permutation(rows)
        tested = _held_out(len(rows), test, len(rows) - 1)
        validated = _held_out(len(rows), validation, len(rows) - 1 - tested)
        destination[rows[:tested]] = 2
        destination[rows[tested : tested + validated]] = 1
    train_rows, validation_rows, test_rows = (np.flatnonzero(destination == i) for i in range(3))
    return train_rows, validation_rows, test_rows


def stratified(
    samples: Split,
    classes: Sequence[str],
    seed: int,
    *,
    validation: Split | None = None,
    test: Split | None = None,
) -> tuple[Split, Split, Split]:
    """Train, validation and test splits, cutting from `samples` those that are not given."""
    rows = split_rows(
        samples.y,
        classes,
        seed,
        VALIDATION_SHARE if validation is None else 0,
        TEST_SHARE if test is None else 0,
    )
    return (
        take(samples, rows[0]),
        take(samples, rows[1]) if validation is None else validation,
        take(samples, rows[2]) if test is None else test,
    )


def _held_out(count: int, share: float, spare: int) -> int:
    return min(max(round(count * share), 1), spare) if share else 0
