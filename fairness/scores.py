"""Delta accuracy fairness (DAF), delta forgetting fairness (DFF) and their ratios."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fairness.arrays import Bools, Columns, Floats, Ints, divide, optional
from fairness.features import DECIMALS, FEATURES, cosines, directions, similarity
from fairness.thresholds import Thresholds

# Pairs held at once: few enough to stay in the processor's cache, whatever the federation's size.
PAIRS_PER_BLOCK = 1 << 16
SCORES = ("daf", "dff")


def relative_drop(initial: ArrayLike, now: ArrayLike) -> Floats:
    """One class's forgetting: max(0, (A_init - A_now) / A_init), and 0 where A_init is 0."""
    before = np.asarray(initial, dtype=np.float64)
    return np.maximum(divide(before - np.asarray(now, dtype=np.float64), before, fill=0.0), 0.0)


def pair_gaps(similarities: ArrayLike, outcomes: ArrayLike) -> Floats:
    """S_ij * |x_i - x_j|, rounded to 12 decimals; NaN where either outcome is NaN.

    With changes in accuracy as the outcomes this is the DAF matrix; with forgetting, DFF.
    """
    values = np.asarray(outcomes, dtype=np.float64)
    return _gaps(np.asarray(similarities, dtype=np.float64), values, values)


def fair_ratio(
    features: ArrayLike, outcomes: ArrayLike, thresholds: Thresholds | None = None
) -> float | None:
    """The ratio rho = fair pairs / judged pairs, for one round's (n, 6) features and n outcomes.

    A pair i < j is judged if neither outcome is NaN and S_ij >= `min_similarity`. It is fair if
    S_ij * |x_i - x_j| < `pair_threshold`. With no judged pair the ratio is None, never 0 or 1.
    """
    table = np.asarray(features, dtype=np.float64)[None]
    values = np.asarray(outcomes, dtype=np.float64)[None, None]
    return optional(fair_ratios(table, values, thresholds or Thresholds())[0, 0])


def fair_ratios(features: Floats, outcomes: Floats, thresholds: Thresholds) -> Floats:
    """`fair_ratio` for many rounds and kinds of outcome, without holding any whole matrix.

    `features` is (rounds, n, 6) and `outcomes` (kinds, rounds, n). The result is (kinds, rounds),
    NaN where undefined.
    """
    kinds, rounds, clients = outcomes.shape
    unit = directions(features)
    fair = np.zeros((kinds, rounds), dtype=np.int64)
    judged = np.zeros_like(fair)
    defined_kinds = np.flatnonzero(~np.isnan(outcomes).all(axis=(1, 2)))
    height = max(1, PAIRS_PER_BLOCK // max(1, rounds * clients))
    for start in range(0, clients - 1, height):
        block = slice(start, start + height)
        similarities = cosines(unit[:, block], unit[:, start:])
        eligible = similarities >= thresholds.min_similarity
        side = similarities.shape[1]
        eligible[:, :, :side] &= ~np.tri(side, dtype=bool)
        for kind in defined_kinds:
            gaps = _gaps(similarities, outcomes[kind, :, block], outcomes[kind, :, start:])
            judged[kind] += _count(eligible & ~np.isnan(gaps))
            fair[kind] += _count(eligible & (gaps < thresholds.pair_threshold))
    return divide(fair, judged)


def round_ratios(history: Columns, sizes: Ints, thresholds: Thresholds) -> Columns:
    """`daf` and `dff` of each round of a history, whose rounds have `sizes` clients."""
    features = np.stack([history[name] for name in FEATURES], axis=-1)
    outcomes = np.stack([history["accuracy_change"], history["forgetting"]])
    ratios = np.full((2, len(sizes)), np.nan)
    for batch, members in _batches(sizes):
        ratios[:, batch] = fair_ratios(features[members], outcomes[:, members], thresholds)
    return dict(zip(SCORES, ratios, strict=True))


def temporal_fairness(
    tasks: ArrayLike, ratios: ArrayLike, round_threshold: float
) -> dict[int, float]:
    """For each task, the share of its rounds with rho >= `round_threshold`.

    Rounds whose ratio is NaN do not count, and a task with only such rounds is left out.
    """
    values = np.asarray(ratios, dtype=np.float64)
    defined = ~np.isnan(values)
    names, index = np.unique(np.asarray(tasks)[defined], return_inverse=True)
    shares = np.bincount(index, values[defined] >= round_threshold) / np.bincount(index)
    return {int(task): float(share) for task, share in zip(names, shares, strict=True)}


def jain_index(shares: ArrayLike) -> float | None:
    """Jain's index, sum(x)^2 / (n * sum(x^2)): 1 if all are equal, 1/n if one has everything.

    None if there is no value, or all are 0.
    """
    values = np.asarray(shares, dtype=np.float64)
    squares = float((values * values).sum())
    return float(values.sum()) ** 2 / (values.size * squares) if squares else None


@dataclass(frozen=True, eq=False)
class RoundScore:
    """One round's scores. Arrays follow `clients`, and hold NaN where a value is undefined.

    `informative` is false if no count changed since the round before, or if all clients have the
    same counts. The three matrices grow with the square of the clients, so they are built only on
    request.
    """

    round: int
    task: int
    clients: tuple[str, ...]
    features: Floats
    accuracy: Floats
    accuracy_change: Floats
    forgetting: Floats
    daf: float | None
    dff: float | None
    informative: bool = False
    rows: Columns = field(default_factory=dict, repr=False)

    @cached_property
    def log(self) -> pd.DataFrame:
        """This round's rows of the evaluation log."""
        return pd.DataFrame(self.rows)

    @cached_property
    def similarity(self) -> Floats:
        """S, for every pair of present clients."""
        return similarity(self.features)

    @cached_property
    def daf_matrix(self) -> Floats:
        """S_ij times the gap between the two clients' changes in accuracy."""
        return pair_gaps(self.similarity, self.accuracy_change)

    @cached_property
    def dff_matrix(self) -> Floats:
        """S_ij times the gap between the two clients' forgetting."""
        return pair_gaps(self.similarity, self.forgetting)


def _batches(sizes: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Stack rounds with equally many clients: their positions, and their rows in the history."""
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes).tolist():
        alike = np.flatnonzero(sizes == size)
        step = max(1, PAIRS_PER_BLOCK // size**2)
        for first in range(0, len(alike), step):
            batch = alike[first : first + step]
            yield batch, starts[batch, None] + np.arange(size)


def _gaps(similarities: Floats, left: Floats, right: Floats) -> Floats:
    gaps = left[..., :, None] - right[..., None, :]
    np.abs(gaps, out=gaps)
    gaps *= similarities
    return np.round(gaps, DECIMALS, out=gaps)


def _count(flags: Bools) -> Ints | int:
    # Counting a whole array is several times faster than counting along axes.
    return int(np.count_nonzero(flags)) if len(flags) == 1 else flags.sum(axis=(1, 2))
