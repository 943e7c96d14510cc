"""This module holds plain fine-tuning on the current task, alone or with federated averaging."""

from dataclasses import dataclass
from typing import ClassVar

from continual.methods.gradient import GradientMethod


@dataclass(frozen=True)
class FineTuning(GradientMethod):
    """Each client trains a model of its own on its current task, and sends no weights."""

    federated: ClassVar[bool] = False


@dataclass(frozen=True)
class FedAvg(FineTuning):
    """This is federated averaging (McMahan et al., 2017), with nothing against forgetting.

    Each picked client k trains the server's model on its current task, which has n_k samples. The
    server's next weights are Σ n_k θ_k / Σ n_k. Its options are those of `GradientMethod`.
    """

    federated: ClassVar[bool] = True
