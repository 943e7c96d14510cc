"""This module turns a timm or Hugging Face image model into a backbone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from continual.data.encoders.pretrained import (
    load_image_processor,
    load_model,
    pooled_images,
    resizing_options,
)
from continual.models.constants import CPU, Constants


class PretrainedBackbone(nn.Module):
    """This backbone prepares images as its model expects them, and returns the pooled features.

    It stays in evaluation mode, so batch norm keeps its pretrained statistics and dropout is off.

    Args:
        folder: the model's files.
        size: the side in pixels at which the model sees images, or None for its own size.

    Attributes:
        network: the model.
        sides: the height and width at which it sees images.
    """

    black: Tensor
    mixing: Tensor

    def __init__(self, folder: Path, size: int | None) -> None:
        super().__init__()
        self._constants: Constants | None = None
        self._device = CPU
        model, self._has_pooler = load_model(folder)
        black, mixing, own_sides = _preparation(load_image_processor(folder))
        self.register_buffer("black", black)
        self.register_buffer("mixing", mixing)
        self.sides = (size, size) if size else own_sides
        self._is_timm = hasattr(model, "timm_model")
        # A model of both images and text, such as CLIP, has a part for each.
        self.network: Any = (
            model.timm_model if self._is_timm else getattr(model, "vision_model", model)
        )
        self._options = resizing_options(self.network) if size else {}
        if size and hasattr(self.network, "set_input_size"):
            self.network.set_input_size(img_size=self.sides)
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        colours = ((x + 1) / 2).expand(-1, 3, -1, -1)
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 would round the pixels
            pixels = F.conv2d(colours.float(), self.mixing, self.black)
        if pixels.shape[2:] != self.sides:
            shrinks = max(pixels.shape[2:]) > min(self.sides)
            pixels = F.interpolate(pixels, self.sides, mode="bilinear", antialias=shrinks)
        if self._is_timm:
            return self.network(pixels)
        return pooled_images(self.network(pixel_values=pixels, **self._options), self._has_pooler)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def light_copy(self) -> Self:
        """Return a copy that has its own trained parameters, and shares all other tensors."""
        self._constants = self._constants or Constants(self)
        return self._constants.copy_of(self)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Move the constants too. Torch calls this for `to`, and moves only what is registered."""
        device = fn(torch.empty(0, device=self._device)).device
        if self._constants and device != self._device:
            self._constants.attach(self, device)
        self._device = device
        return super()._apply(fn, recurse)


def _preparation(processor: Any) -> tuple[Tensor, Tensor, tuple[int, int]]:
    """Return how a model's own processor normalises colours, and the size of its output.

    Processors name their settings in many ways, so this watches what one does to plain images.

    Returns:
        What black becomes; a 1×1 convolution that adds the effect of red, green and blue, each
        from 0 to 1; and the height and width.
    """
    from PIL import Image

    images = [Image.new("RGB", (256, 256), name) for name in ("black", "red", "lime", "blue")]
    pixels = processor(images, return_tensors="pt")["pixel_values"].float()
    height, width = pixels.shape[2:]
    black, *primaries = pixels[:, :, height // 2, width // 2]
    mixing = torch.stack(primaries, dim=1) - black[:, None]
    return black.clone(), mixing[:, :, None, None], (height, width)
