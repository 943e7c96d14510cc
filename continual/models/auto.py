"""The small model that suits the data."""

from dataclasses import dataclass

from torch import nn

from continual.data.types import Spec
from continual.models.base import Architecture
from continual.models.cnn import Cnn
from continual.models.generators import SMALLEST_CONVOLVED
from continual.models.lenet import LeNet5
from continual.models.lstm import Lstm
from continual.models.mlp import Mlp

LARGE_SIDE = 28


@dataclass(frozen=True)
class Auto(Architecture):
    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        return suited_to(spec).backbone(spec)

    def generator(self, spec: Spec, noise: int) -> nn.Module:
        return suited_to(spec).generator(spec, noise)


def suited_to(spec: Spec) -> Architecture:
    if spec.kind == "tokens":
        return Lstm()
    if spec.kind == "vector" or min(spec.shape[1:]) < SMALLEST_CONVOLVED:
        return Mlp()
    if min(spec.shape[1:]) < LARGE_SIDE:
        return Cnn()
    return LeNet5() if spec.shape[0] > 1 else Cnn(widths=(16, 32), generator_widths=(32, 16))
