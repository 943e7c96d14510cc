"""This module holds the DCGAN-style pair of networks that FedCIL uses, at any width."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from continual.data.types import Spec
from continual.models.base import Architecture, image_shape
from continual.models.generators import ConvGenerator
from continual.models.limits import require_buildable, weights_between
from faircfl.config.fields import Count, Whole
from faircfl.core.errors import UserError

Widths = Annotated[tuple[Count, ...], Field(min_length=1)]
MAX_DOUBLINGS = 10


class FlattenChannelsLast(nn.Module):
    """This layer flattens maps with their channels last, which needs no copy in that layout."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


@dataclass(frozen=True)
class Cnn(Architecture):
    """This model for images has strided 4×4 convolutions with leaky ReLU, in the style of DCGAN.

    Its classifier has no batch norm. `model=acgan` gives it the size of FedCIL's published
    networks.

    Attributes:
        widths: the channels of each convolution. Each one halves the image's sides.
        hidden: the units of a dense layer before the head, or 0 for none.
        generator_widths: the channels that enter each of the generator's transposed convolutions.
            Each one doubles the image's sides.
        refine: whether the generator's last convolution keeps the size instead of doubling it.
    """

    widths: Widths = (16,)
    hidden: Whole = 128
    generator_widths: Annotated[Widths, Field(max_length=MAX_DOUBLINGS)] = (32,)
    refine: bool = False

    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        channels, *sides = image_shape(spec, "this model")
        shrinkage = 2 ** len(self.widths)
        if min(sides) < shrinkage:
            raise UserError(
                f"{len(self.widths)} layers (model.widths) need images of at least "
                f"{shrinkage} pixels a side, not {sides[0]}×{sides[1]}"
            )
        features = self.widths[-1] * math.prod(side // shrinkage for side in sides)
        weights = weights_between([channels, *self.widths], kernel=4) + features * max(
            self.hidden, 1
        )
        require_buildable(weights, "model.widths or model.hidden")
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([channels, *self.widths]):
            layers += [
                nn.Conv2d(inputs, outputs, kernel_size=4, stride=2, padding=1),
                nn.LeakyReLU(0.2, inplace=True),
            ]
        layers.append(FlattenChannelsLast())
        if self.hidden:
            layers += [nn.Linear(features, self.hidden), nn.LeakyReLU(0.2, inplace=True)]
        return nn.Sequential(*layers), self.hidden or features

    def generator(self, spec: Spec, noise: int) -> nn.Module:
        return ConvGenerator(spec, noise, self.generator_widths, self.refine)
