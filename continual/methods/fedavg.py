"""Fine-tuning on the current task: each client alone, or averaged (McMahan et al., 2017)."""

from dataclasses import dataclass
from typing import ClassVar

from continual.methods.gradient import GradientMethod


@dataclass(frozen=True)
class FineTuning(GradientMethod):
    """Each client trains a model of its own."""

    federated: ClassVar[bool] = False


@dataclass(frozen=True)
class FedAvg(FineTuning):
    """Clients start from the server's model, which is their mean, weighted by samples."""

    federated: ClassVar[bool] = True
