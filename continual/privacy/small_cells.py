"""Holding back whatever would describe fewer samples than a client's `min_count`.

A cell is the samples of one class in one split of one task, or those of one group among them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from continual.data.names import listed
from continual.data.scaling import Moments
from continual.data.scenario.dealing import NO_ROWS
from continual.data.scenario.parts import SPLITS, IndexedPart, groups_of, periods_of
from continual.data.types import Part, Spec, Streams, Task
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning

if TYPE_CHECKING:  # it loads torch, which a roll call does without
    from continual.calibration import MarginCounts

# Whole classes, a class's validation or test samples, or the names of groups.
HeldBack = Literal["classes", "scores", "groups"]


@dataclass(frozen=True, eq=False)
class GuardedStreams:
    """`whole` without its small cells, and without the tasks and clients that this leaves empty."""

    whole: Streams
    min_count: int

    @property
    def spec(self) -> Spec:
        return self.whole.spec

    @cached_property
    def clients(self) -> Sequence[str]:
        return tuple(client for client in self.whole.clients if self.originals(client))

    @property
    def class_count(self) -> int:
        return len({p.label for c in self.clients for task in self.tasks(c) for p in task})

    @property
    def notes(self) -> Sequence[Note]:
        if bare := sorted(set(self.whole.clients).difference(self.clients)):
            cause = f"Left out, as none of their classes reaches min_count={self.min_count}"
            return [*self.whole.notes, warning(f"{cause}: {listed(bare)}.")]
        return self.whole.notes

    @property
    def periods(self) -> Mapping[str, Sequence[int]]:
        return {
            client: [
                n for n, task in zip(own, self.whole.tasks(client), strict=True) if self._any(task)
            ]
            for client, own in periods_of(self.whole).items()
        }

    def tasks(self, client: str) -> Sequence[Task]:
        return [
            [self._guarded(part) for part in task if part.count("train") >= self.min_count]
            for task in self.originals(client)
        ]

    def originals(self, client: str) -> Sequence[Task]:
        """What each of `tasks` was cut from."""
        return [task for task in self.whole.tasks(client) if self._any(task)]

    def held_back(self, client: str) -> list[tuple[HeldBack, str]]:
        """Each cell that stays with the client, in words that are for its own log only."""
        found: list[tuple[HeldBack, str]] = []
        for part in (part for task in self.whole.tasks(client) for part in task):
            if part.count("train") < self.min_count:
                found.append(("classes", f"all of class {part.logged_as}"))
                continue
            for split in SPLITS:
                if 0 < part.count(split) < self.min_count:
                    found.append(("scores", f"the {split} samples of class {part.logged_as}"))
                elif part.count(split) and getattr(_indexed(part).dataset, split).group is not None:
                    changed = groups_of(part, split) != groups_of(self._guarded(part), split)
                    if changed.any():
                        found.append(("groups", f"{split} groups of class {part.logged_as}"))
        return found

    def _any(self, task: Task) -> bool:
        return any(part.count("train") >= self.min_count for part in task)

    def _guarded(self, part: Part) -> IndexedPart:
        whole = _indexed(part).rows
        rows = {s: own if len(own) >= self.min_count else NO_ROWS for s, own in whole.items()}
        return replace(_indexed(part), rows=rows, smallest_group=self.min_count)


def _indexed(part: Part) -> IndexedPart:
    if not isinstance(part, IndexedPart):
        raise UserError("min_count needs data from a DataSource, whose rows it can hold back")
    return part


def guarded_moments(moments: Moments, min_count: int) -> Moments:
    """A column with too few filled cells is reported as empty."""
    if not moments:
        return moments
    table = np.array(moments)
    guarded: Moments = np.where(table[0] >= min_count, table, 0.0).tolist()
    return guarded


def merged_bins(bins: Mapping[int, int], min_count: int) -> dict[int, int]:
    """Neighbours join until each holds enough samples, in the bin of their median."""
    runs: list[list[int]] = [[]]
    for number in sorted(number for number in bins if bins[number]):
        if sum(bins[each] for each in runs[-1]) >= min_count:
            runs.append([])
        runs[-1].append(number)
    if sum(bins[each] for each in runs[-1]) < min_count:
        rest = runs.pop()
        if runs:
            runs[-1] += rest
    merged = {}
    for run in runs:
        ends = np.cumsum([bins[each] for each in run])
        merged[run[np.searchsorted(ends, ends[-1] / 2)]] = int(ends[-1])
    return merged


def merged_margins(counts: "MarginCounts", min_count: int) -> "MarginCounts":
    merged = {}
    for number, bins in counts.items():
        own, others = (
            merged_bins({place: pair[side] for place, pair in bins.items()}, min_count)
            for side in (0, 1)
        )
        merged[number] = {b: (own.get(b, 0), others.get(b, 0)) for b in sorted({*own, *others})}
    return merged
