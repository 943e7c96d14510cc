"""This module finds the clients that ρ hides: each round's worst tenth, and those left behind.

ρ is a share of pairs, and one client is in only 2/n of them. These figures look at each client by
itself, and ignore similarity, so that starving a client does not hide it.
"""

import numpy as np
import pandas as pd

from fairness.arrays import Bools, Columns, Floats, Ints
from fairness.features import DECIMALS

# For "daf" and "dff", each client that was left behind, with those rounds in order.
LeftBehind = dict[str, dict[str, list[int]]]

FEWEST_CLIENTS = 3  # with two, the median is no one's loss, and says nothing of the federation
STANDARD_ERRORS = 3
# These columns of a history say whether a client was left behind in a round, by each score.
BEHIND_COLUMNS = {"daf": "behind_daf", "dff": "behind_dff"}


def sampling_variance(correct: Floats | Ints, total: Floats | Ints) -> Floats:
    """Return the variance of an accuracy: p(1 − p) / total, with p = (correct + 1) / (total + 2).

    Counts that privacy noise has made impossible are first moved to the nearest possible ones.
    """
    samples = np.maximum(total, 1)
    p = (np.clip(correct, 0, samples) + 1) / (samples + 2)
    variance: Floats = p * (1 - p) / samples
    return variance


def worst_tenths(accuracy: Floats, sizes: Ints) -> Floats:
    """Return each round's mean accuracy of the lowest ⌈n / 10⌉ of its n clients.

    Args:
        accuracy: that of each present client in each round, in round order.
        sizes: the number of clients in each round.
    """
    rounds, starts = _rounds_and_starts(sizes)
    ranked = accuracy[np.lexsort((accuracy, rounds))]
    tenth = (sizes + 9) // 10
    is_lowest = np.arange(len(ranked)) - starts[rounds] < tenth[rounds]
    means: Floats = np.bincount(rounds, ranked * is_lowest) / tenth
    return means


def behind_columns(history: Columns, pair_threshold: float) -> Columns:
    """Return the `BEHIND_COLUMNS` of a history that is in round order."""
    sizes = np.unique(history["round"], return_counts=True)[1]
    losses = {
        "daf": (-history["accuracy_change"], history["change_error"]),
        "dff": (history["forgetting"], history["forgetting_error"]),
    }
    return {
        BEHIND_COLUMNS[score]: _is_behind(loss, error, sizes, pair_threshold)
        for score, (loss, error) in losses.items()
    }


def rounds_left_behind(history: pd.DataFrame) -> LeftBehind:
    """Return, for each score, the clients that were left behind, by name, with their rounds."""
    found: LeftBehind = {}
    for score, column in BEHIND_COLUMNS.items():
        rows = history.loc[history[column], ["client", "round"]]
        by_client: dict[str, list[int]] = {}
        for client, number in zip(rows["client"].tolist(), rows["round"].tolist(), strict=True):
            by_client.setdefault(client, []).append(number)
        found[score] = dict(sorted(by_client.items()))
    return found


def could_be_left_behind(history: pd.DataFrame) -> bool:
    """Return whether any round had enough clients with a loss to tell if one was left behind."""
    losses = history.groupby("round")[["accuracy_change", "forgetting"]].count()
    return bool((losses.to_numpy() >= FEWEST_CLIENTS).any())


def _is_behind(loss: Floats, error: Floats, sizes: Ints, pair_threshold: float) -> Bools:
    """Mark each loss that exceeds its round's median by the threshold, and by more than chance."""
    rounds, starts = _rounds_and_starts(sizes)
    ranked = loss[np.lexsort((loss, rounds))]  # undefined losses come last in their round
    counts = np.bincount(rounds[~np.isnan(loss)], minlength=len(sizes))
    median = (ranked[starts + np.maximum(counts - 1, 0) // 2] + ranked[starts + counts // 2]) / 2
    excess = np.round(loss - median[rounds], DECIMALS)
    is_judged = counts[rounds] >= FEWEST_CLIENTS
    is_behind: Bools = is_judged & (excess >= pair_threshold) & (excess > STANDARD_ERRORS * error)
    return is_behind


def _rounds_and_starts(sizes: Ints) -> tuple[Ints, Ints]:
    """Return each row's round, numbered from 0, and each round's first row."""
    return np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - sizes
