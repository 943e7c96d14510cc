"""This module mends the splits of a small simulated table, which chance may leave empty."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from continual.data.samples import TEST, TRAIN, VALIDATION
from continual.data.splitting import rows_by_value
from continual.data.types import Split


def fill_empty_splits(rows: Split, units: np.ndarray, draws: np.ndarray, roles: np.ndarray) -> None:
    """Move a few units in place, so that a simulation can train on every class and score it.

    In each period, each client gets a training row of each of its classes. Then each named client
    or else each class gets a test row, and each client a validation row, if one can be spared. A
    person who was in an earlier period stays put, so that a later period changes no earlier one.

    Args:
        rows: each row's class, and any client and period.
        units: for each row, a number that it shares with the rows that must stay with it.
        draws: each row's keyed hash. Those nearest to another split are the first to move there.
        roles: each row's split.
    """
    periods = np.zeros(len(roles), int) if rows.task is None else rows.task
    clients = np.zeros(len(roles), int) if rows.client is None else pd.factorize(rows.client)[0]
    mover = _Mover(periods, _combined(_combined(periods, clients), rows.y), units, draws, roles)
    for period in rows_by_value(periods).values():
        mover.train_every_class(period)
        by_client, by_class = (rows_by_value(each[period]).values() for each in (clients, rows.y))
        # One named client's rows must not decide another's split.
        for own in by_class if rows.client is None else by_client:
            mover.hold_out_one(period[own], TEST)
        for own in by_client:
            mover.hold_out_one(period[own], VALIDATION)


class _Mover:
    """A mover changes the roles of whole units. A stratum is a class of a client in a period."""

    def __init__(
        self,
        periods: np.ndarray,
        strata: np.ndarray,
        units: np.ndarray,
        draws: np.ndarray,
        roles: np.ndarray,
    ) -> None:
        self._periods, self._strata, self._draws, self._roles = periods, strata, draws, roles
        self._unit = pd.factorize(units)[0]
        self._is_new = periods == pd.Series(periods).groupby(self._unit).transform("min").to_numpy()
        self._by_unit = np.argsort(self._unit, kind="stable")
        self._starts = np.r_[0, np.cumsum(np.bincount(self._unit))]
        self._training = np.bincount(strata, roles == TRAIN)  # in each stratum

    def train_every_class(self, rows: np.ndarray) -> None:
        """Give a training row to each stratum of these rows that has none."""
        lacking = rows[self._is_new[rows] & (self._training[self._strata[rows]] == 0)]
        for row in lacking[np.argsort(-self._draws[lacking])]:
            if self._training[self._strata[row]] == 0:
                self._move(self._rows_with(row), TRAIN)

    def hold_out_one(self, rows: np.ndarray, role: int) -> None:
        """Move a unit that training can spare into a split, unless one of the rows is there."""
        if not (self._roles[rows] == role).any():
            spare = next(self._spare_units(rows, role), None)
            if spare is not None:
                self._move(spare, role)

    def _spare_units(self, rows: np.ndarray, role: int) -> Iterator[np.ndarray]:
        """Yield the units that could move to `role`. The test split may take from validation."""
        free = rows[self._is_new[rows] & (self._roles[rows] < role)]
        for row in free[np.argsort(self._draws[free])]:
            unit = self._rows_with(row)
            now = unit[self._periods[unit] == self._periods[row]]
            strata, counts = np.unique(self._strata[now], return_counts=True)
            if self._roles[row] != TRAIN or (self._training[strata] > counts).all():
                yield unit

    def _rows_with(self, row: int) -> np.ndarray:
        unit = self._unit[row]
        return self._by_unit[self._starts[unit] : self._starts[unit + 1]]

    def _move(self, rows: np.ndarray, role: int) -> None:
        np.subtract.at(self._training, self._strata[rows], self._roles[rows] == TRAIN)
        self._roles[rows] = role
        np.add.at(self._training, self._strata[rows], self._roles[rows] == TRAIN)


def _combined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the distinct pairs of two arrays of small whole numbers."""
    numbers: np.ndarray = pd.factorize(first * (second.max() + 1) + second)[0]
    return numbers
