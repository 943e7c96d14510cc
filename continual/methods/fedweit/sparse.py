"""This module holds FedWeIT's two sparse forms of a weight vector, as they are sent and stored.

The base goes by whole units: `units` holds one bit for each, and `values` the weights of those
whose bit is set. Adaptive weights go one by one, as `indices` in rising order and their `values`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from continual.methods.base import BadUpdate, require_like
from continual.state import Arrays


@dataclass(frozen=True)
class Layout:
    """A layout says how a weight vector divides into units, each of which has one entry in a mask.

    A unit is a slice along a parameter's first axis: a neuron's inputs, a filter, a word's
    embedding, one row of an LSTM's gates, or one number of a bias or a batch-norm scale.

    Attributes:
        blocks: for each parameter, its number of units and the number of weights in each.
    """

    blocks: Sequence[Sequence[int]]

    @classmethod
    def of(cls, shapes: Mapping[str, Sequence[int]]) -> Self:
        """Return the layout of parameters with these shapes."""
        return cls([[math.prod(shape[:1]), math.prod(shape[1:])] for shape in shapes.values()])

    @property
    def units(self) -> int:
        return sum(units for units, _ in self.blocks)

    @property
    def size(self) -> int:
        return sum(units * width for units, width in self.blocks)

    def spread(self, mask: Tensor) -> Tensor:
        """Return a value for each weight, given a `mask` with a value for each unit."""
        pieces = zip(mask.split([units for units, _ in self.blocks]), self.blocks, strict=True)
        return torch.cat([piece[:, None].expand(*block).flatten() for piece, block in pieces])

    def strongest_units(self, mask: np.ndarray, share: float) -> np.ndarray:
        """Return packed bits for that `share` of each parameter's units with the largest mask."""
        chosen = np.zeros(self.units, bool)
        start = 0
        for units, _ in self.blocks:
            order = np.argsort(-mask[start : start + units], kind="stable")
            chosen[start + order[: math.ceil(share * units)]] = True
            start += units
        return np.packbits(chosen)

    def covered_weights(self, bits: np.ndarray) -> np.ndarray:
        """Return, for each weight, whether its unit is set in the packed `bits`."""
        counts, widths = zip(*self.blocks, strict=True)
        is_set = np.unpackbits(bits, count=self.units).astype(bool)
        return is_set.repeat(np.repeat(widths, counts))

    def check_base(self, base: Arrays) -> None:
        """Raise BadUpdate unless this is a base in sparse form."""
        bits = np.empty(math.ceil(self.units / 8), np.uint8)
        # The bits are checked first, because they say how many values there must be.
        require_like({name: base[name] for name in base.keys() - {"values"}}, {"units": bits})
        values = np.empty(self.covered_weights(base["units"]).sum(), np.float32)
        require_like(base, {"units": bits, "values": values})

    def check_adaptive(self, adaptive: Arrays, most: int) -> None:
        """Raise BadUpdate unless these are at most `most` adaptive weights in sparse form."""
        count = adaptive["values"].size if "values" in adaptive else 0
        if count > most:
            raise BadUpdate(f"{count} adaptive weights, where at most {most} are allowed")
        wanted: Arrays = {
            "indices": np.empty(count, np.int32),
            "values": np.empty(count, np.float32),
        }
        require_like(adaptive, wanted)
        gaps = np.diff(adaptive["indices"].astype(np.int64), prepend=-1, append=self.size)
        if (gaps < 1).any():
            raise BadUpdate(f"adaptive indices must rise, from 0 to below {self.size}")


def largest_entries(vector: np.ndarray, most: int) -> Arrays:
    """Return up to `most` non-zero entries of the largest magnitude, in sparse form."""
    indices = np.flatnonzero(vector != 0)
    if len(indices) > most:
        indices = np.sort(indices[np.argpartition(-np.abs(vector[indices]), most)[:most]])
    return {"indices": indices.astype(np.int32), "values": vector[indices]}
