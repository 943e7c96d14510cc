"""Frozen features that every client can make from the seed alone. No row is longer than 1."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from continual.methods.base import Setup
from continual.seeding import torch_generator

GRID = 5
# Brightness and colour say less than edges do, and a coarser grid is enough for them.
TINT_GRID, TINT_SHARE = 4, 0.3
SMALLEST_RESAMPLED = 12  # smaller images lose more by interpolation than they gain
BATCH = 256


class Features:
    """Words are counted. Anything else is described by a short vector, and random waves over that
    vector approximate a Gaussian kernel (Rahimi and Recht, 2007)."""

    def __init__(
        self, setup: Setup, size: int, sharpness: float, edges: bool, upright: bool
    ) -> None:
        self._setup, self._size, self._edges, self._upright = setup, size, edges, upright
        if setup.spec.kind != "tokens":
            width = self._describe(torch.zeros(1, *setup.spec.shape)).shape[1]
            rng = torch_generator(setup.seed, "features")
            waves = torch.randn(width, size, generator=rng) * math.sqrt(2 * sharpness)
            self._waves = waves.to(setup.device)
            self._phases = (2 * math.pi * torch.rand(size, generator=rng)).to(setup.device)

    def __call__(self, x: Tensor) -> Tensor:
        if self._setup.spec.kind == "tokens":
            return _bag_of_words(x, self._size)
        described = torch.cat([self._describe(chunk) for chunk in x.split(BATCH)])
        return torch.addmm(self._phases, described, self._waves).cos_().div_(math.sqrt(self._size))

    def _describe(self, x: Tensor) -> Tensor:
        """Two unrelated samples end up about 1 apart."""
        spec = self._setup.spec
        if spec.kind == "image":
            if self._upright and spec.shape[0] == 1 and min(spec.shape[1:]) >= SMALLEST_RESAMPLED:
                x = straightened(x)
            return _edge_histograms(x) if self._edges else F.normalize(x.flatten(1) + 1)
        return x / math.sqrt(2 * max(len(spec.scaled), math.sqrt(spec.shape[0])))


def _bag_of_words(tokens: Tensor, size: int) -> Tensor:
    present = torch.zeros(len(tokens), size + 1, device=tokens.device)
    present.scatter_(1, torch.where(tokens > 0, tokens % size, size), 1.0)
    return F.normalize(present[:, :size])


def straightened(images: Tensor) -> Tensor:
    """Centre each grey image's brightness, and shear its slant away."""
    bright = images + 1
    mass = bright[:, 0] / bright.sum((1, 2, 3)).clamp(min=1e-6)[:, None, None]
    rows, columns = (
        (torch.arange(n, device=mass.device) + 0.5) * 2 / n - 1 for n in mass.shape[1:]
    )
    middle_y, middle_x = mass.sum(2) @ rows, mass.sum(1) @ columns
    dy, dx = rows - middle_y[:, None], columns - middle_x[:, None]
    covariance = ((mass * dx[:, None]).sum(2) * dy).sum(1)
    slant = covariance / (mass.sum(2) * dy.square()).sum(1).clamp(min=1e-3)
    one, zero = torch.ones_like(slant), torch.zeros_like(slant)
    affine = torch.stack([one, slant, middle_x, zero, one, middle_y], 1).view(-1, 2, 3)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    return F.grid_sample(bright, grid, align_corners=False) - 1


def _edge_histograms(images: Tensor) -> Tensor:
    """How much edge of each direction lies near each point of a grid, and the tint there."""
    grey = F.pad(images.mean(1, keepdim=True), (1, 1, 1, 1), mode="replicate")[:, 0]
    # Sobel's differences, as slices: quicker than a convolution of one channel.
    down = grey[:, :-2] + 2 * grey[:, 1:-1] + grey[:, 2:]
    across = grey[:, :, :-2] + 2 * grey[:, :, 1:-1] + grey[:, :, 2:]
    dx, dy = down[:, :, 2:] - down[:, :, :-2], across[:, 2:] - across[:, :-2]
    # Each gradient is the sum of a part along an axis and a part along a diagonal.
    slanted = math.sqrt(2) * torch.minimum(dx.abs(), dy.abs())
    level, upright = (dx.abs() - dy.abs()).relu(), (dy.abs() - dx.abs()).relu()
    right, below = dx > 0, dy > 0
    planes = [level * right, level * ~right, upright * below, upright * ~below]
    planes += [slanted * (a & b) for a in (right, ~right) for b in (below, ~below)]
    edges = F.normalize(_pooled(torch.stack(planes, 1), GRID).sqrt().flatten(1))
    tint = _pooled(images, TINT_GRID).flatten(1)
    return torch.cat([edges, TINT_SHARE * tint / math.sqrt(tint.shape[1])], 1)


def _pooled(planes: Tensor, grid: int) -> Tensor:
    """Gaussian-weighted means around the points of a grid."""
    height, width = planes.shape[-2:]
    return _window(height, grid, planes).T @ (planes @ _window(width, grid, planes))


def _window(length: int, grid: int, like: Tensor) -> Tensor:
    grid = min(grid, length)
    pixels = (torch.arange(length, device=like.device) + 0.5) * grid / length
    centres = torch.arange(grid, device=like.device) + 0.5
    return (-((pixels[:, None] - centres) ** 2) / (2 * 0.45**2)).softmax(0)
