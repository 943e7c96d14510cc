"""This module makes the fixed features of one Gaussian kernel, which follow from the seed alone."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from continual.data.encoders.edges import BATCH, can_straighten, edge_histograms, straightened
from continual.data.types import Spec
from continual.methods.ridge.tuning import FIRST_PENALTY
from continual.runtime.seeding import torch_generator


class KernelFeatures:
    """These are random Fourier features (Rahimi and Recht, 2007). No row is longer than 1.

    A sample is described by a short vector, and random waves over that vector approximate a
    Gaussian kernel. Text has a bag of words instead.

    Args:
        spec: the form of one sample.
        seed: the run's seed.
        device: where the features are computed.
        size: the number of features.
        sharpness: γ in the kernel exp(-γ |a - b|²).
        edges: whether images are described by their edges, and not their pixels.
        upright: whether grey images are first centred and straightened.

    Attributes:
        plain: the number of features before the waves, as in `OrderedFeatures`. It is 0.
        sizes: the numbers of features that tuning may choose among. There is only the whole.
        size, blocks, first_penalty: as in `TableFeatures`.
    """

    def __init__(
        self,
        spec: Spec,
        seed: int,
        device: torch.device,
        size: int,
        sharpness: float,
        edges: bool,
        upright: bool,
    ) -> None:
        self._spec, self._size, self._edges, self._upright = spec, size, edges, upright
        self.size, self.plain, self.sizes = size, 0, [size]
        self.blocks, self.first_penalty = np.ones(size, int), FIRST_PENALTY
        if spec.kind != "tokens":
            width = self._describe(torch.zeros(1, *spec.shape)).shape[1]
            rng = torch_generator(seed, "features")
            waves = torch.randn(width, size, generator=rng) * math.sqrt(2 * sharpness)
            self._waves = waves.to(device)
            self._phases = (2 * math.pi * torch.rand(size, generator=rng)).to(device)

    def __call__(self, x: Tensor) -> Tensor:
        if self._spec.kind == "tokens":
            return bag_of_words(x, self._size)
        waves = torch.addmm(self._phases, self._describe(x), self._waves)
        return waves.cos_().div_(math.sqrt(self._size))

    def _describe(self, x: Tensor) -> Tensor:
        return describe(self._spec, x, self._edges, self._upright)


# Drawing the waves is slow, and an exported graph cannot draw them at all.
cached_kernel_features = lru_cache(maxsize=1)(KernelFeatures)


def describe(spec: Spec, x: Tensor, edges: bool, upright: bool) -> Tensor:
    """Return a vector for each sample, scaled so that unrelated samples are about 1 apart."""
    if spec.kind != "image":
        return x / math.sqrt(2 * max(spec.measurements, math.sqrt(spec.shape[0])))

    def described(images: Tensor) -> Tensor:
        if upright and can_straighten(spec):
            images = straightened(images)
        return edge_histograms(images) if edges else F.normalize(images.flatten(1) + 1)

    if torch.compiler.is_compiling():  # an exported graph takes any number of rows at once
        return described(x)
    return torch.cat([described(images) for images in x.split(BATCH)])


def bag_of_words(tokens: Tensor, size: int) -> Tensor:
    """Return a row of unit length for each text, which marks its words' numbers modulo `size`."""
    # Padding goes to an extra column, which is dropped.
    present = torch.zeros(tokens.shape[0], size + 1, device=tokens.device)
    present.scatter_(1, torch.where(tokens > 0, tokens % size, size), 1.0)
    return F.normalize(present[:, :size])
