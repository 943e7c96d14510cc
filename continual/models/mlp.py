"""A fully connected ReLU network, for tables, embeddings and tiny images."""

import math
from dataclasses import dataclass
from itertools import pairwise

from torch import nn

from continual.data.types import Spec
from continual.models.base import Architecture
from continual.models.generators import DenseGenerator
from faircfl.config.fields import Count
from faircfl.core.errors import UserError


@dataclass(frozen=True)
class Mlp(Architecture):
    width: Count = 128  # of every hidden layer, the generator's too
    depth: Count = 2  # hidden layers of the classifier

    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        if spec.kind == "tokens":
            raise UserError("model=mlp cannot read word sequences; use model=lstm or data.encoder")
        layers: list[nn.Module] = [nn.Flatten()]
        for inputs, outputs in pairwise([math.prod(spec.shape), *[self.width] * self.depth]):
            layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        return nn.Sequential(*layers), self.width

    def generator(self, spec: Spec, noise: int) -> nn.Module:
        return DenseGenerator(spec, noise, self.width)
