"""A small VGG-style network with batch norm, which trains well on a CPU."""

import math
from dataclasses import dataclass
from itertools import pairwise

from torch import nn

from conf.errors import UserError
from conf.fields import Count
from continual.data.types import Spec
from continual.models.base import Architecture
from continual.models.cnn import FlattenChannelsLast, Widths


@dataclass(frozen=True)
class Vgg(Architecture):
    widths: Widths = (24, 48, 96)
    hidden: Count = 256

    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        if spec.kind != "image":
            raise UserError(f"model=vgg takes images, but this data's kind is {spec.kind}")
        channels, *sides = spec.shape
        layers: list[nn.Module] = []
        for narrow, wide in pairwise([channels, *self.widths]):
            # Pooling first leaves a quarter of the values to normalise.
            layers += [
                nn.Conv2d(narrow, wide, 3, padding=1, bias=False),
                nn.MaxPool2d(2, ceil_mode=True),
                nn.BatchNorm2d(wide),
                nn.ReLU(inplace=True),
            ]
        places = math.prod(math.ceil(side / 2 ** len(self.widths)) for side in sides)
        dense = nn.Linear(self.widths[-1] * places, self.hidden, bias=False)
        layers += [FlattenChannelsLast(), dense, nn.BatchNorm1d(self.hidden), nn.ReLU(inplace=True)]
        return nn.Sequential(*layers), self.hidden
