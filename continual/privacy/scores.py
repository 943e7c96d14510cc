"""This module releases, with noise, how a model fares on one split of a period's held-out rows.

A row is in one cell, that of its label and group, and a person's rows weigh 1 together. The cells'
totals are released once. A scoring then releases each cell's *lead*, (correct − wrong) / 2, which
one row or person moves by only ½. The correct answers are the lead plus half the total.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from continual.data.scenario.parts import groups_of, persons_of
from continual.data.types import Task
from continual.privacy.accounts import Account
from continual.privacy.clipping import unit_weights
from continual.privacy.noise import Noise, deviation_of
from continual.privacy.score_shares import BINS, FINAL_BINS, SHARES, TOTALS, HeldOut
from continual.state import State, TypedState

# Few bins survive noise. These suit scores that are logarithms of odds, or nearly so.
MARGIN_EDGES = (0.5, 1.0, 2.0, 4.0)
MARGIN_MIDDLES = (0.25, 0.75, 1.45, 2.8, 5.5)
# There is a row for each of two sides and each margin, with its wrong and its right answers.
BINS_SHAPE = (2 * len(MARGIN_MIDDLES), 2)


class Verdicts(NamedTuple):
    """Verdicts say how a model did on each row. Each must depend on its own row alone.

    Attributes:
        right: whether the answer was the row's label.
        margin: the best score minus the next. It is NaN if the model gave no answer.
        side: with two labels, the answer. With more it is 0.
    """

    right: np.ndarray
    margin: np.ndarray
    side: np.ndarray


@dataclass(frozen=True)
class NoisyTable(TypedState):
    """A noisy table is one release of scores.

    Attributes:
        values: the noisy counts, which may be negative.
        deviation: that of the noise on each.
        round: the round in which it was drawn.
        groups: the groups that were public when the totals were drawn, after "" for any other.
    """

    values: np.ndarray
    deviation: float
    round: int
    groups: list[str]


@dataclass(frozen=True)
class HeldOutRows:
    """These are the rows of one split of a period, from whose account all is drawn.

    Attributes:
        account: the period's account.
        task: its rows.
        split: the split that is scored.
        groups: the public groups, or none if the counts are not split by group.
        round: the present round.
        judge: scores the rows, part by part. It is called at most once, and only for a new release.
    """

    account: Account
    task: Task
    split: HeldOut
    groups: Sequence[str]
    round: int
    judge: Callable[[], Verdicts]

    @cached_property
    def totals(self) -> NoisyTable:
        """This table counts the rows, with a row for each label and a column for each group."""
        groups = ["", *self.groups]
        return self._release(TOTALS, lambda: self._by_cell(self._weights, groups), 1.0, groups)

    def release(self, purpose: str) -> NoisyTable:
        """Return the release that has this name in `SHARES`."""
        groups = list(self.totals.groups)
        if purpose == TOTALS:
            return self.totals
        if purpose in (BINS, FINAL_BINS):
            return self._release(purpose, self._bins, 1.0, groups)
        return self._release(purpose, lambda: self._leads(groups), 0.5, groups)

    def _release(
        self, purpose: str, count: Callable[[], np.ndarray], sensitivity: float, groups: list[str]
    ) -> NoisyTable:
        share = SHARES[self.split][purpose]
        rho = share * self.account.rho

        def draw(noise: Noise) -> State:
            values = noise.add(count(), sensitivity, rho)
            return NoisyTable(values, deviation_of(sensitivity, rho), self.round, groups).pack()

        return NoisyTable.of(self.account.release(self.split, purpose, share, draw))

    @cached_property
    def _weights(self) -> np.ndarray:
        rows = sum(part.count(self.split) for part in self.task)
        return unit_weights(rows, persons_of(self.task, self.split))

    @cached_property
    def _verdicts(self) -> Verdicts:
        return self.judge()

    def _leads(self, groups: Sequence[str]) -> np.ndarray:
        return self._by_cell(self._weights * np.where(self._verdicts.right, 0.5, -0.5), groups)

    def _by_cell(self, amounts: np.ndarray, groups: Sequence[str]) -> np.ndarray:
        """Add up an amount for each row. A row whose label is not public is left out."""
        labels, start = self.account.labels, 0
        columns = {group: column for column, group in enumerate(groups)}
        table = np.zeros((len(labels), len(groups)))
        for part in self.task:
            own = amounts[start : start + part.count(self.split)]
            start += len(own)
            if part.label in labels:
                names = groups_of(part, self.split).tolist() if groups[1:] else [""] * len(own)
                places = np.array([columns.get(name, 0) for name in names], np.int64)
                table[labels.index(part.label)] += np.bincount(places, own, len(groups))
        return table

    def _bins(self) -> np.ndarray:
        right, margin, side = self._verdicts
        rows = side * len(MARGIN_MIDDLES) + np.searchsorted(MARGIN_EDGES, margin, "right")
        table = np.zeros(BINS_SHAPE)
        np.add.at(table, (rows, right.astype(np.int64)), self._weights * ~np.isnan(margin))
        return table
