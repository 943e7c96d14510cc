"""This module holds what all readers of images share: resizing, and the options for pixels."""

from typing import Annotated

import numpy as np
from pydantic import Field

from continual.data.types import Spec

# The type of the option `size`: images are resized to size × size.
Side = Annotated[int, Field(ge=4, le=512)]
# The type of the option `bits`: how many bits of 16-bit image files are in use.
Bits = Annotated[int, Field(ge=8, le=16)]

_CHUNK = 2048  # images that are held as floats at once


def resize(images: np.ndarray, size: int | None) -> np.ndarray:
    """Return the images at size × size, by antialiased bilinear interpolation.

    Args:
        images: uint8, of the shape (samples, channels, height, width).
        size: the new side in pixels, or None to return the images as they are.
    """
    if size is None or images.shape[2:] == (size, size):
        return images
    import torch
    from torch.nn import functional

    resized = np.empty((*images.shape[:2], size, size), dtype=np.uint8)
    for start in range(0, len(images), _CHUNK):
        chunk = torch.from_numpy(images[start : start + _CHUNK].astype(np.float32))
        chunk = functional.interpolate(chunk, (size, size), mode="bilinear", antialias=True)
        resized[start : start + _CHUNK] = chunk.round_().clamp_(0, 255).numpy()
    return resized


def depth_mismatch(found: Spec, expected: Spec) -> str:
    """Return the complaint about a site that scales 16-bit files differently from the others."""
    return (
        f"its images are scaled from {found.bits} bits, and the others' from {expected.bits}. "
        "Set data.bits to the depth that the 16-bit files use."
    )
