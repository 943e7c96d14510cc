"""This module computes delta accuracy fairness (DAF) and delta forgetting fairness (DFF)."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fairness.arrays import Bools, Columns, Floats, Ints, divide, none_if_nan
from fairness.features import DECIMALS, FEATURES, cosines, directions, similarity
from fairness.label_mixes import mix_cosines, mixes_of_rounds
from fairness.noise import FRESH, Z_95
from fairness.thresholds import Thresholds

# Pairs held at once: few enough to stay in the processor's cache, whatever the federation's size.
PAIRS_PER_BLOCK = 1 << 16
SCORES = ("daf", "dff")


def relative_drop(initial: ArrayLike, now: ArrayLike) -> Floats:
    """Return a class's forgetting: max(0, (A_init - A_now) / A_init), and 0 where A_init is 0."""
    before = np.asarray(initial, dtype=np.float64)
    return np.maximum(divide(before - np.asarray(now, dtype=np.float64), before, fill=0.0), 0.0)


def pair_gaps(similarities: ArrayLike, outcomes: ArrayLike) -> Floats:
    """Return S_ij * |x_i - x_j|, rounded to 12 decimals; NaN where either outcome is NaN.

    With changes in accuracy as the outcomes this is the DAF matrix; with forgetting, DFF.
    """
    values = np.asarray(outcomes, dtype=np.float64)
    return _gaps(np.asarray(similarities, dtype=np.float64), values, values)


def fair_ratio(
    features: ArrayLike, outcomes: ArrayLike, thresholds: Thresholds | None = None
) -> float | None:
    """Return rho = fair pairs / judged pairs, for one round's (n, 6) features and n outcomes.

    A pair i < j is judged if neither outcome is NaN and S_ij >= `min_similarity`. It is fair if
    S_ij * |x_i - x_j| < `pair_threshold`. With no judged pair the ratio is None, never 0 or 1.

    Raises:
        ValueError: under `similarity="data"`, which needs a log's counts.
    """
    if thresholds and thresholds.similarity == "data":
        raise ValueError("similarity='data' needs the clients' counts; use a Tracker or an audit")
    table = np.asarray(features, dtype=np.float64)[None]
    values = np.asarray(outcomes, dtype=np.float64)[None, None]
    return none_if_nan(fair_ratios(table, values, thresholds or Thresholds())[0, 0])


def fair_ratios(
    features: Floats,
    outcomes: Floats,
    thresholds: Thresholds,
    noise: Floats | None = None,
    z: float = 0.0,
    mixes: Floats | None = None,
) -> Floats:
    """Compute `fair_ratio` for many rounds and kinds of outcome, without holding a whole matrix.

    `features` is (rounds, n, 6) and `outcomes` (kinds, rounds, n). The result is (kinds, rounds),
    NaN where undefined. With `noise`, the deviation of each outcome, every pair's difference is
    taken to be larger by `z` of its own deviations. With `mixes`, which is (rounds, n, labels),
    S is multiplied by their cosine.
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
        if mixes is not None:
            similarities *= mix_cosines(mixes[:, block], mixes[:, start:])
            np.round(similarities, DECIMALS, out=similarities)
        eligible = similarities >= thresholds.min_similarity
        # Only pairs i < j are judged.
        side = similarities.shape[1]
        eligible[:, :, :side] &= ~np.tri(side, dtype=bool)
        for kind in defined_kinds:
            gaps = _gaps(similarities, outcomes[kind, :, block], outcomes[kind, :, start:])
            if noise is not None:
                spread = np.hypot(noise[kind, :, block, None], noise[kind, :, None, start:])
                gaps += z * similarities * spread
            judged[kind] += _count_by_round(eligible & ~np.isnan(gaps))
            fair[kind] += _count_by_round(eligible & (gaps < thresholds.pair_threshold))
    return divide(fair, judged)


def round_ratios(history: Columns, mixes: Columns, sizes: Ints, thresholds: Thresholds) -> Columns:
    """Return `daf` and `dff` of each round of a history, whose rounds have `sizes` clients.

    `mixes` is the table of `label_mixes` under `similarity=data`, and otherwise empty. With noise
    there are also `daf_low`, `daf_high`, `dff_low` and `dff_high`: the shares of the pairs that are
    surely fair, and of those that may be.
    """
    features = np.stack([history[name] for name in FEATURES], axis=-1)
    outcomes = np.stack([history["accuracy_change"], history["forgetting"]])
    noise, shifts = None, {"": 0.0}
    if "change_noise" in history:
        noise = np.stack([history["change_noise"], history["forgetting_noise"]])
        shifts |= {"_low": Z_95, "_high": -Z_95}
    columns: Columns = {}
    for suffix, z in shifts.items():
        ratios = np.full((2, len(sizes)), np.nan)
        for batch, members in _batches(sizes):
            own = None if noise is None else noise[:, members]
            numbers, clients = history["round"][members[:, 0]], members.shape[1]
            own_mixes = mixes_of_rounds(mixes, numbers, clients) if mixes else None
            ratios[:, batch] = fair_ratios(
                features[members], outcomes[:, members], thresholds, own, z, own_mixes
            )
        columns |= {score + suffix: each for score, each in zip(SCORES, ratios, strict=True)}
    return columns


def temporal_fairness(
    tasks: ArrayLike, ratios: ArrayLike, round_threshold: float
) -> dict[int, float]:
    """Return, for each task, the share of its rounds with rho >= `round_threshold`.

    Rounds whose ratio is NaN do not count, and a task with only such rounds is left out.
    """
    values = np.asarray(ratios, dtype=np.float64)
    defined = ~np.isnan(values)
    names, index = np.unique(np.asarray(tasks)[defined], return_inverse=True)
    shares = np.bincount(index, values[defined] >= round_threshold) / np.bincount(index)
    return {int(task): float(share) for task, share in zip(names, shares, strict=True)}


def jain_index(shares: ArrayLike) -> float | None:
    """Return Jain's index, sum(x)^2 / (n * sum(x^2)): 1 if all are equal, 1/n if one has all.

    The result is None if there is no value, or all are 0.
    """
    values = np.asarray(shares, dtype=np.float64)
    squares = float((values * values).sum())
    return float(values.sum()) ** 2 / (values.size * squares) if squares else None


@dataclass(frozen=True, eq=False)
class RoundScore:
    """A round score holds one round's outcomes and its fairness.

    Arrays follow the order of `clients`, and hold NaN where a value is undefined. The three
    matrices grow with the square of the clients, so they are built only on request.

    Attributes:
        round: the round's number.
        task: the lower median of the present clients' tasks.
        clients: the names of the present clients, sorted.
        features: each client's six raw features of participation.
        accuracy: each client's pooled accuracy.
        accuracy_change: the change in that since the round before, if the client was present then.
        forgetting: the mean share of accuracy that it has lost on the classes of earlier tasks.
        daf: the share of the judged pairs that are fair by DAF; None if no pair was judged.
        dff: the same by DFF.
        informative: false if no count changed since the round before, or if all clients have the
            same counts.
        rows: the round's rows of the log, as arrays by column. `log` gives them as a table.
        intervals: in a log with noise, the 95% intervals of "daf" and "dff", where defined.
        worst_tenth_accuracy: the mean accuracy of the lowest tenth of the clients.
        left_behind: the names of the clients that this round left behind, by "daf" and "dff".
        mixes: under `similarity=data`, the round's rows of the table of `fairness.label_mixes`.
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
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    worst_tenth_accuracy: float | None = None
    left_behind: dict[str, tuple[str, ...]] = field(
        default_factory=lambda: dict.fromkeys(SCORES, ())
    )
    mixes: Columns = field(default_factory=dict, repr=False)

    @property
    def is_fresh(self) -> bool:
        """This is false if, under privacy, all the round's counts stand from earlier rounds."""
        return FRESH not in self.rows or bool(self.rows[FRESH].any())

    def highest(self, score: str) -> float | None:
        """Return the highest value that the noise, if there is any, allows "daf" or "dff"."""
        return self.intervals[score][1] if score in self.intervals else getattr(self, score)

    @cached_property
    def log(self) -> pd.DataFrame:
        """This table has the round's rows of the evaluation log."""
        return pd.DataFrame(self.rows)

    @cached_property
    def similarity(self) -> Floats:
        """This matrix holds S for every pair of present clients."""
        by_participation = similarity(self.features)
        if not self.mixes:
            return by_participation
        mixes = mixes_of_rounds(self.mixes, np.array([self.round]), len(self.clients))
        by_data = mix_cosines(mixes, mixes)[0]
        np.fill_diagonal(by_data, 1.0)  # the table lacks the labels that a client has alone
        return np.round(by_participation * by_data, DECIMALS)

    @cached_property
    def daf_matrix(self) -> Floats:
        """This matrix holds S_ij times the gap between the two clients' changes in accuracy."""
        return pair_gaps(self.similarity, self.accuracy_change)

    @cached_property
    def dff_matrix(self) -> Floats:
        """This matrix holds S_ij times the gap between the two clients' forgetting."""
        return pair_gaps(self.similarity, self.forgetting)


def _batches(sizes: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Yield batches of rounds with equally many clients: their positions and history rows."""
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes).tolist():
        alike = np.flatnonzero(sizes == size)
        step = max(1, PAIRS_PER_BLOCK // size**2)
        for first in range(0, len(alike), step):
            batch = alike[first : first + step]
            yield batch, starts[batch, None] + np.arange(size)


def _gaps(similarities: Floats, left: Floats, right: Floats) -> Floats:
    """Return S_ij * |left_i - right_j|, rounded, working in one array."""
    gaps = left[..., :, None] - right[..., None, :]
    np.abs(gaps, out=gaps)
    gaps *= similarities
    return np.round(gaps, DECIMALS, out=gaps)


def _count_by_round(flags: Bools) -> Ints | int:
    # Counting a whole array is several times faster than counting along axes.
    return int(np.count_nonzero(flags)) if len(flags) == 1 else flags.sum(axis=(1, 2))
