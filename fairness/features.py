"""This module measures how alike two clients have been treated, by the cosine of six features."""

import numpy as np
from numpy.typing import ArrayLike

from fairness.arrays import Floats, Ints, divide

FEATURES = (
    "frequency",
    "regularity",
    "trend",
    "participation_count",
    "average_interval",
    "classes",
)
FLAT_RANGE = 1e-12
# Values are rounded before any comparison, so that 0.3 - 0.2 is not "under 0.1".
DECIMALS = 12


def feature_table(
    *,
    selections: Ints,
    gap_sum: Floats,
    gap_square_sum: Floats,
    trend: Ints,
    tasks_selected: Ints,
    classes: Ints,
) -> Floats:
    """Build the (n, 6) raw features, in the order of `FEATURES`, from running totals.

    Gaps are the differences between a client's consecutive selected rounds. Regularity is their
    population standard deviation and the average interval their mean; both are 0 with no gap.
    """
    gaps = np.maximum(selections - 1, 0)
    # These are whole numbers until the root, so equal gaps give exactly 0.
    scaled_deviation = np.sqrt(np.maximum(gaps * gap_square_sum - gap_sum**2, 0))
    regularity = divide(scaled_deviation, gaps, fill=0.0)
    interval = divide(gap_sum, gaps, fill=0.0)
    return np.stack([selections, regularity, trend, tasks_selected, interval, classes], axis=-1)


def normalise(features: ArrayLike) -> Floats:
    """Min-max each column over the clients: (x - min) / (max - min).

    `features` is (clients, columns), with any leading batch axes. A column whose range is under
    1e-12 becomes 0.
    """
    values = np.asarray(features, dtype=np.float64)
    if values.size == 0:
        return values.copy()
    shifted = values - values.min(axis=-2, keepdims=True)
    extent = shifted.max(axis=-2, keepdims=True)
    return divide(shifted, np.where(extent < FLAT_RANGE, 0.0, extent), fill=0.0)


def directions(features: ArrayLike) -> Floats:
    """Return unit vectors whose dot products are the similarities of the clients.

    An all-zero row points along an extra axis of its own. That makes it identical to other such
    rows and unrelated to the rest, with no special case when multiplying.
    """
    rows = normalise(features)
    length = np.sqrt((rows * rows).sum(axis=-1, keepdims=True))
    return np.concatenate([divide(rows, length, fill=0.0), length == 0], axis=-1)


def cosines(left: Floats, right: Floats) -> Floats:
    """Return the similarity of each row of `left` to each of `right`, both from `directions`."""
    products: Floats = left @ np.swapaxes(right, -1, -2)
    return np.round(products, DECIMALS, out=products)


def similarity(features: ArrayLike) -> Floats:
    """Return S_ij = cos(x_i, x_j), where x is `normalise(features)`, rounded to 12 decimals.

    Two all-zero rows are identical, so S = 1. One all-zero row gives S = 0. Normalising twice
    changes nothing, so `features` may be raw or normalised.
    """
    unit = directions(features)
    return cosines(unit, unit)
