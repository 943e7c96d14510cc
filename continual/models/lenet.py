"""This module holds LeNet-5."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from continual.data.types import Spec
from continual.models.base import Architecture, image_shape
from continual.models.limits import require_buildable, weights_between
from faircfl.config.fields import Count
from faircfl.core.errors import UserError

KERNEL = 5
NATIVE_SIDE = 32  # of the paper's images; smaller ones are padded
NATIVE_MAP = 5  # the side of the paper's last maps; larger ones are pooled down to it


class ChannelsLast(nn.Module):
    """This layer stores images with channels last, where a CPU pools several times faster."""

    def forward(self, images: Tensor) -> Tensor:
        return images.to(memory_format=torch.channels_last)


@dataclass(frozen=True)
class LeNet5(Architecture):
    """This model is LeNet-5 (LeCun et al., 1998) with ReLU and max pooling, for images from 12×12.

    Attributes:
        channels: the channels of the two 5×5 convolutions.
        widths: the units of the two dense layers.
    """

    channels: tuple[Count, Count] = (6, 16)
    widths: tuple[Count, Count] = (120, 84)

    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        colours, *sides = image_shape(spec, "model=lenet5")
        padding = KERNEL // 2 if min(sides) < NATIVE_SIDE else 0
        height, width = (_map_side(side + 2 * padding) for side in sides)
        if min(height, width) < 1:
            raise UserError(
                f"model=lenet5 needs images of at least 12×12, not {sides[0]}×{sides[1]}; "
                "try model=mlp"
            )
        pooled = (min(height, NATIVE_MAP), min(width, NATIVE_MAP))
        first, second = self.channels
        dense = [second * pooled[0] * pooled[1], *self.widths]
        weights = weights_between([colours, first, second], KERNEL) + weights_between(dense)
        require_buildable(weights, "model.channels or model.widths")
        # Pooling commutes with ReLU, and leaves it a quarter of the work.
        layers = nn.Sequential(
            ChannelsLast(),
            nn.Conv2d(colours, first, KERNEL, padding=padding),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(first, second, KERNEL),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Identity() if pooled == (height, width) else nn.AdaptiveAvgPool2d(pooled),
            nn.Flatten(),
            nn.Linear(dense[0], dense[1]),
            nn.ReLU(),
            nn.Linear(*self.widths),
            nn.ReLU(),
        )
        return layers, self.widths[1]


def _map_side(side: int) -> int:
    """Return what two convolutions, each followed by pooling, leave of one side of an image."""
    return ((side - KERNEL + 1) // 2 - KERNEL + 1) // 2
