"""This module limits the work that a method's options may ask for, and detects divergence."""

import math
from collections.abc import Iterable
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from continual.data.types import Spec
from faircfl.core.errors import Diverged, UserError

MAX_STEPS = 10**6
MAX_EPOCHS = 10**5
MAX_SAMPLES = 10**9
MAX_BATCH = 100_000  # samples
MAX_BATCH_VALUES = 2**28  # numbers in those samples
MAX_DRAWN = 10**8  # samples in all the steps of one turn, which are drawn before the first
LARGEST_WEIGHT = 1e6  # beyond this, training has diverged

Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Epochs = Annotated[int, Field(ge=1, le=MAX_EPOCHS)]
SampleCount = Annotated[int, Field(ge=1, le=MAX_SAMPLES)]


def require_drawable(spec: Spec, batch_size: int, steps: int) -> None:
    """Raise UserError if a turn's batches would be too large, or too many, to draw.

    A step always has `batch_size` samples, however few the client holds.
    """
    most = min(MAX_BATCH, max(MAX_BATCH_VALUES // math.prod(spec.shape), 1))
    if batch_size > most:
        raise UserError(
            f"method.batch_size is {batch_size:,}, and the limit for this data is {most:,}. "
            "Lower it."
        )
    if steps * batch_size > MAX_DRAWN:
        raise UserError(
            f"method.local_steps × method.batch_size is {steps * batch_size:,} samples in a turn, "
            f"and the limit is {MAX_DRAWN:,}. Lower one of them."
        )


def require_converging(weights: Iterable[Tensor | np.ndarray], learning_rate: float) -> None:
    """Raise Diverged if a weight is NaN or huge. The message advises on `learning_rate`.

    The server screens what it is sent, but many models never leave their client.
    """
    for tensor in map(torch.as_tensor, weights):
        if not tensor.is_floating_point() or not tensor.numel():
            continue
        largest = float(tensor.detach().abs().max())
        if math.isnan(largest) or largest > LARGEST_WEIGHT:
            raise Diverged(
                f"training diverged: a weight became {largest:.2g}. "
                f"Lower method.learning_rate, which is {learning_rate:g}."
            )
