"""This module holds the fully connected model."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

from pydantic import Field
from torch import nn

from continual.data.types import Spec
from continual.models.base import Architecture
from continual.models.generators import DenseGenerator
from continual.models.limits import require_buildable, weights_between
from continual.models.rank_waves import RankWaves
from faircfl.config.fields import Count
from faircfl.core.errors import UserError

MAX_DEPTH = 1000


@dataclass(frozen=True)
class Mlp(Architecture):
    """This model is a fully connected ReLU network, for tables, embeddings and tiny images.

    Beside a table's numbers, it reads waves of them at a few fixed frequencies.

    Attributes:
        width: the units of every hidden layer, the generator's too.
        depth: the number of the classifier's hidden layers.
    """

    width: Count = 128
    depth: Annotated[int, Field(ge=1, le=MAX_DEPTH)] = 2

    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        if spec.kind == "tokens":
            raise UserError("model=mlp cannot read word sequences; use model=lstm or data.encoder")
        widths = [math.prod(spec.shape), *[self.width] * self.depth]
        layers: list[nn.Module] = [nn.Flatten()]
        if spec.table:
            waves = RankWaves(spec.table)
            layers.append(waves)
            widths[0] += waves.added
        require_buildable(weights_between(widths), "model.width or model.depth")
        for inputs, outputs in pairwise(widths):
            layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        return nn.Sequential(*layers), self.width

    def generator(self, spec: Spec, noise: int) -> nn.Module:
        return DenseGenerator(spec, noise, self.width)
