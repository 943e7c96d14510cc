"""This module cuts seeded training, validation and test splits that keep each class's share."""

from collections.abc import Sequence

import numpy as np

from continual.data.types import Split
from continual.runtime.seeding import numpy_generator

VALIDATION_SHARE = 0.1
TEST_SHARE = 0.2


def rows_by_value(values: np.ndarray) -> dict[int, np.ndarray]:
    """Return the rows at which each whole number occurs. Numbers and rows are in rising order."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=False))


def take_rows(split: Split, rows: np.ndarray) -> Split:
    """Return a copy of these rows of a split."""
    optional = (split.client, split.task, split.group, split.source, split.person)
    taken = (None if column is None else column[rows] for column in optional)
    return Split(split.x[rows], split.y[rows], *taken)


def split_rows(
    groups: np.ndarray,
    names: Sequence[str],
    seed: int,
    validation: float = VALIDATION_SHARE,
    test: float = TEST_SHARE,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows for training, validation and testing, cut from each stratum on its own.

    A stratum's cut depends only on the seed, its name and its size. A small one fills training
    first, then testing, then validation.

    Args:
        groups: each row's stratum, such as its class, as an index into `names`.
        names: the names of the strata.
        seed: the run's seed.
        validation: the share of each stratum to hold out for validation.
        test: the share to hold out for testing.
    """
    is_validation = np.zeros(len(groups), dtype=bool)
    is_test = np.zeros(len(groups), dtype=bool)
    for stratum, rows in rows_by_value(groups).items():
        shuffled = numpy_generator(seed, "split", names[stratum]).permutation(rows)
        spare = len(rows) - 1  # one always stays for training
        test_count = _held_out_count(len(rows), test, at_most=spare)
        validation_count = _held_out_count(len(rows), validation, at_most=spare - test_count)
        is_test[shuffled[:test_count]] = True
        is_validation[shuffled[test_count : test_count + validation_count]] = True
    is_train = ~(is_validation | is_test)
    return np.flatnonzero(is_train), np.flatnonzero(is_validation), np.flatnonzero(is_test)


def stratified_splits(
    samples: Split,
    classes: Sequence[str],
    seed: int,
    *,
    validation: Split | None = None,
    test: Split | None = None,
) -> tuple[Split, Split, Split]:
    """Return the training, validation and test splits, cutting from `samples` any not given."""
    train_rows, validation_rows, test_rows = split_rows(
        samples.y,
        classes,
        seed,
        validation=VALIDATION_SHARE if validation is None else 0,
        test=TEST_SHARE if test is None else 0,
    )
    return (
        take_rows(samples, train_rows),
        take_rows(samples, validation_rows) if validation is None else validation,
        take_rows(samples, test_rows) if test is None else test,
    )


def _held_out_count(rows: int, share: float, at_most: int) -> int:
    """Return how many of the rows make up a share, which is at least one if one can be spared."""
    if not share:
        return 0
    return min(max(round(rows * share), 1), at_most)
