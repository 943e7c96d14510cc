"""This module makes ridge's fixed features for a table, from its layout and the seed alone."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from continual.data.schema.inputs import RANK_SCALE, TAIL, TAIL_DOUBLINGS
from continual.data.schema.layout import Inputs, Layout
from continual.runtime.seeding import torch_generator

CONSTANT, LINEAR = 0, 1  # the first two blocks; each column's follow, and then the waves'
CONSTANT_SIZE, FLAG_SIZE = 3.0, 0.5  # beside a number's ramps, which together rise by about 1
MOST_PLAIN = 0.75  # the share of the features that need not be waves

WAVES_FOR_EACH_COLUMN = 384
WAVES_TRIED = (256, 1024)  # tuning compares models with no waves, with so many, and with all
WAVE_SIZE = math.sqrt(2 / 1024)
# In turn, a wave runs over so many columns. None is all of them.
SPANS = (None, 2, None, 3, None, 5)
FREQUENCIES = {"all": (0.6, 3.0), "few": (1.2, 5.0)}  # the lowest and the highest
FIRST_REACH, FULL_REACH_AT = 0.4, 1500  # the first waves take only the lower frequencies
BANDS = 4  # of frequencies, each of which is a block
FLAG_FREQUENCY = 0.8  # beside a rank's
# The time to make the sums grows with the rows, and with the square of the features. So beyond
# this many rows there are fewer features, down to a share of them.
MANY_ROWS, SMALLEST_SHARE = 100_000, 1 / 3
CACHED_ROWS = 64  # whose waves stay in the processor's cache through their three passes


class _Ramp(NamedTuple):
    """A ramp rises by `size` as one input goes from `low` to `high`, and is 0 where that is 0."""

    source: int
    low: float
    high: float
    size: float
    block: int


class TableFeatures:
    """These features are a constant, ramps of single columns, and waves over several columns.

    A number has a ramp between each two of its quantiles, so a model can follow any curve in it. A
    category has a flag for each value. The waves, which go from smooth to sharp, model how columns
    act together. No row is longer than 1.

    Args:
        inputs: the model's inputs, as the table's layout has them.
        seed: the run's seed.
        device: where the features are computed.
        size: the most features.
        rows: the number of training rows, if it is known and final.

    Attributes:
        size: the number of features.
        plain: the number of those before the waves.
        blocks: each feature's block. The features of a block share a penalty.
        first_penalty: a penalty that suits the features' scale.
    """

    def __init__(
        self,
        inputs: tuple[Inputs, ...],
        seed: int,
        device: torch.device,
        size: int,
        rows: int | None,
    ) -> None:
        ramps = _ramps_within(inputs, size)
        assert ramps is not None
        self.plain = 1 + len(ramps)
        groups = _wave_groups(inputs)
        waves = _wave_count(len(groups), self.plain, size, rows)
        self.size = self.plain + waves
        directions, phases, bands = _draw_waves(inputs, groups, waves, seed)
        plain_blocks = [CONSTANT, *(ramp.block for ramp in ramps)]
        self.blocks = np.r_[plain_blocks, max(plain_blocks) + 1 + bands]

        source, low, high, sizes, _ = (torch.tensor(column) for column in zip(*ramps, strict=True))
        at_zero = (-low / (high - low)).clamp(0, 1)
        longest = float((torch.maximum(at_zero, 1 - at_zero) * sizes).square().sum())
        self._scale = 1 / math.sqrt(CONSTANT_SIZE**2 + longest + waves * WAVE_SIZE**2)
        self.first_penalty = self._scale**2
        self._source = source.to(device)
        self._low, self._span, self._at_zero, self._sizes = (
            each.float().to(device) for each in (low, high - low, at_zero, sizes * self._scale)
        )
        self._directions, self._phases = directions.to(device), phases.to(device)

    @property
    def sizes(self) -> list[int]:
        """These are the numbers of first features that are worth comparing. The last is all."""
        tried = (self.plain + waves for waves in WAVES_TRIED)
        return sorted({self.plain, *(size for size in tried if size < 0.8 * self.size), self.size})

    def __call__(self, x: Tensor) -> Tensor:
        constant = torch.full((x.shape[0], 1), CONSTANT_SIZE * self._scale, device=x.device)
        risen = ((x.index_select(1, self._source) - self._low) / self._span).clamp(0, 1)
        plain = torch.cat([constant, (risen - self._at_zero) * self._sizes], 1)
        wave_size = WAVE_SIZE * self._scale
        if self.size == self.plain:
            return plain
        if torch.compiler.is_compiling() or x.device.type != "cpu":
            waves = torch.addmm(self._phases, x, self._directions).cos_()
            return torch.cat([plain, waves * wave_size], 1)
        # NumPy asks the system for large pages, and torch's small ones cost as much as the waves.
        features = torch.from_numpy(np.empty((len(x), self.size), np.float32))
        features[:, : self.plain] = plain
        outputs = features[:, self.plain :].split(CACHED_ROWS)
        for rows, out in zip(x.split(CACHED_ROWS), outputs, strict=True):
            torch.mul(torch.addmm(self._phases, rows, self._directions).cos_(), wave_size, out=out)
        return features


def table_features(
    layout: Layout, seed: int, device: torch.device, size: int
) -> TableFeatures | None:
    """Return a table's features, or None if it has too many columns for `size` of them."""
    return _cached(layout.inputs, seed, device, size, layout.rows)


@lru_cache(maxsize=1)  # drawing the waves is slow, and an exported graph cannot draw them at all
def _cached(
    inputs: tuple[Inputs, ...], seed: int, device: torch.device, size: int, rows: int | None
) -> TableFeatures | None:
    return TableFeatures(inputs, seed, device, size, rows) if _ramps_within(inputs, size) else None


def _ramps_within(inputs: Sequence[Inputs], size: int) -> list[_Ramp] | None:
    """Return the finest ramps that leave room for waves among `size` features, if any do."""
    for coarseness in (1, 2, 4, 8, 16, 256):
        ramps = _ramps(inputs, coarseness)
        if 1 + len(ramps) <= MOST_PLAIN * size:
            return ramps
    return None


def _ramps(inputs: Sequence[Inputs], coarseness: int) -> list[_Ramp]:
    """Return the ramps of all inputs, each of which spans `coarseness` of a number's steps."""
    ramps: list[_Ramp] = []
    block, previous = LINEAR, None
    for each in inputs:
        if each.form != "empty" or each.column != previous:
            block += 1  # a flag for empty cells shares its column's block
        previous = each.column
        if each.form == "rank":
            ramps += _rank_ramps(each, coarseness, block)
            continue
        ramps += [_Ramp(each.start + at, 0, 1, FLAG_SIZE, block) for at in range(each.width)]
        if each.form == "bit" and each.has_tails:  # it may prove to be a count
            edges = np.linspace(1, 1 + TAIL, TAIL_DOUBLINGS // coarseness + 1).tolist()
            ramps += [_Ramp(each.start, *ends, FLAG_SIZE / 2, block) for ends in pairwise(edges)]
    return ramps


def _rank_ramps(rank: Inputs, coarseness: int, block: int) -> list[_Ramp]:
    steps = math.ceil(rank.steps / coarseness)
    edges = np.linspace(0, 1, steps + 1)
    if rank.has_tails:
        tail = np.linspace(0, TAIL, TAIL_DOUBLINGS // coarseness + 1)[1:]
        edges = np.r_[-tail[::-1], edges, 1 + tail]
    edges = (edges - 0.5) * RANK_SCALE
    reach = (0.5 + TAIL) * RANK_SCALE
    line = _Ramp(rank.start, -reach, reach, 1 + 2 * TAIL, LINEAR)
    if len(edges) == 2:
        return [line]
    size = 1 / math.sqrt(steps)
    return [line, *(_Ramp(rank.start, *ends, size, block) for ends in pairwise(edges.tolist()))]


def _wave_groups(inputs: Sequence[Inputs]) -> list[list[int]]:
    """Return the groups of inputs that a wave takes or leaves together, by their positions.

    Each column is one, and each part of a date. All columns of 0 and 1 together are one, since a
    table often has many, of which each says little.
    """
    groups: list[list[int]] = []
    bits: list[int] = []
    previous = None
    for each in inputs:
        positions = list(range(each.start, each.start + each.width))
        follows = previous is not None and previous.column == each.column
        if each.form == "bit" or (follows and bits and bits[-1] == each.start - 1):
            bits += positions
        elif each.form == "empty" and follows:
            groups[-1] += positions
        else:
            groups.append(positions)
        previous = each
    if groups:
        return [*groups, bits] if bits else groups
    return [[position] for position in bits]


def _wave_count(groups: int, plain: int, size: int, rows: int | None) -> int:
    """Return as many waves as the columns and the rows can use, and the time allows."""
    if groups < 2:
        return 0
    count = min(size - plain, WAVES_FOR_EACH_COLUMN * groups)
    if rows is None:
        return count
    affordable = int(size * max(math.sqrt(MANY_ROWS / rows), SMALLEST_SHARE))
    return min(count, rows, max(affordable - plain, affordable // 4))


def _draw_waves(
    inputs: Sequence[Inputs], groups: list[list[int]], count: int, seed: int
) -> tuple[Tensor, Tensor, np.ndarray]:
    """Return each wave's direction among the inputs, its phase, and its block among the waves'."""
    rng, number = torch_generator(seed, "features"), torch.arange(count)
    spans = torch.tensor([span or len(groups) for span in SPANS])[number % len(SPANS)]
    is_over_all = torch.tensor([span is None for span in SPANS])[number % len(SPANS)]
    reach = (FIRST_REACH + (1 - FIRST_REACH) * number / FULL_REACH_AT).clamp(max=1)
    pitch = torch.rand(count, generator=rng) * reach  # from 0 for the lowest frequency to 1
    over_all, over_few = (low * (high / low) ** pitch for low, high in FREQUENCIES.values())
    frequency = torch.where(is_over_all, over_all, over_few) / spans.clamp(max=len(groups)).sqrt()

    width = sum(each.width for each in inputs)
    group_of, weight = torch.zeros(width, dtype=torch.int64), torch.full((width,), FLAG_FREQUENCY)
    for place, positions in enumerate(groups):
        group_of[positions] = place
    weight[[each.start for each in inputs if each.form == "rank"]] = 1
    is_taken = torch.rand(len(groups), count, generator=rng).argsort(0).argsort(0) < spans
    directions = torch.randn(width, count, generator=rng) * is_taken[group_of]
    phases = 2 * math.pi * torch.rand(count, generator=rng)
    kind = torch.where(is_over_all, 0, torch.where(spans <= 2, 1, 2))
    bands = kind * BANDS + (pitch * BANDS).long()
    return directions * weight[:, None] * frequency, phases, bands.numpy()
