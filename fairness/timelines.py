"""Running values over many owners' entries at once, each going on from its owner's record."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairness.arrays import Bools, Ints, Records

Values = NDArray[Any]


def run_starts(*keys: Values) -> Bools:
    """Where any of the keys differs from the entry before."""
    starts = np.zeros(len(keys[0]), dtype=bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


class Timelines:
    """Entries that lie owner by owner, oldest first. `owners` indexes `records`.

    A record holds what its owner's earlier entries left behind, so it makes no difference whether
    the entries come all at once or a few at a time.
    """

    def __init__(self, records: Records, owners: Ints) -> None:
        self._records, self._owners = records, owners
        self.is_first = run_starts(owners)
        self._is_last = np.roll(self.is_first, -1)

    def stored(self, field: str) -> Values:
        """For each entry, what its owner's record holds."""
        return self._records[field][self._owners]

    def keep(self, field: str, values: Values) -> Values:
        """Store each owner's newest value."""
        self._records[field][self._owners[self._is_last]] = values[self._is_last]
        return values

    def before(self, field: str, values: Values) -> Values:
        """For each entry, the value of its owner's entry before. Stores the newest."""
        earlier = np.where(self.is_first, self.stored(field), np.roll(values, 1))
        self.keep(field, values)
        return earlier

    def total(self, field: str, steps: Values) -> Values:
        """Each owner's running sum. Stores the newest."""
        if not self.is_first.all():
            steps = pd.Series(steps).groupby(self._owners).cumsum().to_numpy()
        return self.keep(field, self.stored(field) + steps)

    def latest(self, field: str, values: Values, where: Bools) -> Values:
        """For each entry, the value at its owner's latest entry so far at which `where` holds."""
        at = np.maximum.accumulate(np.where(where | self.is_first, np.arange(len(where)), 0))
        return np.where(where[at], values[at], self.stored(field))
