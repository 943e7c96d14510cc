"""This module fixes the coordinates in which rows are summed. They follow from the spec alone.

A row's coordinates never depend on another row, and they stay the same as a table's schema grows.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import scipy.fft
import torch
from torch import Tensor

from continual.data.encoders.edges import BATCH, MIN_STRAIGHTENED_SIDE, edge_features
from continual.data.scaling import MAX_Z_SCORE, edge_scaling, has_edge_features
from continual.data.schema.inputs import inputs_in_use
from continual.data.schema.layout import Layout
from continual.data.types import Spec
from continual.privacy.table_rows import valid_rows

# The natural logarithm of the factor by which rows may be longer or shorter than expected.
KNOWN_SCALE, UNKNOWN_SCALE = 1.0, 3.0
FLAG_SIZE = 1.5  # of a table's 0/1 inputs, beside ranks that vary by 1
FIRST_CATEGORIES = 8  # of each column, which come before a text's embedding
GREY_SIDE, COLOUR_SIDE = 12, 8  # the frequencies that are kept along each side of an image
PIXEL_LENGTH = 16.0  # of an image that is all black or all white, beside edges that are 15 long


class Coordinates(ABC):
    """Coordinates turn a model's inputs into the vector that a site sums, and back.

    Attributes:
        centre: where rows are expected to lie, before any has been seen.
        order: all the coordinates, with those first whose products matter most.
        used: the coordinates that can vary, in that order.
        length: a row's expected distance from the centre.
        doubt: the logarithm of the factor by which `length` may be wrong.
    """

    def __init__(self, centre: np.ndarray, length: float, doubt: float) -> None:
        self.centre, self.length, self.doubt = centre, length, doubt
        self.order = self.used = np.arange(len(centre))

    @abstractmethod
    def encode(self, x: Tensor) -> Tensor:
        """Return the coordinates of a batch of inputs."""

    @abstractmethod
    def decode(self, means: np.ndarray, offsets: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """Return valid inputs for draws from Gaussians, all of which are in coordinates.

        Args:
            means: the mean of each row's Gaussian.
            offsets: each row's distance from its mean.
            spread: the deviation of the offsets in each coordinate.
        """


def coordinates_of(spec: Spec) -> Coordinates:
    """Return the coordinates for samples that pass `require_describable`."""
    if spec.kind == "image":
        return ImageCoordinates(spec)
    if spec.table:
        return TableCoordinates(spec.table, spec.shape[0])
    return VectorCoordinates(spec)


class VectorCoordinates(Coordinates):
    """The coordinates of embeddings, edge features and plain arrays are the inputs themselves."""

    def __init__(self, spec: Spec) -> None:
        doubt = KNOWN_SCALE if has_edge_features(spec) else UNKNOWN_SCALE
        super().__init__(np.zeros(spec.shape[0]), math.sqrt(spec.shape[0]), doubt)

    def encode(self, x: Tensor) -> Tensor:
        return x

    def decode(self, means: np.ndarray, offsets: np.ndarray, spread: np.ndarray) -> np.ndarray:
        rows: np.ndarray = (means + offsets).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        return rows


class TableCoordinates(Coordinates):
    """A table's coordinates are its inputs, with the 0/1 inputs enlarged.

    Args:
        layout: the table's layout.
        width: the number of inputs. Those beyond the layout's are a text's embedding.
    """

    def __init__(self, layout: Layout, width: int) -> None:
        self._layout, self._sizes = layout, np.ones(width)
        text = width - layout.width
        is_used = np.r_[inputs_in_use(layout), np.ones(text, bool)]
        centre, variances = np.zeros(width), np.ones(width)
        turns = np.r_[np.zeros(layout.width), np.full(text, FIRST_CATEGORIES)]
        for inputs in layout.inputs:
            span = slice(inputs.start, inputs.start + inputs.width)
            turns[span] = range(inputs.width)
            if inputs.form == "rank":
                continue
            self._sizes[span] = FLAG_SIZE
            if inputs.form == "empty":
                variances[span] = 0.25 * FLAG_SIZE**2
                continue
            share = 1 / max(is_used[span].sum(), 2)
            centre[span] = share * FLAG_SIZE * is_used[span]
            variances[span] = share * (1 - share) * FLAG_SIZE**2
        length = math.sqrt(max(variances[is_used].sum(), 1))
        super().__init__(centre, length, UNKNOWN_SCALE if text else KNOWN_SCALE)
        self.order = np.argsort(turns, kind="stable")
        self.used = self.order[is_used[self.order]]

    def encode(self, x: Tensor) -> Tensor:
        return x * torch.from_numpy(self._sizes.astype(np.float32)).to(x.device)

    def decode(self, means: np.ndarray, offsets: np.ndarray, spread: np.ndarray) -> np.ndarray:
        sizes = self._sizes
        return valid_rows(self._layout, means / sizes, offsets / sizes, spread / sizes)


class ImageCoordinates(Coordinates):
    """An image's coordinates are its lowest frequencies, and then its edge features.

    The stand-in is drawn from the frequencies, while the private ridge learns most from the edges.
    A very small image has no edge features.

    Attributes:
        frequencies: the number of coordinates before the edge features.
    """

    def __init__(self, spec: Spec) -> None:
        channels, height, width = spec.shape
        side = GREY_SIDE if channels == 1 else COLOUR_SIDE
        self._spec, self._scale = spec, PIXEL_LENGTH / math.sqrt(math.prod(spec.shape))
        self._down, self._across = _cosines(height, side), _cosines(width, side)
        self.frequencies = channels * len(self._down) * len(self._across)
        self._edges = 0
        if min(height, width) >= MIN_STRAIGHTENED_SIDE:
            self._edges = edge_features(torch.zeros(1, *spec.shape), spec).shape[1]
        length = math.sqrt((0.8 * PIXEL_LENGTH) ** 2 + self._edges)
        super().__init__(np.zeros(self.frequencies + self._edges), length, KNOWN_SCALE)

    def encode(self, x: Tensor) -> Tensor:
        down, across = (torch.from_numpy(each).to(x.device) for each in (self._down, self._across))
        frequencies = (down @ x @ across.T).flatten(1) * self._scale
        if not self._edges:
            return frequencies
        # An exported graph takes any number of rows at once.
        batches = [x] if torch.compiler.is_compiling() else x.split(BATCH)
        edges = torch.cat([edge_features(images, self._spec) for images in batches])
        scaling = edge_scaling(self._edges)
        edges = (edges - x.new_tensor(scaling.mean)) / x.new_tensor(scaling.deviation)
        return torch.cat([frequencies, edges], 1)

    def decode(self, means: np.ndarray, offsets: np.ndarray, spread: np.ndarray) -> np.ndarray:
        frequencies = (means + offsets)[:, : self.frequencies] / self._scale
        grids = frequencies.reshape(len(means), -1, len(self._down), len(self._across))
        images: np.ndarray = (self._down.T @ grids.astype(np.float32) @ self._across).clip(-1, 1)
        return images


def _cosines(pixels: int, count: int) -> np.ndarray:
    """Return the first `count` rows of the orthonormal cosine transform along one side."""
    return np.asarray(scipy.fft.dct(np.eye(pixels), norm="ortho", axis=0)[:count], np.float32)
