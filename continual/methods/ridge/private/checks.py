"""This module checks that a release has the right form, and that rows and noise could make it."""

import math

import numpy as np

from continual.data.names import MAX_CLASSES
from continual.methods.base import BadUpdate, Update, require_like
from continual.privacy.coordinates import KNOWN_SCALE, Coordinates
from continual.privacy.sums import MOST_PAIRED, MOST_SLACK, NoisySums

CHANCE = 8.0  # deviations, which honest noise exceeds less than once in 10¹⁵ draws
ROUNDING = 1.001
LEAST_NOISE, MOST_NOISE = 1e-9, 1e9  # in rows
_SIZES = ("length", "radius", "count_noise", "total_noise", "product_noise")


def check_release(update: Update, coordinates: Coordinates, capacity: int) -> None:
    """Raise `BadUpdate` unless an update is a release of about as many rows as it claims.

    Args:
        update: a client's update.
        coordinates: those of the run's sums.
        capacity: the number of the model's classes.
    """
    sums = _well_formed(update)
    labels, used = sums.labels.tolist(), sums.used
    if len(set(labels)) < len(labels) or not all(0 <= label < capacity for label in labels):
        raise BadUpdate("its sums are not of distinct classes of the model")
    if not sums.held or not set(sums.held) <= set(update.classes):
        raise BadUpdate("its sums do not hold the classes of its task")
    if not np.array_equal(used, coordinates.order[np.isin(coordinates.order, used)]):
        raise BadUpdate("its sums are not of the model's inputs")
    margin = CHANCE * sums.count_noise
    if np.abs(sums.counts).max() > update.samples + 1 + margin or sums.samples != update.samples:
        raise BadUpdate("its class counts do not add up to its samples")
    if not (_are_sizes_possible(sums, coordinates) and _are_sums_possible(sums, coordinates)):
        raise BadUpdate(f"no {update.samples} samples have these sums, even with their noise")


def _well_formed(update: Update) -> NoisySums:
    arrays, values = update.state.arrays, update.state.values
    labels, width = np.size(arrays.get("labels", ())), np.size(arrays.get("used", ()))
    paired = min(width, MOST_PAIRED)
    by_label = np.broadcast_to(np.float32(0), (labels, width))
    template = {
        "labels": np.zeros(labels, np.int64),
        "is_held": np.zeros(labels, bool),
        "counts": np.zeros(labels),
        "centres": by_label,
        "totals": by_label,
        "used": np.zeros(width, np.int64),
        "products": np.zeros(paired * (paired + 1) // 2, np.float32),
    }
    require_like(arrays, template)
    for name in _SIZES:
        if not (isinstance(values.get(name), float) and 0 < values[name] < math.inf):
            raise BadUpdate(f"its {name} is not a positive number")
    return NoisySums.of(update.state)


def _are_sizes_possible(sums: NoisySums, coordinates: Coordinates) -> bool:
    """Return whether the radius is within the public bounds, and the noise is in scale with it."""
    reach = 2 * math.exp(coordinates.doubt + KNOWN_SCALE)
    # A schema that grows lengthens the rows, so a site's may be a little ahead or far behind.
    if not (
        1 / (ROUNDING * reach) <= sums.length <= reach * coordinates.length
        and sums.length <= sums.radius <= ROUNDING * MOST_SLACK * sums.length
    ):
        return False
    in_rows = (sums.total_noise / sums.radius, sums.product_noise / sums.radius**2)
    return LEAST_NOISE < sums.count_noise < MOST_NOISE and all(
        0.01 < noise / sums.count_noise < 2 for noise in in_rows
    )


def _are_sums_possible(sums: NoisySums, coordinates: Coordinates) -> bool:
    """Return whether no total or product is larger than clipped rows and noise can make it."""
    width = len(sums.used)
    centres, totals = sums.centres.astype(np.float64), sums.totals.astype(np.float64)
    longest = MOST_SLACK * coordinates.length * math.exp(coordinates.doubt)
    shifts = np.linalg.norm(centres - coordinates.centre[sums.used], axis=1)
    rows = sums.counts.clip(0) + CHANCE * sums.count_noise
    # Part of a total is the rough one, whose rows had another centre and radius.
    by_row = sums.radius + 2 * math.exp(KNOWN_SCALE) * sums.radius + shifts
    by_noise = sums.total_noise * (math.sqrt(width) + CHANCE)
    # The products also have the rows of labels that the model lacks, each too few to be held.
    all_rows = rows.sum() + math.sqrt(MAX_CLASSES) * CHANCE * sums.count_noise
    product_noise = math.sqrt(2) * sums.product_noise * (math.sqrt(sums.products.size) + CHANCE)
    return bool(
        (shifts <= CHANCE * longest).all()
        and (np.linalg.norm(totals, axis=1) <= rows * by_row + by_noise).all()
        and np.linalg.norm(sums.product_matrix()) <= all_rows * sums.radius**2 + product_noise
    )
