"""FedProx (Li et al., 2020): a client's weights are held near those that it received."""

from dataclasses import dataclass

from torch import Tensor

from continual.methods.gradient import GradientMethod, TrainingContext
from continual.models.base import Classifier
from faircfl.config.fields import Weight


@dataclass(frozen=True)
class FedProx(GradientMethod):
    mu: Weight = 0.01  # the loss gains mu / 2 times the squared distance; 0 is FedAvg

    def loss(self, model: Classifier, x: Tensor, y: Tensor, context: TrainingContext) -> Tensor:
        pairs = zip(model.parameters(), context.received.parameters(), strict=True)
        distance = sum((own - received).square().sum() for own, received in pairs)
        return super().loss(model, x, y, context) + self.mu / 2 * distance
