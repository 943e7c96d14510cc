"""torchvision's ResNet-18 (He et al., 2016), trained from scratch."""

from dataclasses import dataclass
from typing import Literal

from torch import nn

from continual.data.types import Spec
from continual.models.base import Architecture, image_shape

LARGEST_SMALL_SIDE = 64


@dataclass(frozen=True)
class ResNet18(Architecture):
    # small: 3×3, keeps the size; large: 7×7 and pooling; auto: small up to 64 pixels
    stem: Literal["auto", "small", "large"] = "auto"

    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        # torchvision takes seconds to import, which runs of other models should not pay.
        from torchvision.models import resnet18

        colours, *sides = image_shape(spec, "model=resnet18")
        small = max(sides) <= LARGEST_SMALL_SIDE if self.stem == "auto" else self.stem == "small"
        kernel, stride = (3, 1) if small else (7, 2)
        network = resnet18(weights=None)
        network.conv1 = nn.Conv2d(
            colours, network.conv1.out_channels, kernel, stride, kernel // 2, bias=False
        )
        nn.init.kaiming_normal_(network.conv1.weight, mode="fan_out", nonlinearity="relu")
        if small:
            network.maxpool = nn.Identity()
        features = network.fc.in_features
        network.fc = nn.Identity()
        return network, features
