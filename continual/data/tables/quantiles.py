"""This module describes a column of numbers by rounded values, none of which is a rare row's."""

import math

import numpy as np

from continual.data.schema.layout import STEPS

_MOST_LISTED = 64  # with no more distinct values, each is told apart, as it may be a code
_OUTER_LEVELS = (0.002, 0.01, 0.99, 0.998)
_FEWEST_FOR_A_RANGE, _FEWEST_DISTINCT = 10, 8
# Pounds for kilograms are 2.2 times off, which shows only in a column of little spread.
_RATIO, _RATIO_IF_TIGHT, _TIGHT = 10, 2, 1.5


def draft_quantiles(values: np.ndarray, min_rows: int) -> tuple[float, ...]:
    """Return the quantiles of some numbers, with at least `min_rows` at or beyond each end.

    There is one if the numbers hardly vary, and none if there are too few of them.
    """
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered) < 2 * min_rows:
        return ()
    low, high = ordered[min_rows - 1], ordered[-min_rows]
    inner = ordered[(ordered >= low) & (ordered <= high)]
    distinct, counts = np.unique(inner, return_counts=True)
    if (distinct == distinct.round()).all() and float(high) - float(low) < _MOST_LISTED:
        is_dense = 2 * len(distinct) > high - low
        if is_dense:
            return tuple(map(float, range(int(low), int(high) + 1)))
    is_common = counts >= min_rows
    rest = counts[~is_common].sum()
    if len(distinct) == 1 or (1 < is_common.sum() <= _MOST_LISTED and rest < 2 * min_rows):
        return tuple(float(str(value)) for value in distinct[is_common])  # as short as it was
    return _rounded(np.unique(_evenly_spaced(ordered).clip(low, high)).astype(float))


def _evenly_spaced(values: np.ndarray) -> np.ndarray:
    """Return quantiles that are not used up by one value, such as 0, that fills most rows."""
    distinct, counts = np.unique(values, return_counts=True)
    spread = np.repeat(distinct, counts.clip(max=_most_of_one(counts)))
    levels = np.union1d(np.linspace(0, 1, STEPS + 1), _OUTER_LEVELS)
    return spread[np.rint(levels * (len(spread) - 1)).astype(int)]


def _most_of_one(counts: np.ndarray) -> int:
    """Return how many rows of one value count, so that none fills much more than one step."""
    most = counts.max()
    for _ in range(STEPS):
        most = min(most, math.ceil(counts.clip(max=most).sum() / STEPS))
    return int(most)


def draft_range(values: np.ndarray) -> tuple[float, float] | None:
    """Return where another file's `typical_value` should lie, or None if that cannot be said."""
    if (typical := typical_value(values)) is None:
        return None
    lower, upper = np.quantile(_measured(values), (0.25, 0.75))
    if lower < 0 < upper:  # any value near 0 is typical
        reach = _RATIO * max(-lower, upper)
        return _two_digits(-reach), _two_digits(reach)
    is_tight = max(upper / lower, lower / upper) < _TIGHT
    ratio = _RATIO_IF_TIGHT if is_tight else _RATIO
    low, high = sorted((typical / ratio, typical * ratio))
    return _two_digits(low), _two_digits(high)


def typical_value(values: np.ndarray) -> float | None:
    """Return the median of the numbers other than 0, or None if they are few or are grades."""
    measured = _measured(values)
    if len(measured) < _FEWEST_FOR_A_RANGE or len(np.unique(measured)) < _FEWEST_DISTINCT:
        return None
    return float(np.median(measured))


def _measured(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values) & (values != 0)].astype(float)


def _rounded(knots: np.ndarray) -> tuple[float, ...]:
    """Round each of some rising numbers as far as the gaps to its neighbours allow."""
    gaps = np.diff(knots)
    nearest = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
    places = -np.floor(np.log10(nearest)).astype(int)
    pairs = zip(knots.tolist(), places.tolist(), strict=True)
    return tuple(sorted({round(knot, digits) + 0.0 for knot, digits in pairs}))


def _two_digits(number: float) -> float:
    largest = float(np.finfo(np.float32).max)
    return float(f"{math.copysign(min(abs(number), largest), number):.2g}")
