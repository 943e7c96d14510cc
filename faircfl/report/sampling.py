"""This module chooses what to show of more clients, rounds or tasks than a reader can take in."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pandas as pd

MAX_CLIENTS = 30

Item = TypeVar("Item")


def evenly_spaced(items: Sequence[Item], most: int) -> list[Item]:
    """Return at most so many items, evenly spaced from the first to the last."""
    positions = np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    return [items[position] for position in positions]


def shown_clients(accuracy: "pd.Series[float]") -> list[str]:
    """Name all clients if they fit; or else the least accurate, then a sample up to the best."""
    if len(accuracy) <= MAX_CLIENTS:
        return list(accuracy.index)
    ranked = accuracy.sort_values(kind="stable").index.tolist()
    worst, rest = ranked[: MAX_CLIENTS // 2], ranked[MAX_CLIENTS // 2 :]
    return [*worst, *evenly_spaced(rest, MAX_CLIENTS - len(worst))]
