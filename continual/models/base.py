"""This module defines a model: a backbone that makes features, and a generator of samples."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from continual.data.types import Spec
from continual.models.generators import default_generator
from continual.models.limits import require_buildable
from faircfl.core.errors import UserError


class Architecture(ABC):
    """An architecture builds the networks that a method trains. `model=NAME` chooses one.

    Subclass it as a frozen dataclass whose fields are its options, and write `backbone`. It holds
    no weights: each call builds a new network, whose initial weights the caller seeds.
    """

    @abstractmethod
    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        """Build the network that turns samples into features. The method adds the head.

        Args:
            spec: the form of one sample.

        Returns:
            A network from a batch of shape (samples, *spec.shape) to one of shape (samples,
            features), and that number of features.

        Raises:
            UserError: if the model cannot take such samples.
        """

    def generator(self, spec: Spec, noise: int) -> nn.Module:
        """Build the network that makes synthetic samples, for generative replay.

        By default it is a small convolutional network for images from 12 pixels a side, and a dense
        one for anything else.

        Args:
            spec: the form of one sample.
            noise: the number of the generator's inputs.

        Returns:
            A network from a batch of shape (samples, noise) to one of shape (samples, *spec.shape).
            Images lie between -1 and 1.

        Raises:
            UserError: if it cannot make such samples, as the default cannot make word sequences.
        """
        return default_generator(spec, noise)


def image_shape(spec: Spec, model: str) -> tuple[int, ...]:
    """Return the channels, height and width, or raise a UserError that `model` needs images."""
    if spec.kind != "image":
        raise UserError(
            f"{model} takes images, but this data's kind is {spec.kind}; use model=auto"
        )
    return spec.shape


class Classifier(nn.Module):
    """A classifier is a model's backbone with a linear head. Calling it scores every class.

    Args:
        architecture: the model that builds the backbone.
        spec: the form of one sample.
        classes: the number of outputs.

    Attributes:
        backbone: the network from samples to features.
        head: the linear layer from features to scores.
    """

    def __init__(self, architecture: Architecture, spec: Spec, classes: int) -> None:
        super().__init__()
        self.backbone, features = architecture.backbone(spec)
        require_buildable(features * classes, "the model's last width, or scenario.max_classes")
        self.head = nn.Linear(features, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.backbone(x))
