"""The DCGAN-style pair of networks that FedCIL uses, at any width."""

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
    """Flatten in the order that channels-last maps are stored in, which needs no copy."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


@dataclass(frozen=True)
class Cnn(Architecture):
    widths: Widths = (16,)  # channels of the convolutions, each of which halves the image
    hidden: Whole = 128  # units of a dense layer before the heads; 0 for none
    # channels before each doubling of the image
    generator_widths: Annotated[Widths, Field(max_length=MAX_DOUBLINGS)] = (32,)
    refine: bool = False  # the generator's last layer keeps the size instead of doubling it

    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        channels, *sides = image_shape(spec, "this model")
        shrinkage = 2 ** len(self.widths)
        if min(sides) < shrinkage:
            raise UserError(
                f"{len(self.widths)} layers (model.widths) need images of at least "
                f"{shrinkage} pixels a side, not {sides[0]}×{sides[1]}"
            )
        features = self.widths[-1] * math.prod(side // shrinkage for side in sides)
        weights = weights_between([channels, *self.widths], 4) + features * max(self.hidden, 1)
        require_buildable(weights, "model.widths or model.hidden")
        layers: list[nn.Module] = []
        for narrow, wide in pairwise([channels, *self.widths]):
            layers += [nn.Conv2d(narrow, wide, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
        layers.append(FlattenChannelsLast())
        if self.hidden:
            layers += [nn.Linear(features, self.hidden), nn.LeakyReLU(0.2, inplace=True)]
        return nn.Sequential(*layers), self.hidden or features

    def generator(self, spec: Spec, noise: int) -> nn.Module:
        return ConvGenerator(spec, noise, self.generator_widths, self.refine)
