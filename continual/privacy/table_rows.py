"""This module turns draws from Gaussians into rows that a table's schema allows.

A 0/1 input takes its chance from the mean, and its luck from the offset. So it keeps its share of
the rows, and roughly its correlations with the other inputs.
"""

from itertools import groupby

import numpy as np
from scipy.special import log_ndtr, ndtr

from continual.data.scaling import MAX_Z_SCORE
from continual.data.schema.inputs import RANK_SCALE, inputs_in_use
from continual.data.schema.layout import Inputs, Layout

TINY = 1e-12


def valid_rows(
    layout: Layout, means: np.ndarray, offsets: np.ndarray, spread: np.ndarray
) -> np.ndarray:
    """Return a model's inputs in which flags are 0 or 1, and a category has at most one value.

    Args:
        layout: the table's layout. Any inputs beyond it are a text's embedding.
        means: the mean of each row's Gaussian, which for a 0/1 input is its chance.
        offsets: each row's distance from its mean.
        spread: the deviation of the offsets in each input.
    """
    is_used, luck = inputs_in_use(layout), offsets / np.maximum(spread, TINY)
    rows = (means + offsets).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
    rows[:, : layout.width] *= is_used
    rooms = {room.column: room for room in layout.rooms}
    for column, group in groupby(layout.inputs, lambda inputs: inputs.column):
        forms = [(inputs.form, _used_places(inputs, is_used)) for inputs in group]
        is_empty = np.zeros((len(rows), 1), bool)
        for form, places in forms:
            if form == "empty" and places.size:
                rows[:, places] = is_marked = ndtr(-luck[:, places]) < means[:, places]
                is_empty = ~is_marked if rooms[column].began_empty else is_marked
        for form, places in forms:
            if form != "empty" and places.size:
                blank = 0.5 if form == "bit" else 0.0  # the input of an empty cell
                filled = _filled(form, rows[:, places], means[:, places], luck[:, places])
                rows[:, places] = np.where(is_empty, blank, filled)
    return rows


def _used_places(inputs: Inputs, is_used: np.ndarray) -> np.ndarray:
    places = np.arange(inputs.start, inputs.start + inputs.width)
    used: np.ndarray = places[is_used[places]]
    return used


def _filled(form: str, draws: np.ndarray, means: np.ndarray, luck: np.ndarray) -> np.ndarray:
    """Return the inputs of one form, for cells that are not empty."""
    if form == "rank":
        return np.clip(draws, -RANK_SCALE / 2, RANK_SCALE / 2)
    if form == "bit":
        return np.asarray(ndtr(-luck) < means)
    # Each category waits an exponential time, at a rate that is its chance. The first one wins.
    waits = -log_ndtr(luck) / _chances(means)
    return np.asarray(waits.argmin(1)[:, None] == np.arange(means.shape[1]))


def _chances(means: np.ndarray) -> np.ndarray:
    """Return noisy shares less the one amount that makes their positive parts add up to at most 1.

    Merely dropping the negative ones would give many rare categories a large share between them.
    """
    falling = -np.sort(-means, axis=1)
    excess = ((falling.cumsum(1) - 1) / np.arange(1, means.shape[1] + 1)).max(1, keepdims=True)
    chances: np.ndarray = np.maximum(means - excess.clip(0), TINY)
    return chances
