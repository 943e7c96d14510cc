"""This module holds back whatever would describe fewer samples than a client's `min_count`.

A cell is the samples of one class in one split of one task, or those of one group among them.
`GuardedStreams` removes the small cells before anything is computed from the data. The functions
coarsen statistics that divide the samples more finely than cells do.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from continual.data.names import listed
from continual.data.scaling import Moments
from continual.data.scenario.parts import (
    NO_ROWS,
    SPLITS,
    IndexedPart,
    count_labels,
    groups_of,
    periods_of,
)
from continual.data.types import Part, Spec, SplitName, Streams, Task
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning

if TYPE_CHECKING:  # it loads torch, which a roll call does without
    from continual.calibration import MarginCounts

# A client may hold back whole classes, the held-out samples behind scores, or groups' names.
HeldBack = Literal["classes", "scores", "groups"]


@dataclass(frozen=True, eq=False)
class GuardedStreams:
    """These `Streams` are a view of `whole` with its small cells removed.

    A class with too few training samples is left out whole, and so is a task or client that this
    leaves empty. A validation or test cell that is too small is emptied, and the samples of a
    group that is too small count as of no known group. So may those of the next smallest group,
    if subtraction would otherwise give the hidden one away.

    Attributes:
        whole: the streams with all their samples.
        min_count: the fewest samples that a cell may have.
    """

    whole: Streams
    min_count: int

    @property
    def spec(self) -> Spec:
        return self.whole.spec

    @cached_property
    def clients(self) -> Sequence[str]:
        return tuple(client for client in self.whole.clients if self.unguarded_tasks(client))

    @property
    def class_count(self) -> int:
        return count_labels(self)

    @property
    def notes(self) -> Sequence[Note]:
        left_out = sorted(set(self.whole.clients) - set(self.clients))
        if not left_out:
            return self.whole.notes
        cause = f"Left out, as none of their classes reaches min_count={self.min_count}"
        return [*self.whole.notes, warning(f"{cause}: {listed(left_out)}.")]

    @property
    def periods(self) -> Mapping[str, Sequence[int]]:
        """These are the calendar periods, from 1, of the tasks that each client keeps."""
        kept = {}
        for client, periods in periods_of(self.whole).items():
            pairs = zip(periods, self.whole.tasks(client), strict=True)
            kept[client] = [period for period, task in pairs if self._keeps_task(task)]
        return kept

    def tasks(self, client: str) -> Sequence[Task]:
        return [self.guarded(task) for task in self.unguarded_tasks(client)]

    def guarded(self, task: Task) -> Task:
        """Return one of the `unguarded_tasks` without its small cells."""
        return [self._guarded(part) for part in task if self._keeps_class(part)]

    def unguarded_tasks(self, client: str) -> Sequence[Task]:
        """Return the same tasks as `tasks`, but with their small cells still in them."""
        return [task for task in self.whole.tasks(client) if self._keeps_task(task)]

    def held_back(self, client: str) -> list[tuple[HeldBack, str]]:
        """Return the kind of each cell that a client holds back, and a description of it.

        The description is for the client's own log only.
        """
        found: list[tuple[HeldBack, str]] = []
        for task in self.whole.tasks(client):
            for part in task:
                found += self._held_back_of(part)
        return found

    def _held_back_of(self, part: Part) -> Iterator[tuple[HeldBack, str]]:
        if not self._keeps_class(part):
            yield "classes", f"all of class {part.logged_as}"
            return
        for split in SPLITS:
            if not part.count(split):
                continue
            if part.count(split) < self.min_count:
                yield "scores", f"the {split} samples of class {part.logged_as}"
            elif self._hides_groups(part, split):
                yield "groups", f"{split} groups of class {part.logged_as}"

    def _keeps_class(self, part: Part) -> bool:
        return part.count("train") >= self.min_count

    def _keeps_task(self, task: Task) -> bool:
        return any(map(self._keeps_class, task))

    def _hides_groups(self, part: Part, split: SplitName) -> bool:
        if getattr(_require_indexed(part).dataset, split).group is None:
            return False
        return bool((groups_of(part, split) != groups_of(self._guarded(part), split)).any())

    def _guarded(self, part: Part) -> IndexedPart:
        """Return a part with its small splits emptied and its small groups hidden."""
        indexed = _require_indexed(part)
        rows = {
            split: own if len(own) >= self.min_count else NO_ROWS
            for split, own in indexed.rows.items()
        }
        return replace(indexed, rows=rows, smallest_group=self.min_count)


def guarded_moments(moments: Moments, min_count: int) -> Moments:
    """Return the moments with zeros, as for an empty column, where a column has too few values."""
    if not moments:
        return moments
    table = np.array(moments)
    value_counts, _means, _squares = table
    guarded: Moments = np.where(value_counts >= min_count, table, 0.0).tolist()
    return guarded


def merged_bins(bins: Mapping[int, int], min_count: int) -> dict[int, int]:
    """Return a histogram in which neighbouring bins are merged until each holds enough samples.

    A merged bin takes the number of the bin that held its median. If the whole histogram has too
    few samples, the result is empty.

    Args:
        bins: how many samples each bin holds, by its number.
        min_count: the fewest samples that a bin may hold.
    """
    runs: list[list[int]] = []
    run: list[int] = []
    for number in sorted(number for number, count in bins.items() if count):
        run.append(number)
        if sum(bins[each] for each in run) >= min_count:
            runs.append(run)
            run = []
    if runs:
        runs[-1] += run  # the last bins, which are too few to stand alone
    merged = {}
    for run in runs:
        cumulative = np.cumsum([bins[number] for number in run])
        median_bin = run[np.searchsorted(cumulative, cumulative[-1] / 2)]
        merged[median_bin] = int(cumulative[-1])
    return merged


def merged_margins(counts: "MarginCounts", min_count: int) -> "MarginCounts":
    """Apply `merged_bins` to each class's two histograms: of its own samples, and of all others."""
    merged = {}
    for label, bins in counts.items():
        own = merged_bins({number: count for number, (count, _) in bins.items()}, min_count)
        others = merged_bins({number: count for number, (_, count) in bins.items()}, min_count)
        merged[label] = {
            number: (own.get(number, 0), others.get(number, 0))
            for number in sorted(own.keys() | others.keys())
        }
    return merged


def _require_indexed(part: Part) -> IndexedPart:
    if not isinstance(part, IndexedPart):
        raise UserError("min_count needs data from a DataSource, whose rows it can hold back")
    return part
