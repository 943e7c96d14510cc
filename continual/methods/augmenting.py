"""This module crops and flips training images at random, with torchvision's transforms."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from continual.methods.base import Method, Setup
from continual.runtime.seeding import seeded_layers
from faircfl.core.errors import UserError

Transform = Literal["crop", "resized_crop", "flip"]

USUAL_PADDING = 4
BLACK = -1.0  # models see pixels from -1 to 1


@dataclass(frozen=True)
class Augmenting(Method):
    """This base class gives a method the options that vary its training images.

    Attributes:
        augment: the transforms that each training image gets, in this order, with a draw of its
            own. "crop" is torchvision's `RandomCrop` of the image in a black border,
            "resized_crop" its `RandomResizedCrop`, and "flip" its `RandomHorizontalFlip`.
        crop_padding: the width of that border, in pixels. None is 4.
    """

    augment: tuple[Transform, ...] | None = field(default=None, kw_only=True)
    crop_padding: Annotated[int, Field(ge=1)] | None = field(default=None, kw_only=True)

    def check_augment(self, setup: Setup) -> None:
        """Raise UserError unless the transforms suit the data."""
        names = self.augment or ()
        if self.crop_padding and "crop" not in names:
            raise UserError("method.crop_padding needs crop in method.augment; or set it to null")
        if len(set(names)) < len(names):
            raise UserError("method.augment names a transform twice. Keep one.")
        if names and setup.spec.kind != "image":
            raise UserError(
                "method.augment crops and flips images, but this model's inputs are not images. "
                "Set it to null, or drop any data.encoder, which turns images into vectors."
            )
        if "crop" in names and self._padding >= (side := min(setup.spec.shape[1:])):
            raise UserError(
                f"method.crop_padding is {self._padding}, so a crop could miss an image of "
                f"{side} pixels. Lower it."
            )

    def augmented(self, setup: Setup, images: Tensor, *keys: str | int) -> Tensor:
        """Return a training batch under the transforms of `augment`, if there are any.

        Args:
            setup: the run's constants.
            images: the batch, which is not changed.
            *keys: what names the draws, such as the round, the client and the step.
        """
        if not self.augment:
            return images
        # Torchvision draws from the global generator as layers do, so it needs the same guard.
        with seeded_layers(setup.seed, "augment", *keys):
            transform = self._transform(images.shape[-2:])
            return torch.stack([transform(image) for image in images])

    @property
    def _padding(self) -> int:
        return self.crop_padding or USUAL_PADDING

    def _transform(self, size: torch.Size) -> Any:
        from torchvision.transforms import v2  # it takes seconds to load

        transforms = {
            "crop": v2.RandomCrop(size, self._padding, fill=BLACK),
            "resized_crop": v2.RandomResizedCrop(size),
            "flip": v2.RandomHorizontalFlip(),
        }
        return v2.Compose([transforms[name] for name in self.augment or ()])
