"""The DCGAN-style pair of networks that FedCIL uses, at any width."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from conf.errors import UserError
from conf.fields import Count, Whole
from continual.data.types import Spec
from continual.models.base import Architecture
from continual.models.generators import ConvGenerator

Widths = Annotated[tuple[Count, ...], Field(min_length=1)]


class FlattenChannelsLast(nn.Module):
    """Flatten in the order that channels-last maps are stored in, which needs no copy."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


@dataclass(frozen=True)
class Cnn(Architecture):
    widths: Widths = (16,)
    hidden: Whole = 128
    generator_widths: Widths = (32,)
    refine: bool = False

    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        if spec.kind != "image":
            raise UserError(f"this model takes images, not {spec.kind} data; use model=auto")
        channels, *sides = spec.shape
        shrinkage = 2 ** len(self.widths)
        if min(sides) < shrinkage:
            raise UserError(
                f"{len(self.widths)} layers (model.widths) need images of at least "
                f"{shrinkage} pixels a side, not {sides[0]}×{sides[1]}"
            )
        layers: list[nn.Module] = []
        for narrow, wide in pairwise([channels, *self.widths]):
            layers += [nn.Conv2d(narrow, wide, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
        layers.append(FlattenChannelsLast())
        features = self.widths[-1] * math.prod(side // shrinkage for side in sides)
        if self.hidden:
            layers += [nn.Linear(features, self.hidden), nn.LeakyReLU(0.2, inplace=True)]
        return nn.Sequential(*layers), self.hidden or features

    def generator(self, spec: Spec, noise: int) -> nn.Module:
        return ConvGenerator(spec, noise, self.generator_widths, self.refine)
