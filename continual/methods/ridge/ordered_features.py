"""This module makes fixed features in order of complexity, so that any first part is a model."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from continual.data.types import Spec
from continual.methods.ridge.features import bag_of_words, describe
from continual.methods.ridge.tuning import FIRST_PENALTY
from continual.runtime.seeding import torch_generator

MOST_LINEAR = 1024  # more columns are projected at random
MOST_FLAGGED = 128  # more scaled columns are taken for embeddings, which have no empty cells
LINEAR_SIZE = 0.3  # the scale of the constant and the linear terms, beside the waves
LONGEST_LINEAR = 2.0  # an outlier's linear terms are shrunk to this length
SMOOTHEST = 0.3  # the sharpness of the first wave
# The fewer the dimensions, the nearer the neighbours, and the sharper a kernel can be.
SHARPEST, SHARPEST_IN_ONE_DIMENSION = 1.5, 400
CACHED_ROWS = 64  # whose waves stay in the processor's cache through their three passes
WAVES_TRIED = (0, 64, 256, 768, 1536)  # tuning compares models with so many waves, and the whole
# Dividing by this leaves no row longer than 1.
_LONGEST = math.sqrt(1 + LINEAR_SIZE**2 * (1 + LONGEST_LINEAR**2))


class OrderedFeatures:
    """These features are a constant, linear terms, and then random waves from smooth to sharp.

    The waves approximate a sum of Gaussian kernels. Text has the constant and a bag of words. No
    row is longer than 1.

    Args:
        spec: the form of one sample.
        seed: the run's seed.
        device: where the features are computed.
        size: the number of features.
        edges: whether images are described by their edges, and not their pixels.
        upright: whether grey images are first centred and straightened.

    Attributes:
        plain: the number of features before the waves or words.
        sharpness: each wave's γ in the kernel exp(-γ |a - b|²). Text has none.
        size, first_penalty: as in `TableFeatures`.
    """

    def __init__(
        self, spec: Spec, seed: int, device: torch.device, size: int, edges: bool, upright: bool
    ) -> None:
        self._spec, self._size, self._edges, self._upright = spec, size, edges, upright
        self.size, self.plain, self.first_penalty = size, 1, FIRST_PENALTY
        if spec.kind == "tokens":
            return
        self._flagged = list(spec.scaled) if len(spec.scaled) <= MOST_FLAGGED else []
        if spec.table:  # its inputs have flags of their own
            self._flagged = []
        width = self._describe(torch.zeros(1, *spec.shape)).shape[1]
        linear = min(width, MOST_LINEAR, (size - 1) // 2)
        self.plain += linear
        dimensions = max(spec.measurements, math.sqrt(width)) if spec.kind == "vector" else width
        sharpest = max(SHARPEST, SHARPEST_IN_ONE_DIMENSION / dimensions)
        rng, waves = torch_generator(seed, "features"), size - self.plain
        self.sharpness = torch.logspace(math.log10(SMOOTHEST), math.log10(sharpest), waves)
        directions = torch.randn(width, waves, generator=rng) * (2 * self.sharpness).sqrt()
        self._waves = directions.to(device)
        self._phases = (2 * math.pi * torch.rand(waves, generator=rng)).to(device)
        self._projection = None
        if linear < width:
            projection = torch.randn(width, linear, generator=rng) / math.sqrt(max(linear, 1))
            self._projection = projection.to(device)

    @property
    def blocks(self) -> np.ndarray:
        """These number each feature's block: the constant, the linear terms, and the rest."""
        return np.repeat([0, 1, 2], [1, self.plain - 1, self._size - self.plain])

    @property
    def sizes(self) -> list[int]:
        """These are the numbers of first features that are worth comparing. The last is all."""
        if self._spec.kind == "tokens":
            return [self._size]
        tried = [self.plain + waves for waves in WAVES_TRIED]
        return [*(size for size in tried if size < 0.8 * self._size), self._size]

    def __call__(self, x: Tensor) -> Tensor:
        constant = torch.full((x.shape[0], 1), LINEAR_SIZE, device=x.device)
        if self._spec.kind == "tokens":
            return torch.cat([constant, bag_of_words(x, self._size - 1)], 1).div_(_LONGEST)
        described = self._describe(x)
        linear = described if self._projection is None else described @ self._projection
        excess = (linear.norm(dim=1, keepdim=True) / LONGEST_LINEAR).clamp(min=1)
        plain = torch.cat([constant, LINEAR_SIZE * linear / excess], 1).div_(_LONGEST)
        length = _LONGEST * math.sqrt(max(len(self._phases), 1))
        if torch.compiler.is_compiling() or x.device.type != "cpu":
            waves = torch.addmm(self._phases, described, self._waves).cos_()
            return torch.cat([plain, waves * (1 / length)], 1)
        # NumPy asks the system for large pages, and torch's small ones cost as much as the waves.
        features = torch.from_numpy(np.empty((len(x), self._size), np.float32))
        features[:, : self.plain] = plain
        outputs = features[:, self.plain :].split(CACHED_ROWS)
        for rows, out in zip(described.split(CACHED_ROWS), outputs, strict=True):
            torch.mul(torch.addmm(self._phases, rows, self._waves).cos_(), 1 / length, out=out)
        return features

    def _describe(self, x: Tensor) -> Tensor:
        """Return a vector for each sample, which for a table includes flags of its empty cells."""
        if self._flagged:  # scaling puts an empty cell at exactly 0
            x = torch.cat([x, (x[:, self._flagged] == 0).to(x.dtype)], 1)
        return describe(self._spec, x, self._edges, self._upright)


# Drawing the waves takes longer than encoding a small client's samples.
cached_ordered_features = lru_cache(maxsize=1)(OrderedFeatures)
