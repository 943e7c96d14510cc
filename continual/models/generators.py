"""This module holds the networks that make synthetic samples for AC-GAN replay."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from continual.data.types import Spec
from continual.models.limits import require_buildable, weights_between
from faircfl.core.errors import UserError

SMALLEST_CONVOLVED = 12  # pixels a side; smaller images get dense networks


class DenseGenerator(nn.Sequential):
    """This generator turns `noise` numbers into a sample through two dense layers of `width`."""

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
    """This generator grows an image from small maps by transposed convolutions, and crops it.

    Args:
        spec: the form of an image.
        noise: the number of inputs, which a linear layer turns into the first maps.
        widths: the channels that enter each convolution. Each one doubles the sides.
        refine: whether the last convolution keeps the size instead.
    """

    def __init__(self, spec: Spec, noise: int, widths: Sequence[int], refine: bool) -> None:
        super().__init__()
        channels, self.height, self.width = spec.shape
        doublings = len(widths) - 1 if refine else len(widths)
        growth = 2**doublings
        self.first_shape = (
            math.ceil(self.height / growth),
            math.ceil(self.width / growth),
            widths[0],
        )
        weights = noise * math.prod(self.first_shape) + weights_between(widths, kernel=4)
        require_buildable(weights, "model.generator_widths, method.noise or method.components")
        self.project = nn.Linear(noise, math.prod(self.first_shape), bias=False)
        layers: list[nn.Module] = [nn.BatchNorm2d(widths[0]), nn.ReLU(inplace=True)]
        for inputs, outputs in pairwise(widths):
            layers += [
                nn.ConvTranspose2d(inputs, outputs, kernel_size=4, stride=2, padding=1, bias=False),
                nn.BatchNorm2d(outputs),
                nn.ReLU(inplace=True),
            ]
        kernel, stride = (3, 1) if refine else (4, 2)
        self.layers = nn.Sequential(
            *layers, nn.ConvTranspose2d(widths[-1], channels, kernel, stride, padding=1)
        )

    def forward(self, noise: Tensor) -> Tensor:
        # The first maps are made with their channels last, which spares a copy.
        maps = self.project(noise).unflatten(1, self.first_shape).permute(0, 3, 1, 2)
        return torch.tanh(self.layers(maps)[..., : self.height, : self.width])


def default_generator(spec: Spec, noise: int) -> nn.Module:
    """Return a small generator that suits samples of this form."""
    if spec.kind == "image" and min(spec.shape[1:]) >= SMALLEST_CONVOLVED:
        return ConvGenerator(spec, noise, (64, 32, 16), refine=False)
    return DenseGenerator(spec, noise, width=128)
