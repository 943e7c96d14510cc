"""This module turns a table's raw samples into a model's inputs, in torch so that it exports.

A raw sample has one number for each column: its value, a date's days from 1970, or a category's
place in the schema. An empty cell is NaN, and one that the schema cannot describe is infinite.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from continual.data.schema.layout import WEEKDAYS, Layout, Room
from continual.data.schema.statement import ColumnSchema, Kind

RANK_SCALE = math.sqrt(12)  # gives evenly spread ranks a deviation of 1
# Beyond the outer quantiles, a rank goes on by up to `TAIL` over so many doublings of the distance.
TAIL, TAIL_DOUBLINGS = 0.5, 16
FIRST_DOUBLING = 1 / 8  # of the distance between the outer quantiles
DAYS_A_YEAR = 365.2425


def table_inputs(layout: Layout, raw: Tensor) -> Tensor:
    """Return the inputs that `layout.inputs` describes, for a batch of raw samples."""
    columns, parts = layout.schema.by_key, list[Tensor]()
    for place, room in enumerate(layout.rooms):
        values = raw[:, place : place + 1]
        parts += _column_inputs(values, columns[room.column], room, layout.may_grow)
    return torch.cat(parts, 1) if parts else raw[:, :0]


def inputs_in_use(layout: Layout) -> np.ndarray:
    """Return a mask of the inputs that can vary under the schema as it is. The rest are spare."""
    columns, used = layout.schema.by_key, list[bool]()
    for room in layout.rooms:
        column = columns[room.column]
        if room.steps:
            used.append(column.kind is Kind.BINARY or len(column.quantiles) > 1)
        used += [place < len(column.categories) for place in range(room.categories)]
        if room.flag:
            used.append(room.marks(column))
        used += [True] * (room.calendar * (1 + WEEKDAYS) + room.hours)
    return np.array(used, bool)


def _column_inputs(
    values: Tensor, column: ColumnSchema, room: Room, has_tails: bool
) -> Iterator[Tensor]:
    is_known = values.abs() < math.inf  # and so not NaN either
    known = torch.where(is_known, values, 0.0)
    if room.steps:
        rank = torch.where(is_known, _rank(known, column, room, has_tails), 0.5)
        yield rank if room.steps == 1 else _centred(rank)
    if room.categories:
        is_listed = is_known & (known >= 0) & (known < len(column.categories))
        yield _one_hot(known, room.categories, is_listed)
    if room.flag:
        is_marked = ~values.isnan() if room.began_empty else values.isnan()
        yield is_marked.float() if room.marks(column) else torch.zeros_like(known)
    days = known.double()
    if room.calendar:
        season = (days / DAYS_A_YEAR % 1).float()
        yield _centred(torch.where(is_known, season, 0.5))
        yield _one_hot(days.floor() % WEEKDAYS, WEEKDAYS, is_known)
    if room.hours:
        yield _centred(torch.where(is_known, (days % 1).float(), 0.5))


def _rank(values: Tensor, column: ColumnSchema, room: Room, has_tails: bool) -> Tensor:
    """Return where each value lies among the quantiles, from 0 at the first to 1 at the last."""
    if column.kind is Kind.BINARY:
        return values.clamp(0, 1)
    if len(column.quantiles) < 2:
        return torch.full_like(values, 0.5)
    knots, levels = _knots_and_levels(column.quantiles, room.centre)
    # In double precision, the distance between any two 32-bit floats is finite.
    values, lower, widths = values.double(), torch.from_numpy(knots[:-1]), np.diff(knots)
    crossed = ((values - lower) / torch.from_numpy(widths)).clamp(0, 1)
    rank = levels[0] + crossed @ torch.from_numpy(np.diff(levels)[:, None])
    if has_tails:
        unit = FIRST_DOUBLING * (knots[-1] - knots[0])
        rank = rank + _tail((values - knots[-1]) / unit) - _tail((knots[0] - values) / unit)
    return rank.float()


def _knots_and_levels(
    quantiles: tuple[float, ...], centre: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the quantiles and their ranks. A column that began constant keeps 1/2 there."""
    if centre is None:
        return np.array(quantiles), np.linspace(0, 1, len(quantiles))
    below = [each for each in quantiles if each < centre]
    above = [each for each in quantiles if each > centre]
    lower_levels = np.linspace(0, 0.5, len(below) + 1)[:-1]
    levels = np.r_[lower_levels, np.linspace(0.5, 1, len(above) + 1)]
    return np.array([*below, centre, *above]), levels


def _tail(distance: Tensor) -> Tensor:
    doublings = (1 + distance.clamp(min=0)).log2().clamp(max=TAIL_DOUBLINGS)
    return doublings * (TAIL / TAIL_DOUBLINGS)


def _centred(rank: Tensor) -> Tensor:
    return (rank - 0.5) * RANK_SCALE


def _one_hot(places: Tensor, width: int, is_valid: Tensor) -> Tensor:
    return ((places == torch.arange(width, dtype=places.dtype)) & is_valid).float()
