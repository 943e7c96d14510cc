"""This module limits a network's size. Models count their weights before they take the memory."""

from collections.abc import Sequence
from itertools import pairwise

from faircfl.core.errors import UserError

MAX_WEIGHTS = 500_000_000  # 2 GB, of which training keeps several copies


def weights_between(widths: Sequence[int], kernel: int = 1) -> int:
    """Return the number of weights, without biases, in layers from each width to the next.

    `kernel` is the side of a convolution's kernel, or 1 for dense layers.
    """
    return kernel**2 * sum(inputs * outputs for inputs, outputs in pairwise(widths))


def require_buildable(weights: int, options: str) -> None:
    """Raise UserError if that is too many `weights`, with the advice to lower `options`."""
    if weights > MAX_WEIGHTS:
        raise UserError(
            f"The network would have at least {weights:,} weights, and the limit is "
            f"{MAX_WEIGHTS:,}. Lower {options}."
        )
