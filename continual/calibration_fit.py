"""This module fits a `Calibration` to the clients' counts of margins."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from continual.calibration import Calibration, middles_of

# The prior on a class's offset, in log odds, has whichever of these deviations explains the counts
# best. A few samples then cannot move the answers unless they clearly call for it.
OFFSET_DEVIATIONS = (0.1, 0.5, 2.0)
# Scores are often far off for a class that is much rarer or commoner than the others. Its deviation
# is at least this many times the logarithm of that ratio.
DEVIATION_FOR_IMBALANCE = 2.0


class _Rows(NamedTuple):
    """These are the rows of a logistic regression, one for each bin of each class.

    Attributes:
        margin: the bin's margin.
        class_index: its class, numbered from 0 without gaps.
        samples: how many samples it holds.
        targets: the sum of those samples' target probabilities.
    """

    margin: np.ndarray
    class_index: np.ndarray
    samples: np.ndarray
    targets: np.ndarray


class _Curve(NamedTuple):
    """A curve is a fitted regression. Its `surprise` is minus the logarithm of its evidence."""

    surprise: float
    slope: float
    offsets: list[float]


def fit_calibration(
    clients: Iterable[Mapping[int, Mapping[int, tuple[int, int]]]],
    most_samples: float,
    with_offsets: bool = True,
    training: Mapping[int, int] | None = None,
) -> Calibration | None:
    """Return the calibration that fits all clients' counts, or None if they hold no sample.

    Args:
        clients: each client's `MarginCounts`.
        most_samples: how many different samples there can be. Clients may share samples, so
            counts that come to more are scaled down to this.
        with_offsets: whether classes get offsets, which can change which is the likeliest.
        training: the clients' training samples of each class. With offsets, the probabilities
            follow these shares, which are far surer than those of the few validation samples.
    """
    found = []
    for counts in clients:
        for number, by_bin in counts.items():
            found += [(number, bin_, *pair) for bin_, pair in by_bin.items()]
    numbers, bins, positives, negatives = np.array(found, np.float64).reshape(-1, 4).T
    if not positives.sum():
        return None
    weight = min(1.0, max(most_samples, 1) / positives.sum())
    positives, negatives = weight * positives, weight * negatives
    classes, class_of_row = np.unique(numbers.astype(np.int64), return_inverse=True)
    if with_offsets and training:
        sizes = np.array([training.get(number, 0) for number in classes.tolist()])
        positives, negatives = _at_shares(sizes, class_of_row, positives, negatives)
    middles = middles_of(bins)
    # The search works best on margins of about 1.
    scale = float(np.median(np.abs(middles[middles != 0]))) if middles.any() else 1.0
    # Platt's targets stop short of 0 and 1, so a few flawless answers do not make it certain.
    targets = positives * (positives.sum() + 1) / (positives.sum() + 2)
    targets += negatives / (negatives.sum() + 2)

    rows = _Rows(middles / scale, class_of_row, positives + negatives, targets)
    if not with_offsets:
        return Calibration(
            _fit(rows, np.zeros(len(classes))).slope / scale, {}, round(positives.sum())
        )
    sizes = np.log1p(np.bincount(class_of_row, positives))
    least = DEVIATION_FOR_IMBALANCE * np.abs(sizes - sizes.mean())
    least = least.clip(max=OFFSET_DEVIATIONS[-1])
    curve = min(_fit(rows, np.maximum(least, deviation)) for deviation in OFFSET_DEVIATIONS)
    offsets = dict(zip(classes.tolist(), curve.offsets, strict=True))
    return Calibration(curve.slope / scale, offsets, round(positives.sum()))


def _at_shares(
    sizes: np.ndarray, class_of_row: np.ndarray, positives: np.ndarray, negatives: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts, weighted so that the classes are as common as their `sizes` say."""
    own, others = (np.bincount(class_of_row, each) for each in (positives, negatives))
    shares = sizes / max(sizes.sum(), 1)
    can_weigh = (own > 0) & (others > 0) & (shares > 0) & (shares < 1)
    own_weight = np.where(can_weigh, shares * (own + others) / own.clip(min=1e-9), 1)
    others_weight = np.where(can_weigh, (1 - shares) * (own + others) / others.clip(min=1e-9), 1)
    return positives * own_weight[class_of_row], negatives * others_weight[class_of_row]


def _fit(rows: _Rows, deviation: np.ndarray) -> _Curve:
    """Fit the slope, which is never negative, and offsets whose priors have these deviations."""
    count = int(rows.class_index.max()) + 1

    def log_odds(parameters: np.ndarray) -> np.ndarray:
        # After the slope come the offsets, in units of the deviation.
        return parameters[0] * rows.margin + (deviation * parameters[1:])[rows.class_index]

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        odds, offsets = log_odds(parameters), parameters[1:]
        loss = rows.samples @ np.logaddexp(odds, 0) - rows.targets @ odds + offsets @ offsets / 2
        errors = rows.samples * expit(odds) - rows.targets
        by_class = deviation * np.bincount(rows.class_index, errors, count) + offsets
        return loss, np.r_[errors @ rows.margin, by_class]

    start, bounds = np.r_[1.0, np.zeros(count)], [(0, None), *[(None, None)] * count]
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12)
    chances = expit(log_odds(best.x))
    curvature = np.bincount(rows.class_index, rows.samples * chances * (1 - chances), count)
    surprise = best.fun + np.log1p(deviation**2 * curvature).sum() / 2  # by Laplace's method
    return _Curve(float(surprise), float(best.x[0]), (deviation * best.x[1:]).tolist())
