"""This module computes edge features, which describe an image without training or a download.

Its tensors of images have the shape (samples, channels, height, width) and run from -1 to 1.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from continual.data.scaling import prepare_inputs
from continual.data.types import Scaling, Spec

EDGE_GRID = 5  # points along each side
# Brightness and colour say less than edges do, so they get a coarser grid and less weight.
COLOUR_GRID = 4
COLOUR_WEIGHT = 0.3
WINDOW_DEVIATION = 0.45  # of the Gaussian around each point of a grid, in cells
MIN_STRAIGHTENED_SIDE = 12  # smaller images lose more by interpolation than they gain
BATCH = 256


def encode_images(images: np.ndarray) -> np.ndarray:
    """Return a row of edge features for each uint8 image."""
    spec = Spec("image", images.shape[1:])
    batches = []
    for start in range(0, len(images), BATCH):
        x = torch.from_numpy(prepare_inputs(spec, images[start : start + BATCH], Scaling()))
        batches.append(edge_features(x, spec))
    return torch.cat(batches).numpy()


def edge_features(images: Tensor, spec: Spec) -> Tensor:
    """Return the `edge_histograms` of the images, straightened first if their form allows it."""
    if can_straighten(spec):
        images = straightened(images)
    return edge_histograms(images)


def can_straighten(spec: Spec) -> bool:
    """Return whether images of this form are grey, and large enough to gain by `straightened`."""
    return spec.shape[0] == 1 and min(spec.shape[1:]) >= MIN_STRAIGHTENED_SIDE


def straightened(images: Tensor) -> Tensor:
    """Return grey images with their brightness centred and their slant sheared away."""
    brightness = images + 1
    mass = brightness[:, 0] / brightness.sum((1, 2, 3)).clamp(min=1e-6)[:, None, None]
    y, x = _pixel_centres(mass.shape[1], mass.device), _pixel_centres(mass.shape[2], mass.device)
    centre_y, centre_x = mass.sum(2) @ y, mass.sum(1) @ x
    dy, dx = y - centre_y[:, None], x - centre_x[:, None]
    covariance = ((mass * dx[:, None]).sum(2) * dy).sum(1)
    variance_y = (mass.sum(2) * dy.square()).sum(1)
    slant = covariance / variance_y.clamp(min=1e-3)
    one, zero = torch.ones_like(slant), torch.zeros_like(slant)
    affine = torch.stack([one, slant, centre_x, zero, one, centre_y], 1).view(-1, 2, 3)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    return F.grid_sample(brightness, grid, align_corners=False) - 1


def _pixel_centres(length: int, device: torch.device) -> Tensor:
    """Return the coordinates of the pixels along a side that runs from -1 to 1."""
    return (torch.arange(length, device=device) + 0.5) * 2 / length - 1


def edge_histograms(images: Tensor) -> Tensor:
    """Return how much edge of each direction lies near each point of a grid, then coarse colour."""
    directions = _by_direction(*_sobel(images))
    edges = F.normalize(_grid_means(directions, EDGE_GRID).sqrt().flatten(1))
    colour = _grid_means(images, COLOUR_GRID).flatten(1)
    return torch.cat([edges, COLOUR_WEIGHT * colour / math.sqrt(colour.shape[1])], 1)


def _sobel(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the horizontal and the vertical gradient of the images' brightness."""
    grey = F.pad(images.mean(1, keepdim=True), (1, 1, 1, 1), mode="replicate")[:, 0]
    # Slices are quicker than a convolution of one channel.
    smoothed_down = grey[:, :-2] + 2 * grey[:, 1:-1] + grey[:, 2:]
    smoothed_across = grey[:, :, :-2] + 2 * grey[:, :, 1:-1] + grey[:, :, 2:]
    dx = smoothed_down[:, :, 2:] - smoothed_down[:, :, :-2]
    dy = smoothed_across[:, 2:] - smoothed_across[:, :-2]
    return dx, dy


def _by_direction(dx: Tensor, dy: Tensor) -> Tensor:
    """Return a channel for each of 8 directions, with the size of each gradient's part along it.

    A gradient is the sum of a part along an axis and a part along a diagonal.
    """
    diagonal = math.sqrt(2) * torch.minimum(dx.abs(), dy.abs())
    horizontal, vertical = (dx.abs() - dy.abs()).relu(), (dy.abs() - dx.abs()).relu()
    right, down = dx > 0, dy > 0
    channels = [
        horizontal * right,
        horizontal * ~right,
        vertical * down,
        vertical * ~down,
        diagonal * (right & down),
        diagonal * (right & ~down),
        diagonal * (~right & down),
        diagonal * (~right & ~down),
    ]
    return torch.stack(channels, 1)


def _grid_means(channels: Tensor, points: int) -> Tensor:
    """Return each channel's Gaussian-weighted means around a grid of points × points."""
    height, width = channels.shape[-2:]
    device = channels.device
    return _windows(height, points, device).T @ (channels @ _windows(width, points, device))


def _windows(length: int, points: int, device: torch.device) -> Tensor:
    """Return the weight of each pixel along a side (a row) for each point (a column)."""
    points = min(points, length)
    pixels = (torch.arange(length, device=device) + 0.5) * points / length
    centres = torch.arange(points, device=device) + 0.5
    return (-((pixels[:, None] - centres) ** 2) / (2 * WINDOW_DEVIATION**2)).softmax(0)
