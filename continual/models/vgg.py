"""This module holds a small VGG-style model."""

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
    """This model for images is a small VGG-style network with batch norm, which suits a CPU.

    Attributes:
        widths: the channels of each 3×3 convolution. Each is followed by pooling that halves the
            image's sides.
        hidden: the units of the dense layer before the head.
    """

    widths: Widths = (24, 48, 96)
    hidden: Count = 256

    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        channels, *sides = image_shape(spec, "model=vgg")
        positions = math.prod(math.ceil(side / 2 ** len(self.widths)) for side in sides)
        features = self.widths[-1] * positions
        weights = weights_between([channels, *self.widths], kernel=3) + features * self.hidden
        require_buildable(weights, "model.widths or model.hidden")
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([channels, *self.widths]):
            # Pooling first leaves a quarter of the values to normalise.
            layers += [
                nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
                nn.MaxPool2d(2, ceil_mode=True),
                nn.BatchNorm2d(outputs),
                nn.ReLU(inplace=True),
            ]
        dense = nn.Linear(features, self.hidden, bias=False)
        layers += [FlattenChannelsLast(), dense, nn.BatchNorm1d(self.hidden), nn.ReLU(inplace=True)]
        return nn.Sequential(*layers), self.hidden
