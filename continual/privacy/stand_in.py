"""This module draws the synthetic rows that a method trains on in place of a site's real ones.

They follow from the noisy sums alone, so nothing that is learnt from them spends any budget.
"""

import numpy as np

from continual.data.types import Spec
from continual.privacy.coordinates import coordinates_of
from continual.privacy.counts import whole_counts
from continual.privacy.gaussians import fit_gaussians
from continual.privacy.moments import Moments
from continual.privacy.sums import NoisySums

ROWS_AT_ONCE = 4096


def draw_stand_in(
    spec: Spec, sums: NoisySums, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `sums.samples` rows as a model's inputs, and their labels in rising order.

    Args:
        spec: the form of one sample. A table's schema may have grown since the release.
        sums: a task's release. Each label that it holds gets its noisy number of rows.
        rng: draws the rows. It need not be secret.
    """
    coordinates = coordinates_of(spec)
    by_class = Moments.of_release(sums).by_class(coordinates, with_faint=False)
    gaussians = fit_gaussians(by_class)
    places = np.repeat(np.arange(len(by_class.labels)), whole_counts(by_class.rows))

    def widened(rows: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(rows), len(coordinates.centre)))
        whole[:, sums.used] = rows
        return whole

    means, spread = widened(gaussians.means), widened(gaussians.spread()[None])[0]
    x = np.empty((len(places), *spec.shape), np.float32)
    for start in range(0, len(places), ROWS_AT_ONCE):
        batch = places[start : start + ROWS_AT_ONCE]
        codes = _opposite_pairs(len(batch), len(sums.used), rng) * np.sqrt(gaussians.variances)
        offsets = widened(gaussians.from_axes(codes))
        x[start : start + len(batch)] = coordinates.decode(means[batch], offsets, spread)
    return x, by_class.labels[places]


def _opposite_pairs(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Return standard normal rows in pairs that cancel, so that a small class keeps its mean."""
    halves = rng.standard_normal(((rows + 1) // 2, columns))
    return np.stack([halves, -halves], 1).reshape(2 * len(halves), columns)[:rows]
