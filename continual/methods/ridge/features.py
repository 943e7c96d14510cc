"""Frozen features that every client can make from the seed alone. No row is longer than 1."""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from continual.data.encoders.edges import BATCH, can_straighten, edge_histograms, straightened
from continual.data.types import Spec
from continual.methods.base import Setup
from continual.models.mlp import Mlp
from continual.runtime.seeding import torch_generator


class Features:
    """Words are counted. Anything else is described by a short vector, and random waves over that
    vector approximate a Gaussian kernel (Rahimi and Recht, 2007)."""

    def __init__(
        self, setup: Setup, size: int, sharpness: float, edges: bool, upright: bool
    ) -> None:
        self._setup, self._size, self._edges, self._upright = setup, size, edges, upright
        self.plain, self.sizes = 0, [size]  # as a `Ladder` has them
        if setup.spec.kind != "tokens":
            width = self._describe(torch.zeros(1, *setup.spec.shape)).shape[1]
            rng = torch_generator(setup.seed, "features")
            waves = torch.randn(width, size, generator=rng) * math.sqrt(2 * sharpness)
            self._waves = waves.to(setup.device)
            self._phases = (2 * math.pi * torch.rand(size, generator=rng)).to(setup.device)

    def __call__(self, x: Tensor) -> Tensor:
        if self._setup.spec.kind == "tokens":
            return bag_of_words(x, self._size)
        waves = torch.addmm(self._phases, self._describe(x), self._waves)
        return waves.cos_().div_(math.sqrt(self._size))

    def _describe(self, x: Tensor) -> Tensor:
        return describe(self._setup.spec, x, self._edges, self._upright)


@lru_cache(maxsize=1)
def cached_features(
    spec: Spec,
    seed: int,
    device: torch.device,
    size: int,
    sharpness: float,
    edges: bool,
    upright: bool,
) -> Features:
    """They depend on no more of a setup than this, and an exported graph cannot draw them."""
    return Features(
        Setup(spec, 1, Mlp(), seed=seed, device=device), size, sharpness, edges, upright
    )


def describe(spec: Spec, x: Tensor, edges: bool, upright: bool) -> Tensor:
    """A vector for each sample. Two unrelated samples end up about 1 apart."""
    if spec.kind != "image":
        return x / math.sqrt(2 * max(len(spec.scaled), math.sqrt(spec.shape[0])))

    def described(images: Tensor) -> Tensor:
        images = straightened(images) if upright and can_straighten(spec) else images
        return edge_histograms(images) if edges else F.normalize(images.flatten(1) + 1)

    if torch.compiler.is_compiling():  # an exported graph takes any number of rows at once
        return described(x)
    return torch.cat([described(images) for images in x.split(BATCH)])


def bag_of_words(tokens: Tensor, size: int) -> Tensor:
    present = torch.zeros(tokens.shape[0], size + 1, device=tokens.device)
    present.scatter_(1, torch.where(tokens > 0, tokens % size, size), 1.0)
    return F.normalize(present[:, :size])
