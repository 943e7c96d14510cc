"""This module checks that a client's sums have the right form, and that samples could have them."""

import numpy as np

from continual.methods.base import BadUpdate, Update, require_like
from continual.methods.ridge.equalising import group_sums_template
from continual.methods.ridge.products import is_worth_factoring
from continual.methods.ridge.sums import GROUPS, group_sums, zero_sums
from continual.state import Arrays, prefixed

ROUNDING = 1.001  # the factor by which a float32 sum may exceed its bound


def check_sums(update: Update, features: int, known_groups: list[str] | None) -> None:
    """Raise `BadUpdate` unless an update holds the sums of as many samples as it claims.

    Args:
        update: a client's update.
        features: the number of features.
        known_groups: the groups that the server has, or None if no sums by group are wanted.
    """
    arrays = update.state.arrays
    require_like(arrays, _template(update, features, known_groups))
    counts = arrays["counts"]
    if counts.min() < 0 or counts.max() > update.samples or counts.sum() != update.samples:
        raise BadUpdate("its class counts do not add up to its samples")
    # No sample's features are longer than 1, which bounds every sum.
    are_possible = (
        _are_products_possible(arrays, update.samples)
        and (np.abs(arrays["totals"]).max(0) <= ROUNDING * counts).all()
        and (known_groups is None or group_sums(update.state).could_be_among(counts, ROUNDING))
    )
    if not are_possible:
        raise BadUpdate(f"no {update.samples} samples have these sums")


def _template(update: Update, features: int, known_groups: list[str] | None) -> Arrays:
    template = zero_sums(features, len(update.classes), np.float32)
    factor = update.state.arrays.get("factor")
    if factor is not None and factor.ndim and is_worth_factoring(update.samples, features):
        del template["products"]
        template["factor"] = np.zeros((min(len(factor), update.samples), features), np.float32)
    if known_groups is not None:
        names = update.state.values.get("names")
        by_group = group_sums_template(names, known_groups, features, len(update.classes))
        template |= prefixed(GROUPS, by_group)
    return template


def _are_products_possible(arrays: Arrays, samples: int) -> bool:
    if "factor" in arrays:
        return bool(np.square(arrays["factor"], dtype=np.float64).sum() <= ROUNDING * samples)
    diagonal = arrays["products"][np.cumsum(np.arange(1, len(arrays["totals"]) + 1)) - 1]
    return bool(
        diagonal.min() >= 0
        and diagonal.sum(dtype=np.float64) <= ROUNDING * samples
        and np.abs(arrays["products"]).max() <= ROUNDING * diagonal.max()
    )
