"""FedWeIT's two sparse forms of a weight vector, as they are sent and stored.

The base goes by whole units: `units` holds one bit for each, `values` the weights of those set.
Adaptive weights go one by one: `indices`, in rising order, and their `values`.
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
    """How a weight vector divides into units, each of which has one entry in a mask.

    A unit is a slice along a parameter's first axis: a neuron's inputs, a filter, a word's
    embedding, one row of an LSTM's gates, or one number of a bias or a batch-norm scale.
    """

    blocks: Sequence[Sequence[int]]  # for each parameter: its units, and the weights in each

    @classmethod
    def of(cls, shapes: Mapping[str, Sequence[int]]) -> Self:
        return cls([[math.prod(shape[:1]), math.prod(shape[1:])] for shape in shapes.values()])

    @property
    def units(self) -> int:
        return sum(units for units, _ in self.blocks)

    @property
    def size(self) -> int:
        return sum(units * width for units, width in self.blocks)

    def spread(self, mask: Tensor) -> Tensor:
        """Each unit's number, repeated for each of its weights."""
        pieces = zip(mask.split([units for units, _ in self.blocks]), self.blocks, strict=True)
        return torch.cat([piece[:, None].expand(*block).flatten() for piece, block in pieces])

    def strongest(self, mask: np.ndarray, share: float) -> np.ndarray:
        """Packed bits for that share of each parameter's units where the mask is largest."""
        chosen = np.zeros(self.units, bool)
        start = 0
        for units, _ in self.blocks:
            order = np.argsort(-mask[start : start + units], kind="stable")
            chosen[start + order[: math.ceil(share * units)]] = True
            start += units
        return np.packbits(chosen)

    def covered(self, bits: np.ndarray) -> np.ndarray:
        """For each weight, whether its unit's bit is set."""
        counts, widths = zip(*self.blocks, strict=True)
        return np.unpackbits(bits, count=self.units).astype(bool).repeat(np.repeat(widths, counts))

    def check_base(self, base: Arrays) -> None:
        bits = np.empty(math.ceil(self.units / 8), np.uint8)
        require_like({name: base[name] for name in base.keys() - {"values"}}, {"units": bits})
        values = np.empty(self.covered(base["units"]).sum(), np.float32)
        require_like(base, {"units": bits, "values": values})

    def check_adaptive(self, adaptive: Arrays, most: int) -> None:
        count = adaptive["values"].size if "values" in adaptive else 0
        if count > most:
            raise BadUpdate(f"{count} adaptive weights, where at most {most} are allowed")
        wanted: Arrays = {
            "indices": np.empty(count, np.int32),
            "values": np.empty(count, np.float32),
        }
        require_like(adaptive, wanted)
        if (np.diff(adaptive["indices"].astype(np.int64), prepend=-1, append=self.size) < 1).any():
            raise BadUpdate(f"adaptive indices must rise, from 0 to below {self.size}")


def largest_entries(vector: np.ndarray, most: int) -> Arrays:
    """The non-zero entries of largest magnitude, in sparse form."""
    indices = np.flatnonzero(vector != 0)
    if len(indices) > most:
        indices = np.sort(indices[np.argpartition(-np.abs(vector[indices]), most)[:most]])
    return {"indices": indices.astype(np.int32), "values": vector[indices]}
