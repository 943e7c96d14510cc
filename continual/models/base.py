"""What a model is: a backbone that makes features, and a generator of like samples."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from continual.data.types import Spec
from continual.models.generators import default_generator
from continual.models.limits import require_buildable
from faircfl.core.errors import UserError


class Architecture(ABC):
    """An entry of the `model` group: a frozen dataclass of options."""

    @abstractmethod
    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        """A network from samples to features, and their number. UserError if `spec` is unfit."""

    def generator(self, spec: Spec, noise: int) -> nn.Module:
        """A network from `noise` numbers to one sample, for generative replay."""
        return default_generator(spec, noise)


def image_shape(spec: Spec, model: str) -> tuple[int, ...]:
    if spec.kind != "image":
        raise UserError(
            f"{model} takes images, but this data's kind is {spec.kind}; use model=auto"
        )
    return spec.shape


class Classifier(nn.Module):
    def __init__(self, architecture: Architecture, spec: Spec, classes: int) -> None:
        super().__init__()
        self.backbone, features = architecture.backbone(spec)
        require_buildable(features * classes, "the model's last width, or scenario.max_classes")
        self.head = nn.Linear(features, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.backbone(x))
