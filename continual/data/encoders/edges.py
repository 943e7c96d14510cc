"""Edge features: a description of an image that needs no training and no download."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from continual.data.scaling import prepare
from continual.data.types import Scaling, Spec

GRID = 5
# Brightness and colour say less than edges do, and a coarser grid is enough for them.
TINT_GRID, TINT_SHARE = 4, 0.3
SMALLEST_RESAMPLED = 12  # smaller images lose more by interpolation than they gain
BATCH = 256


def encode_images(images: np.ndarray) -> np.ndarray:
    """A row of features for each uint8 image."""
    spec, rows = Spec("image", images.shape[1:]), []
    for start in range(0, len(images), BATCH):
        x = torch.from_numpy(prepare(spec, images[start : start + BATCH], Scaling()))
        rows.append(edge_features(x, spec))
    return torch.cat(rows).numpy()


def edge_features(images: Tensor, spec: Spec) -> Tensor:
    return edge_histograms(straightened(images) if can_straighten(spec) else images)


def can_straighten(spec: Spec) -> bool:
    return spec.shape[0] == 1 and min(spec.shape[1:]) >= SMALLEST_RESAMPLED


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


def edge_histograms(images: Tensor) -> Tensor:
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
