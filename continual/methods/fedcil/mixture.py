"""This module fits a mixture of Gaussians to each class of a task, as a kept generator's start."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from continual.state import TypedState

SAMPLES_PER_COMPONENT = 20  # a class has at most one component for every so many samples
# No component is fitted to fewer, since it would copy them. A smaller class is blurred.
FEWEST_SAMPLES = 10
BLUR = 0.5  # in the model's inputs, whose columns vary by about 1
MOST_VALUES = 2**20  # in one class's components, which is what limits them for large images
CLUSTERING_PASSES = 10
MOST_FITTED = 1024  # samples of a component that its axes come from


@dataclass(frozen=True)
class Mixture(TypedState):
    """A mixture has a row for each component, sorted by class. Its samples are flat.

    A component's sample is its mean, plus a Gaussian code along its axes, plus independent Gaussian
    noise in each column.

    Attributes:
        labels: each component's class.
        counts: each component's number of training samples.
        means: each component's mean, of shape (components, columns).
        axes: its principal axes, each as long as the spread along it: (components, rank, columns).
        rests: the standard deviation that the axes leave in each column: (components, columns).
    """

    labels: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    axes: np.ndarray
    rests: np.ndarray

    def choose(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a random component of each label's class, in proportion to the `counts`."""
        # With the samples lined up by component, pick one of the label's and see whose it is.
        ends = self.counts.cumsum()
        first = (ends - self.counts)[np.searchsorted(self.labels, labels)]
        last = ends[np.searchsorted(self.labels, labels, "right") - 1]
        return np.searchsorted(ends, rng.integers(first, last), "right")

    def numbers_in_class(self, components: np.ndarray) -> np.ndarray:
        """Return each of these components' position among those of its class."""
        return components - np.searchsorted(self.labels, self.labels[components])

    def decode(
        self, components: np.ndarray, codes: Tensor, source: torch.Generator | None
    ) -> Tensor:
        """Return a sample for each component and code.

        `source` draws the noise off the axes. Without one, the samples have no such noise.
        """
        device = codes.device
        means, axes, rests, rows = (
            torch.from_numpy(array).to(device)
            for array in (self.means, self.axes, self.rests, components)
        )
        samples = means[rows] + weighted_rows(axes, rows, codes)
        if source is None:
            return samples
        return samples.addcmul_(
            rests[rows], torch.randn(samples.shape, generator=source, device=device)
        )

    def spreads(self, components: np.ndarray) -> np.ndarray:
        """Return each column's standard deviation in each of these components."""
        variances = np.square(self.rests) + np.einsum("crd,crd->cd", self.axes, self.axes)
        return np.sqrt(variances)[components]

    def encode(self, x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each real sample's nearest component of its class, and its code in that one."""
        distances = _distances(x, self.means)
        components = np.where(labels[:, None] == self.labels, distances, np.inf).argmin(1)
        codes = np.zeros((len(x), self.axes.shape[1]), np.float32)
        for component in np.unique(components):
            rows, axes = components == component, self.axes[component]
            lengths = np.square(axes).sum(1)
            codes[rows] = (x[rows] - self.means[component]) @ axes.T / np.maximum(lengths, 1e-12)
        return components, codes


def weighted_rows(matrices: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """Return `weights[i] @ matrices[chosen[i]]` for each i, without copying a matrix for each."""
    _, height, width = matrices.shape
    rows = height * chosen[:, None] + torch.arange(height, device=chosen.device)
    return F.embedding_bag(rows, matrices.view(-1, width), per_sample_weights=weights, mode="sum")


def fit_mixture(
    x: np.ndarray, y: np.ndarray, components: int, rank: int, rng: np.random.Generator
) -> Mixture:
    """Cluster each class's samples, and fit a Gaussian to each cluster.

    Args:
        x: the samples, each flat.
        y: their classes.
        components: the most clusters in a class. Few or large samples get fewer.
        rank: the most principal axes of a Gaussian.
        rng: chooses where the clustering starts.
    """
    components = min(components, max(MOST_VALUES // ((rank + 2) * x.shape[1]), 1))
    rows = []
    for label in np.unique(y):
        for cluster in _clusters(x[y == label], components, rng):
            mean, axes, rests = _fit_gaussian(cluster, rank)
            rows.append((label, len(cluster), mean, axes, rests))
    return Mixture(*(np.stack(column) for column in zip(*rows, strict=True)))


def _clusters(x: np.ndarray, most: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return up to `most` clusters by k-means. One that is too small gives up its samples."""
    count = int(np.clip(len(x) // SAMPLES_PER_COMPONENT, 1, most))
    centres = x[rng.choice(len(x), count, replace=False)]
    for _ in range(CLUSTERING_PASSES):
        distances = _distances(x, centres)
        sizes = np.bincount(distances.argmin(1), minlength=len(centres))
        nearest = distances[:, sizes >= min(FEWEST_SAMPLES, len(x))].argmin(1)
        clusters = [x[nearest == number] for number in np.unique(nearest)]
        centres = np.stack([cluster.mean(0) for cluster in clusters])
    return clusters


def _fit_gaussian(x: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a cluster's mean, its axes, and the spread that they leave in each column."""
    mean, axes = x.mean(0), np.zeros((rank, x.shape[1]), np.float32)
    if len(x) < FEWEST_SAMPLES:
        # The server knows the run's seed, so this noise follows from the samples themselves.
        secret = np.random.default_rng(list(hashlib.sha256(x.tobytes()).digest()))
        noise = secret.standard_normal(len(mean), np.float32) * np.float32(BLUR / len(x) ** 0.5)
        return mean + noise, axes, np.full_like(mean, BLUR)
    stride = math.ceil(len(x) / MOST_FITTED)
    centred = x[::stride] - mean
    centred /= np.sqrt(np.float32(len(centred)))
    _, spreads, directions = np.linalg.svd(centred, full_matrices=False)
    # With as many axes as samples, the axes would hold the samples exactly.
    kept = min(rank, len(centred) // 2, len(spreads))
    axes[:kept] = spreads[:kept, None] * directions[:kept]
    rest = np.square(centred).sum(0) - np.square(axes).sum(0)
    return mean, axes, np.sqrt(rest.clip(0))


def _distances(x: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the squared distance from each sample to each centre, less a term of the sample's.

    That term is the same for all centres, so it changes no sample's nearest one.
    """
    middle = centres.mean(0)  # far from the origin, the squares would cancel
    centres = centres - middle
    distances: np.ndarray = np.square(centres).sum(1) - 2 * (x - middle) @ centres.T
    return distances
