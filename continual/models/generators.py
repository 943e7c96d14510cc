"""Generators for AC-GAN replay."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from continual.data.types import Spec
from continual.models.limits import require_buildable, weights_between
from faircfl.core.errors import UserError

SMALLEST_CONVOLVED = 12


class DenseGenerator(nn.Sequential):
    def __init__(self, spec: Spec, noise: int, width: int) -> None:
        if spec.kind == "tokens":
            raise UserError(
                "generative replay cannot make word sequences; "
                "set data.encoder to train on a frozen encoder's embeddings"
            )
        weights = weights_between([noise, width, width, math.prod(spec.shape)])
        require_buildable(weights, "model.width, method.noise or method.components")
        super().__init__(
            nn.Linear(noise, width, bias=False),
            nn.BatchNorm1d(width),
            nn.ReLU(inplace=True),
            nn.Linear(width, width, bias=False),
            nn.BatchNorm1d(width),
            nn.ReLU(inplace=True),
            nn.Linear(width, math.prod(spec.shape)),
            nn.Tanh() if spec.kind == "image" else nn.Identity(),
            nn.Unflatten(1, spec.shape),
        )


class ConvGenerator(nn.Module):
    """A linear layer to a small map of `widths[0]` channels, then a doubling for each other width.

    The last layer keeps the size with `refine`, and doubles once more without.
    """

    def __init__(self, spec: Spec, noise: int, widths: Sequence[int], refine: bool) -> None:
        super().__init__()
        channels, self.height, self.width = spec.shape
        growth = 2 ** (len(widths) - refine)
        self.start = (math.ceil(self.height / growth), math.ceil(self.width / growth), widths[0])
        weights = noise * math.prod(self.start) + weights_between(widths, 4)
        require_buildable(weights, "model.generator_widths, method.noise or method.components")
        self.project = nn.Linear(noise, math.prod(self.start), bias=False)
        layers: list[nn.Module] = [nn.BatchNorm2d(widths[0]), nn.ReLU(inplace=True)]
        for wide, narrow in pairwise(widths):
            layers += [
                nn.ConvTranspose2d(wide, narrow, 4, 2, 1, bias=False),
                nn.BatchNorm2d(narrow),
                nn.ReLU(inplace=True),
            ]
        kernel, stride = (3, 1) if refine else (4, 2)
        self.layers = nn.Sequential(
            *layers, nn.ConvTranspose2d(widths[-1], channels, kernel, stride, 1)
        )

    def forward(self, noise: Tensor) -> Tensor:
        # Laid out with channels last from the start, which spares a copy.
        start = self.project(noise).unflatten(1, self.start).permute(0, 3, 1, 2)
        return torch.tanh(self.layers(start)[..., : self.height, : self.width])


def default_generator(spec: Spec, noise: int) -> nn.Module:
    if spec.kind == "image" and min(spec.shape[1:]) >= SMALLEST_CONVOLVED:
        return ConvGenerator(spec, noise, (64, 32, 16), refine=False)
    return DenseGenerator(spec, noise, 128)
