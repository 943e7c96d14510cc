"""This module holds ResNet-18."""

from dataclasses import dataclass
from typing import Literal

from torch import nn

from continual.data.types import Spec
from continual.models.base import Architecture, image_shape

LARGEST_SMALL_SIDE = 64


@dataclass(frozen=True)
class ResNet18(Architecture):
    """This model is torchvision's ResNet-18 (He et al., 2016) for images, trained from scratch.

    Attributes:
        stem: the first layers. "small" is a 3×3 convolution that keeps the image's size, and
            "large" is a strided 7×7 one with pooling. "auto" is small up to 64 pixels a side.
    """

    stem: Literal["auto", "small", "large"] = "auto"

    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        # torchvision takes seconds to import, which runs of other models should not pay.
        from torchvision.models import resnet18

        colours, *sides = image_shape(spec, "model=resnet18")
        if self.stem == "auto":
            has_small_stem = max(sides) <= LARGEST_SMALL_SIDE
        else:
            has_small_stem = self.stem == "small"
        kernel, stride = (3, 1) if has_small_stem else (7, 2)
        network = resnet18(weights=None)
        network.conv1 = nn.Conv2d(
            colours, network.conv1.out_channels, kernel, stride, kernel // 2, bias=False
        )
        nn.init.kaiming_normal_(network.conv1.weight, mode="fan_out", nonlinearity="relu")
        if has_small_stem:
            network.maxpool = nn.Identity()
        features = network.fc.in_features
        network.fc = nn.Identity()
        return network, features
