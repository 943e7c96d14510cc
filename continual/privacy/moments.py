"""This module puts releases into a form in which they can be added up, with their noise."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from continual.privacy.coordinates import Coordinates
from continual.privacy.sums import MOST_PAIRED, NoisySums
from continual.state import TypedState

HELD, FAINT = 0, 1  # a class has one cell for the tasks that held it, and one for the others
CLEARLY = 2.5  # deviations of the noise, by which a faint cell must exceed 0 in order to count
_BY_CELL = ("rows", "counts", "count_variances", "total_variances", "totals")


@dataclass(frozen=True)
class Moments(TypedState):
    """These are the sums of one or more releases, in which a release that is mostly noise is light.

    Attributes:
        labels: the classes that have sums, in rising order.
        used: the coordinates that have sums, in the order of `Coordinates.order`.
        rows: the noisy number of rows in each cell, of shape (classes, 2).
        counts: the same, with each release's times its weight, as in all that follows.
        count_variances: the variance of the noise on each of those.
        totals: the sum of each cell's rows, of shape (classes, 2, coordinates).
        total_variances: the variance of the noise on each value of a cell's total.
        products: the sum of the rows' products, over the first `MOST_PAIRED` coordinates. A faint
            cell's rows are taken about the public centre, and all others about 0.
        product_variance: the variance of the noise on each product off the diagonal.
        squares: the sum of the rows' typical squared distances from their centres.
    """

    labels: np.ndarray
    used: np.ndarray
    rows: np.ndarray
    counts: np.ndarray
    count_variances: np.ndarray
    totals: np.ndarray
    total_variances: np.ndarray
    products: np.ndarray
    product_variance: float
    squares: float

    @classmethod
    def of_release(cls, sums: NoisySums) -> Self:
        """Return the moments of one task's release."""
        # The noise on a total is as large as the chance variation of this many rows.
        noise_in_rows = len(sums.used) * (sums.total_noise / sums.length) ** 2
        weight = sums.samples / (sums.samples + noise_in_rows)
        counts = np.where(sums.is_held, sums.counts.clip(1), sums.counts)
        centres, offsets = sums.centres.astype(np.float64), sums.totals.astype(np.float64)
        held, paired = sums.is_held, slice(sums.paired)
        moved = _moved(centres[held, paired], offsets[held, paired], counts[held])
        order = np.argsort(sums.labels)
        in_cell = np.column_stack([held, ~held])[order]
        totals = (offsets + counts[:, None] * centres)[order]
        return cls(
            labels=sums.labels[order],
            used=sums.used,
            rows=in_cell * counts[order, None],
            counts=in_cell * weight * counts[order, None],
            count_variances=in_cell * (weight * sums.count_noise) ** 2,
            totals=in_cell[:, :, None] * weight * totals[:, None],
            total_variances=in_cell * (weight * sums.total_noise) ** 2,
            products=weight * (sums.product_matrix() + moved),
            product_variance=(weight * sums.product_noise) ** 2,
            squares=float(weight * counts[held].sum() * sums.length**2),
        )

    @classmethod
    def pooled(cls, several: Iterable[Self], coordinates: Coordinates) -> Self:
        """Return the sum of one or more moments. Each is read once, so they need not fit memory."""
        remaining = iter(several)
        total = next(remaining)
        for each in remaining:
            labels = np.union1d(total.labels, each.labels)
            used = coordinates.order[np.isin(coordinates.order, np.r_[total.used, each.used])]
            one, other = total.laid_out(labels, used), each.laid_out(labels, used)
            added = (*_BY_CELL, "products", "product_variance", "squares")
            total = replace(one, **{n: getattr(one, n) + getattr(other, n) for n in added})
        return total

    def laid_out(self, labels: np.ndarray, used: np.ndarray) -> Self:
        """Return the moments with zeros for more classes and coordinates, which include its own."""
        if np.array_equal(labels, self.labels) and np.array_equal(used, self.used):
            return self
        rows = np.searchsorted(labels, self.labels)
        by_value = np.argsort(used)
        columns = by_value[np.searchsorted(used[by_value], self.used)]
        arrays = {name: np.zeros((len(labels), 2)) for name in _BY_CELL if name != "totals"}
        for name, array in arrays.items():
            array[rows] = getattr(self, name)
        totals = np.zeros((len(labels), 2, len(used)))
        totals[np.ix_(rows, np.array([HELD, FAINT]), columns)] = self.totals
        paired = min(len(used), MOST_PAIRED)
        kept = np.flatnonzero(columns[: len(self.products)] < paired)
        products = np.zeros((paired, paired))
        products[np.ix_(columns[kept], columns[kept])] = self.products[np.ix_(kept, kept)]
        grown = replace(self, labels=labels, used=used, totals=totals, products=products)
        return replace(grown, **arrays)  # type: ignore[arg-type]

    def by_class(self, coordinates: Coordinates, with_faint: bool = True) -> "ClassSums":
        """Return the sums of each class that has any rows, leaving out cells that are only noise.

        Args:
            coordinates: those of the sums.
            with_faint: whether a faint cell counts if its count stands clear of the noise.
        """
        is_clear = self.counts[:, FAINT] > CLEARLY * np.sqrt(self.count_variances[:, FAINT])
        is_clear &= with_faint
        kept = np.column_stack([self.counts[:, HELD] > 0, is_clear])
        centre = coordinates.centre[self.used[: len(self.products)]]
        count = self.counts[is_clear, FAINT].sum(keepdims=True)
        offset = self.totals[is_clear, FAINT, : len(centre)].sum(0) - count * centre
        present = kept.any(1)
        counts = (kept * self.counts).sum(1)[present]
        return ClassSums(
            labels=self.labels[present],
            used=self.used,
            rows=(kept * self.rows).sum(1)[present].clip(1),
            counts=counts,
            count_errors=(kept * self.count_variances).sum(1)[present] / counts**2,
            means=(kept[:, :, None] * self.totals).sum(1)[present] / counts[:, None],
            errors=(kept * self.total_variances).sum(1)[present] / counts**2,
            products=self.products + _moved(centre[None], offset[None], count),
            product_variance=self.product_variance,
            typical_square=self.squares / self.counts[:, HELD].sum(),
        )


@dataclass(frozen=True)
class ClassSums:
    """These are `Moments` with one cell for each class, and with all products taken about 0.

    Attributes:
        means: each class's noisy mean.
        errors: the variance of the noise on each value of that mean.
        count_errors: the variance of the noise on its count, over the count's square.
        typical_square: a row's typical squared distance from its centre.
        labels, used, rows, counts, products, product_variance: as in `Moments`.
    """

    labels: np.ndarray
    used: np.ndarray
    rows: np.ndarray
    counts: np.ndarray
    count_errors: np.ndarray
    means: np.ndarray
    errors: np.ndarray
    products: np.ndarray
    product_variance: float
    typical_square: float

    def first(self, width: int) -> Self:
        """Return the sums of only the first `width` coordinates."""
        return replace(
            self,
            used=self.used[:width],
            means=self.means[:, :width],
            products=self.products[:width, :width],
            typical_square=self.typical_square * width / len(self.used),
        )


def _moved(centres: np.ndarray, offsets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return what products gain if they are taken about 0, and not about these centres.

    For a centre c with n rows, whose total about it is t, that is ctᵀ + tcᵀ + nccᵀ.
    """
    half = centres.T @ (offsets + counts[:, None] * centres / 2)
    return np.asarray(half + half.T)
