"""This module holds the layer that lets a small network see fine detail in a table's numbers."""

import math

import torch
from torch import Tensor, nn

from continual.data.schema.inputs import RANK_SCALE
from continual.data.schema.layout import Layout

FREQUENCIES = (2.0, 4.0, 8.0, 16.0)  # in radians for each unit of a rank
AMPLITUDE = 0.5


class RankWaves(nn.Module):
    """This layer appends sines and cosines of each of a table's ranks to the inputs.

    A ReLU network learns a sharp threshold on a plain number only slowly. A rank gets no wave that
    is shorter than two of its steps, so one with few values gets few waves. Nothing is learnt here.

    Attributes:
        added: the number of inputs that it appends.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        waves = [
            (inputs.start, frequency)
            for inputs in layout.inputs
            for frequency in FREQUENCIES
            if inputs.form == "rank" and frequency * RANK_SCALE <= math.pi * inputs.steps
        ]
        self.added = 2 * len(waves)
        # These are not buffers, which methods would send and average.
        self._positions = torch.tensor([position for position, _ in waves], dtype=torch.int64)
        self._frequencies = torch.tensor([frequency for _, frequency in waves])

    def forward(self, x: Tensor) -> Tensor:
        if self._positions.device != x.device:  # only once, since a CUDA graph cannot copy them
            self._positions = self._positions.to(x.device)
            self._frequencies = self._frequencies.to(x.device)
        angles = x.index_select(1, self._positions) * self._frequencies
        return torch.cat([x, AMPLITUDE * angles.sin(), AMPLITUDE * angles.cos()], 1)
