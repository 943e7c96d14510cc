"""This module picks a small model that suits the data."""

from dataclasses import dataclass

from torch import nn

from continual.data.types import Spec
from continual.models.base import Architecture
from continual.models.cnn import Cnn
from continual.models.generators import SMALLEST_CONVOLVED
from continual.models.lenet import LeNet5
from continual.models.lstm import Lstm
from continual.models.mlp import Mlp

LARGE_SIDE = 28  # pixels, from which an image gets a deeper network


@dataclass(frozen=True)
class Auto(Architecture):
    """This model is whichever small one suits the data. It has no options.

    Text gets `Lstm`. Vectors get `Mlp`, as do images whose shorter side is under 12 pixels. Images
    under 28 pixels get `Cnn`. Larger ones get `Cnn` with two convolutions if they are grey, and
    `LeNet5` if they have colour.
    """

    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        return suited_to(spec).backbone(spec)

    def generator(self, spec: Spec, noise: int) -> nn.Module:
        return suited_to(spec).generator(spec, noise)


def suited_to(spec: Spec) -> Architecture:
    """Return the model that `Auto` stands for on samples of this form."""
    if spec.kind == "tokens":
        return Lstm()
    if spec.kind == "vector" or min(spec.shape[1:]) < SMALLEST_CONVOLVED:
        return Mlp()
    if min(spec.shape[1:]) < LARGE_SIDE:
        return Cnn()
    is_grey = spec.shape[0] == 1
    return Cnn(widths=(16, 32), generator_widths=(32, 16)) if is_grey else LeNet5()
