"""This module computes running values for many owners at once, with no loop over the owners.

An owner is a client, or one class of one client. Each of its entries belongs to one round.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairness.arrays import Bools, Ints, Records

Values = NDArray[Any]


def run_starts(*keys: Values) -> Bools:
    """Mark the first entry, and each entry at which any of the keys differs from the one before."""
    starts = np.zeros(len(keys[0]), dtype=bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


class Timelines:
    """Timelines are entries sorted by owner and then by time, which go on from stored records.

    A record holds what its owner's earlier entries left behind, so it makes no difference whether
    the entries come all at once or a few at a time. Each method takes the name of a field of the
    records, and returns a value for each entry.

    Args:
        records: a record for each owner. `store`, `previous` and `running_sum` update it in place.
        owners: for each entry, the index of its owner's record.
    """

    def __init__(self, records: Records, owners: Ints) -> None:
        self._records = records
        self._owners = owners
        self.is_first = run_starts(owners)
        self._is_last = np.roll(self.is_first, -1)

    def stored(self, field: str) -> Values:
        """Return what the record of each entry's owner holds."""
        return self._records[field][self._owners]

    def store(self, field: str, values: Values) -> Values:
        """Store each owner's newest value, and return `values` unchanged."""
        self._records[field][self._owners[self._is_last]] = values[self._is_last]
        return values

    def before(self, field: str, values: Values) -> Values:
        """Return the value of the same owner's entry before each entry. Nothing is stored."""
        return np.where(self.is_first, self.stored(field), np.roll(values, 1))

    def previous(self, field: str, values: Values) -> Values:
        """Return the value of the same owner's entry before each entry, and store the newest."""
        earlier = self.before(field, values)
        self.store(field, values)
        return earlier

    def running_sum(self, field: str, steps: Values) -> Values:
        """Return the sum of each owner's steps up to each entry, and store the newest."""
        if not self.is_first.all():
            steps = pd.Series(steps).groupby(self._owners).cumsum().to_numpy()
        return self.store(field, self.stored(field) + steps)

    def last_where(self, field: str, values: Values, condition: Bools) -> Values:
        """Return the value of the owner's latest entry so far at which `condition` holds.

        The stored value stands in until there is such an entry. Nothing is stored.
        """
        # An owner's first entry is a candidate too, so that no search reaches the owner before.
        candidates = np.where(condition | self.is_first, np.arange(len(condition)), 0)
        latest = np.maximum.accumulate(candidates)
        return np.where(condition[latest], values[latest], self.stored(field))
