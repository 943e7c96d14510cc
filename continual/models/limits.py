"""How large a network may be. Sizes are worked out first, since building one takes the memory."""

from collections.abc import Sequence
from itertools import pairwise

from faircfl.core.errors import UserError

MAX_WEIGHTS = 500_000_000  # 2 GB, of which training keeps several copies


def weights_between(widths: Sequence[int], kernel: int = 1) -> int:
    """Of layers that lead from each of these widths to the next, without their biases."""
    return kernel**2 * sum(inputs * outputs for inputs, outputs in pairwise(widths))


def require_buildable(weights: int, options: str) -> None:
    if weights > MAX_WEIGHTS:
        raise UserError(
            f"The network would have at least {weights:,} weights, and the limit is "
            f"{MAX_WEIGHTS:,}. Lower {options}."
        )
