"""A small VGG-style network with batch norm, which trains well on a CPU."""

import math
from dataclasses import dataclass
from itertools import pairwise

from torch import nn

from continual.data.types import Spec
from continual.models.base import Architecture, image_shape
from continual.models.cnn import FlattenChannelsLast, Widths
from continual.models.limits import require_buildable, weights_between
from faircfl.config.fields import Count


@dataclass(frozen=True)
class Vgg(Architecture):
    # channels of the convolutions, each of which is followed by pooling
    widths: Widths = (24, 48, 96)
    hidden: Count = 256  # units of the dense layer before the heads

    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        channels, *sides = image_shape(spec, "model=vgg")
        places = math.prod(math.ceil(side / 2 ** len(self.widths)) for side in sides)
        features = self.widths[-1] * places
        weights = weights_between([channels, *self.widths], 3) + features * self.hidden
        require_buildable(weights, "model.widths or model.hidden")
        layers: list[nn.Module] = []
        for narrow, wide in pairwise([channels, *self.widths]):
            # Pooling first leaves a quarter of the values to normalise.
            layers += [
                nn.Conv2d(narrow, wide, 3, padding=1, bias=False),
                nn.MaxPool2d(2, ceil_mode=True),
                nn.BatchNorm2d(wide),
                nn.ReLU(inplace=True),
            ]
        dense = nn.Linear(features, self.hidden, bias=False)
        layers += [FlattenChannelsLast(), dense, nn.BatchNorm1d(self.hidden), nn.ReLU(inplace=True)]
        return nn.Sequential(*layers), self.hidden
