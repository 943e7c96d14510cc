"""This module makes the second step of a task's release: noisy sums of its clipped rows.

Noise is in proportion to the clipping radius, so the rows are first made short. A rough total gives
each label a centre, and the totals and products are then taken about those centres. Every radius
and centre follows from the spec and from noisy values that came before it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from continual.data.scaling import MAX_Z_SCORE
from continual.data.types import Spec
from continual.privacy import shares
from continual.privacy.clipping import clipped, unit_weights
from continual.privacy.coordinates import KNOWN_SCALE, Coordinates, coordinates_of
from continual.privacy.counts import NoisyCounts, whole_counts
from continual.privacy.noise import Noise, deviation_of
from continual.state import TypedState

MOST_PAIRED = 768  # coordinates that have products, which are then 295,296 values
MOST_SPARE_VALUES = 20_000  # in the totals of all labels; beyond it, only held labels have any
ROWS_AT_ONCE = 4096
DOUBT_IN_DEVIATIONS = 2.5  # how many deviations of a guessed length its doubt spans
# A radius is a typical length times a slack, which grows as the rows outweigh the noise.
ROWS_FOR_SLACK, MOST_SLACK = 40.0, 3.0


@dataclass(frozen=True)
class NoisySums(TypedState):
    """These are all that a task's training rows ever tell the server, in `Coordinates`.

    Attributes:
        labels: the labels that have sums, each of which has a row in the next five arrays.
        is_held: whether the task seems to hold the label. Only those get a stand-in.
        counts: the label's noisy number of rows.
        centres: what its rows were measured from. Unless it is held, that is the public centre.
        totals: the sum of its rows, each less the centre and clipped to the `radius`.
        used: the coordinates that the columns of `centres` and `totals` stand for.
        products: the sum of all those rows' products with themselves, over the first `paired`
            columns. It is the upper triangle, row by row.
        length: a row's typical distance from its centre.
        radius: the distance at which it was clipped.
        count_noise: the deviation of the noise on each count.
        total_noise: that on each value of the totals.
        product_noise: that on each product off the diagonal. On it, it is √2 times as much.
    """

    labels: np.ndarray
    is_held: np.ndarray
    counts: np.ndarray
    centres: np.ndarray
    totals: np.ndarray
    used: np.ndarray
    products: np.ndarray
    length: float
    radius: float
    count_noise: float
    total_noise: float
    product_noise: float

    @property
    def held(self) -> tuple[int, ...]:
        """These are the labels that the task seems to hold, in rising order."""
        return tuple(sorted(self.labels[self.is_held].tolist()))

    @property
    def samples(self) -> int:
        """This is the number of rows of the held labels, as in `NoisyCounts`."""
        return int(whole_counts(self.counts[self.is_held]).sum())

    @property
    def paired(self) -> int:
        """This is the number of first columns that have products."""
        return min(len(self.used), MOST_PAIRED)

    def product_matrix(self) -> np.ndarray:
        """Return the products as a whole symmetric matrix."""
        upper = np.zeros((self.paired, self.paired))
        upper[np.triu_indices(self.paired)] = self.products
        return upper + np.triu(upper, 1).T

    def renumbered(self, numbers: Mapping[int, int]) -> Self:
        """Return the sums with other numbers for their labels.

        Args:
            numbers: the model's number for each of the site's. A label that has none is left out.
        """
        kept = [row for row, label in enumerate(self.labels.tolist()) if label in numbers]
        return replace(
            self,
            labels=np.array([numbers[label] for label in self.labels[kept].tolist()], np.int64),
            is_held=self.is_held[kept],
            counts=self.counts[kept],
            centres=self.centres[kept],
            totals=self.totals[kept],
        )


def noisy_sums(
    spec: Spec,
    x: np.ndarray,
    y: np.ndarray,
    persons: np.ndarray | None,
    counts: NoisyCounts,
    rho: float,
    noise: Noise,
) -> NoisySums:
    """Sum a task's rows, spending all of its budget that `noisy_counts` has left.

    Args:
        spec: the form of one sample.
        x: the training rows, as a model's inputs under `public_scaling`. There may be none.
        y: each row's label, numbered as in `counts`.
        persons: a number for each row, equal for one person's, or None.
        counts: the first step of the same task's release.
        rho: the task's whole budget.
        noise: the source of the noise.
    """
    coordinates = coordinates_of(spec)
    width, labels = len(coordinates.used), np.arange(len(counts.counts))
    # A label with too few rows to show in one task may still show in the sums of many.
    if len(labels) * width > MOST_SPARE_VALUES:
        labels = np.array(counts.held)
    is_held, sizes = np.isin(labels, counts.held), counts.counts[labels]
    rows = _ExactRows(coordinates, x, y, persons, labels, noise)
    slack = _slack(counts.samples, width, rho)

    origin = np.tile(coordinates.centre[coordinates.used], (len(labels), 1))
    guess = _Guess(coordinates.length, coordinates.doubt)
    length = rows.noisy_length(origin, is_held, counts.samples, guess, shares.FIRST_LENGTH * rho)
    rough = rows.noisy_totals(origin, slack * length, shares.ROUGH_TOTALS * rho)
    rough_noise = deviation_of(slack * length, shares.ROUGH_TOTALS * rho)
    shifts = np.zeros_like(rough)
    shifts[is_held] = _rough_means(rough[is_held], sizes[is_held].clip(1), rough_noise, length)
    centres = origin + shifts

    guess = _Guess(_length_left(length, shifts[is_held], sizes[is_held].clip(1)), KNOWN_SCALE)
    length = rows.noisy_length(centres, is_held, counts.samples, guess, shares.SECOND_LENGTH * rho)
    radius = slack * length
    fine = rows.noisy_totals(centres, radius, shares.TOTALS * rho)
    fine_noise = deviation_of(radius, shares.TOTALS * rho)
    products = rows.noisy_products(centres, radius, shares.PRODUCTS * rho)

    # The rough totals measure the same thing again, though with the counts' noise on top.
    miscount = counts.deviation**2 * np.square(shifts[is_held]).sum(1).mean() / max(width, 1)
    trust = fine_noise**2 / (fine_noise**2 + rough_noise**2 + miscount)
    totals = (1 - trust) * fine + trust * (rough - sizes[:, None] * shifts)
    return NoisySums(
        labels=labels,
        is_held=is_held,
        counts=sizes,
        centres=centres.astype(np.float32),
        totals=totals.astype(np.float32),
        used=coordinates.used,
        products=products.astype(np.float32),
        length=length,
        radius=radius,
        count_noise=counts.deviation,
        total_noise=fine_noise * math.sqrt(1 - trust),
        product_noise=deviation_of(radius**2, shares.PRODUCTS * rho) / math.sqrt(2),
    )


@dataclass(frozen=True)
class _Guess:
    """A guess is a length, and the logarithm of the factor by which it may be wrong."""

    length: float
    doubt: float


class _ExactRows:
    """These are a task's exact rows. Each method returns only what has passed through the noise.

    In the methods, `centres` has a row for each of `labels`, and `rho` is what the method spends.
    """

    def __init__(
        self,
        coordinates: Coordinates,
        x: np.ndarray,
        y: np.ndarray,
        persons: np.ndarray | None,
        labels: np.ndarray,
        noise: Noise,
    ) -> None:
        self._noise = noise
        self._places = np.searchsorted(labels, y).clip(max=len(labels) - 1)
        self._weights = unit_weights(len(y), persons) * (labels[self._places] == y)
        self._values = np.empty((len(y), len(coordinates.used)), np.float32)
        for rows in self._batches():
            inputs = torch.from_numpy(_bounded(x[rows]))
            self._values[rows] = np.nan_to_num(
                coordinates.encode(inputs).numpy()[:, coordinates.used]
            )

    def noisy_length(
        self, centres: np.ndarray, is_held: np.ndarray, samples: int, guess: _Guess, rho: float
    ) -> float:
        """Return the held labels' rows' typical distance from their centres.

        It is a geometric mean, drawn towards the `guess` as far as the noise outweighs the rows.
        """
        total, reach = 0.0, math.exp(guess.doubt)
        for places, weights, offsets in self._offsets(centres):
            ratios = np.linalg.norm(offsets, axis=1) / guess.length
            total += (weights * is_held[places]) @ np.log(ratios.clip(1 / reach, reach))
        mean = self._noise.add(np.array([total]), guess.doubt, rho)[0] / samples
        trust = 1 / (1 + (DOUBT_IN_DEVIATIONS * deviation_of(1.0, rho) / samples) ** 2)
        return guess.length * math.exp(np.clip(trust * mean, -guess.doubt, guess.doubt))

    def noisy_totals(self, centres: np.ndarray, radius: float, rho: float) -> np.ndarray:
        """Return each label's sum of its rows, each less its centre and clipped."""
        totals = np.zeros_like(centres)
        for places, weights, offsets in self._offsets(centres):
            np.add.at(totals, places, weights[:, None] * clipped(offsets, radius))
        return self._noise.add(totals, radius, rho)

    def noisy_products(self, centres: np.ndarray, radius: float, rho: float) -> np.ndarray:
        """Return the upper triangle of the sum of those rows' products with themselves."""
        paired = min(centres.shape[1], MOST_PAIRED)
        products = np.zeros((paired, paired))
        for _, weights, offsets in self._offsets(centres):
            weighted = np.sqrt(weights)[:, None] * clipped(offsets, radius)[:, :paired]
            products += weighted.T @ weighted
        # With these factors the triangle is as long as the matrix, which for one row is radius².
        down, across = np.triu_indices(paired)
        factors = np.where(down == across, 1.0, math.sqrt(2))
        noisy: np.ndarray = self._noise.add(factors * products[down, across], radius**2, rho)
        return np.asarray(noisy / factors)

    def _offsets(self, centres: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield batches of the rows' labels' places, their weights, and the rows less centres."""
        for rows in self._batches():
            places = self._places[rows]
            yield places, self._weights[rows], self._values[rows] - centres[places]

    def _batches(self) -> Iterator[slice]:
        return (slice(at, at + ROWS_AT_ONCE) for at in range(0, len(self._values), ROWS_AT_ONCE))


def _bounded(x: np.ndarray) -> np.ndarray:
    """Return inputs in float32, with 0 for NaN, and none beyond what scaling can give."""
    return np.ascontiguousarray(np.nan_to_num(x).clip(-MAX_Z_SCORE, MAX_Z_SCORE), np.float32)


def _slack(samples: int, width: int, rho: float) -> float:
    """Return a radius over the typical length. Where noise matters less, fewer rows are clipped."""
    noise_in_rows = deviation_of(1.0, rho) * math.sqrt(max(width, 1))
    return float(np.clip((samples / (ROWS_FOR_SLACK * noise_in_rows)) ** 0.25, 1, MOST_SLACK))


def _rough_means(totals: np.ndarray, sizes: np.ndarray, noise: float, length: float) -> np.ndarray:
    """Return each label's mean, drawn towards all labels' mean, which is drawn towards 0.

    Args:
        totals: each label's noisy total.
        sizes: its number of rows.
        noise: the deviation of the noise on each value of the totals.
        length: a row's typical length. No true mean is much longer.
    """
    means, errors = totals / sizes[:, None], totals.shape[1] * np.square(noise / sizes)
    precisions = np.square(sizes) / np.square(sizes).sum()
    common = _shrunk((precisions @ means)[None], np.square(precisions) @ errors[:, None], length)
    return np.asarray(common + _shrunk(means - common, errors, length))


def _shrunk(vectors: np.ndarray, errors: np.ndarray, longest: float) -> np.ndarray:
    """Return vectors times their signal's share, given the squared length of each one's noise."""
    signals = (np.square(vectors).sum(1) - errors).clip(0, longest**2 / 2)
    return np.asarray(vectors * (signals / np.maximum(signals + errors, 1e-300))[:, None])


def _length_left(length: float, shifts: np.ndarray, sizes: np.ndarray) -> float:
    """Return the rows' expected distance from centres that have moved towards them."""
    explained = np.average(np.square(shifts).sum(1), weights=sizes)
    return math.sqrt(max(length**2 - explained, length**2 / 4))
