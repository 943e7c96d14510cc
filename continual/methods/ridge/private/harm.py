"""This module says what each site does for the others, from the sites' noisy class means alone.

A site is flagged if its labels go against those of most other sites by far more than noise and
chance explain. Repeated or copied rows cannot be seen through the noise, and are not looked for.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np

from continual.methods.base import Contribution
from continual.methods.ridge.harm import CONTRARY, LARGEST
from continual.privacy.coordinates import Coordinates
from continual.privacy.gaussians import Gaussians, fit_gaussians
from continual.privacy.moments import Moments

CLEARLY = 3.5  # standard errors
MOST_COUNT_ERROR = 1 / 3  # of a class's count; with more, its mean is not compared


class _Site(NamedTuple):
    """A site is its classes' means, in units in which the rows of a class vary by about 1.

    Attributes:
        labels: its classes whose counts are clear of the noise.
        rows: each one's number of rows.
        means: its mean, from the public centre.
        errors: the variance of each value of that mean, from the noise and from chance.
        count_errors: the variance of the noise on its count, over the count's square.
    """

    labels: np.ndarray
    rows: np.ndarray
    means: np.ndarray
    errors: np.ndarray
    count_errors: np.ndarray

    @classmethod
    def of(cls, moments: Moments, pooled: Gaussians, coordinates: Coordinates) -> Self:
        sums = moments.by_class(coordinates)
        variances = pooled.variances + pooled.doubt
        means = pooled.along_axes(sums.means - coordinates.centre[sums.used]) / np.sqrt(variances)
        errors = sums.errors[:, None] / variances + 1 / sums.rows[:, None]
        is_clear = sums.count_errors < MOST_COUNT_ERROR**2
        fields = (sums.labels, sums.rows, means, errors, sums.count_errors)
        return cls(*(each[is_clear] for each in fields))

    def among(self, labels: np.ndarray) -> Self:
        """Return the site with only those of its classes that are among `labels`."""
        is_kept = np.isin(self.labels, labels)
        return type(self)(*(each[is_kept] for each in self))

    def cross(self) -> np.ndarray:
        """Return each class's rows times its mean's distance from the site's own mean."""
        return _contrasts(self.means, self.rows)


def contributions_of(
    sites: Mapping[str, Moments], total: Moments, coordinates: Coordinates
) -> dict[str, Contribution]:
    """Return each site's value to the unflagged others. A flagged site has the weight 0.

    Args:
        sites: each site's moments. With only one, the result is empty.
        total: the sum of them all.
        coordinates: those of the sums.
    """
    if len(sites) < 2:
        return {}
    pooled = fit_gaussians(total.by_class(coordinates))
    by_name = {
        name: _Site.of(moments.laid_out(moments.labels, total.used), pooled, coordinates)
        for name, moments in sites.items()
    }
    largest = sorted(by_name, key=lambda name: (-by_name[name].rows.sum(), name))[:LARGEST]
    flagged = {
        name
        for name, site in by_name.items()
        if _goes_against(site, [by_name[judge] for judge in largest if judge != name])
    }
    if 2 * len(flagged) >= len(by_name):  # they are too many to say who is right
        flagged = set()
    values = _values(by_name, flagged, [name for name in largest if name not in flagged])
    return {
        name: Contribution(value, 0.0, CONTRARY) if name in flagged else Contribution(value)
        for name, value in values.items()
    }


def _contrasts(means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each mean's distance from their weighted mean, times its weight."""
    if not len(means):
        return means
    return np.asarray(weights[:, None] * (means - weights @ means / weights.sum()))


def _goes_against(site: _Site, judges: Iterable[_Site]) -> bool:
    """Return whether a site's classes differ in the opposite direction to other sites' classes.

    Two thirds of the judges must say so, where the site's side counts the site itself, and the sum
    of their agreements must be clearly negative.
    """
    agreements, variance = [], 0.0
    together = np.zeros_like(site.means)
    for judge in judges:
        own, other = site.among(judge.labels), judge.among(site.labels)
        if len(own.labels) < 2 or not own.means.size:
            continue
        weights = 1 / (own.errors + other.errors).mean(1)
        direction = _contrasts(other.means, weights)
        agreements.append(np.vdot(direction, own.means))
        together[np.isin(site.labels, own.labels)] += direction
        variance += _variance_along(_contrasts(own.means, weights), other)
    against, agreeing = (np.array(agreements) < 0).sum(), (np.array(agreements) > 0).sum()
    variance += _variance_along(together, site)
    return bool(against >= 2 * (agreeing + 1) and sum(agreements) < -CLEARLY * np.sqrt(variance))


def _variance_along(directions: np.ndarray, site: _Site) -> float:
    """Return the variance of the sum of each direction times the site's mean of that class."""
    # A wrong count stretches its class's whole mean.
    stretch = site.count_errors @ np.square((directions * site.means).sum(1))
    return float(np.vdot(np.square(directions), site.errors) + stretch)


def _values(sites: Mapping[str, _Site], flagged: set[str], judges: list[str]) -> dict[str, float]:
    """Return the share by which each site lowers the judges' squared error.

    A judge is scored by a model of the other sites alone, so its own noise does not flatter it.
    """
    gains, errors = dict.fromkeys(sites, 0.0), dict.fromkeys(sites, 0.0)
    for name in judges:
        judge = sites[name]
        if len(judge.labels) < 2:
            continue
        parts = {other: _part(site, judge) for other, site in sites.items() if other != name}
        kept = [part for other, part in parts.items() if other not in flagged]
        cross = sum((each for each, _ in kept), np.zeros_like(judge.means))
        rows = sum(count for _, count in kept)
        as_it_is = _error(judge, cross, rows)
        for other, (own_cross, own_rows) in parts.items():
            sign = 1 if other in flagged else -1
            changed = _error(judge, cross + sign * own_cross, rows + sign * own_rows)
            before, after = (as_it_is, changed) if other in flagged else (changed, as_it_is)
            gains[other] += before - after
            errors[other] += before
    return {name: gains[name] / errors[name] if errors[name] else 0.0 for name in sites}


def _part(site: _Site, judge: _Site) -> tuple[np.ndarray, float]:
    """Return a site's `cross` and rows among a judge's classes, with a row for each of those."""
    shared, cross = site.among(judge.labels), np.zeros_like(judge.means)
    cross[np.isin(judge.labels, shared.labels)] = shared.cross()
    return cross, float(shared.rows.sum()) if len(shared.labels) > 1 else 0.0


def _error(judge: _Site, cross: np.ndarray, rows: float) -> float:
    """Return the squared error on a judge's rows of the regression that `cross` and `rows` give."""
    total = judge.rows.sum()
    shares, slopes = judge.rows / total, cross / max(rows, 1)
    # The means are in units of the spread within classes, to which that between them is added.
    weights = np.linalg.solve(np.eye(len(shares)) + (slopes @ slopes.T) / shares, slopes)
    scores = (judge.means - shares @ judge.means) @ weights.T
    missed = np.square(np.eye(len(shares)) - shares - scores).sum(1)
    return float(total * (shares @ missed + np.square(weights).sum()))
