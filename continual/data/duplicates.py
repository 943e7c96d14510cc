"""This module finds a period that repeats another's samples, which would be learnt twice."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from continual.data.fingerprints import row_checksums
from continual.data.scenario.parts import SPLITS, IndexedPart
from continual.data.types import Part, SplitName, Task
from faircfl.core.errors import UserError

FEWEST_FOR_A_COPY = 5  # distinct rows; with fewer, two periods may well be alike by chance
# One period may lie within another by chance, unless both have many rows that seldom repeat.
MANY_ROWS, MOSTLY_DISTINCT = 20, 0.9
SKETCH_ROWS = 16
RUNS_SETTING = "faults.accept_duplicates=true"


@dataclass(frozen=True, eq=False)
class Period:
    """This is one period of one client, as the search for duplicates sees it.

    Attributes:
        name: what a message calls it.
        task: its samples, of which there are none if its data has been deleted.
        content, sketch: what `content_of` gave when its data was last read.
        is_unlearnt: whether it is new or has changed.
    """

    name: str
    task: Task
    content: str | None
    sketch: Sequence[int]
    is_unlearnt: bool

    @cached_property
    def rows(self) -> np.ndarray:
        return np.unique(rows_of(self.task)) if self.task else np.zeros(0, np.uint64)


def content_of(task: Task) -> tuple[str | None, tuple[int, ...]]:
    """Return what a task's samples can be known by, whatever their order and split.

    Returns:
        A digest of them all, or None if they are too few. And a sketch, which is the smallest
        checksums of single rows, or is empty if the rows are few or often repeat.
    """
    rows = np.sort(rows_of(task))
    distinct = np.unique(rows)
    if len(distinct) < FEWEST_FOR_A_COPY:
        return None, ()
    is_telling = len(distinct) >= max(MANY_ROWS, MOSTLY_DISTINCT * len(rows))
    sketch = tuple(distinct[:SKETCH_ROWS].tolist()) if is_telling else ()
    return hashlib.sha256(rows.astype("<u8").tobytes()).hexdigest()[:16], sketch


def refuse_duplicates(periods: Sequence[Period], setting: str = RUNS_SETTING) -> None:
    """Refuse an unlearnt period that is a copy of another, holds all of it, or lies within it.

    The message names the `setting` that would allow it.
    """
    if not any(period.is_unlearnt and period.content for period in periods):
        return
    for finder in (_copies, _nested):
        for pair in finder(periods):
            # The one to blame is the unlearnt one, or else the later.
            other, repeat = sorted(pair, key=lambda each: (each.is_unlearnt, periods.index(each)))
            if repeat.is_unlearnt:
                raise UserError(_message(repeat, other, setting))


def _message(repeat: Period, other: Period, setting: str) -> str:
    remedy = "Remove the copy, or keep in each period only its own rows"
    if not other.task:
        remedy = (
            "The run has learnt that and keeps it, though its data is gone. Put the rows back "
            "where they were, withdraw that site, or start a new run"
        )
    return (
        f"{repeat.name} is a duplicate of {other.name}, so the same rows would be learnt twice. "
        f"{remedy}. If the rows do recur, set {setting}"
    )


def _copies(periods: Sequence[Period]) -> Iterator[tuple[Period, Period]]:
    first_with: dict[str, Period] = {}
    for period in periods:
        first = first_with.setdefault(period.content, period) if period.content else period
        if first is not period and not _may_be_chance(first, period, periods):
            yield first, period


def _may_be_chance(first: Period, second: Period, periods: Sequence[Period]) -> bool:
    """Return whether two equal periods have only a few kinds of row, which others have too."""
    rows = first.rows if first.task else second.rows
    if len(rows) >= MANY_ROWS:
        return False
    others = [each.rows for each in periods if each.content != first.content]
    return bool(others) and 2 * np.isin(rows, np.concatenate(others)).sum() > len(rows)


def _nested(periods: Sequence[Period]) -> Iterator[tuple[Period, Period]]:
    """Yield each period that lies within another, with that other."""
    telling = [period for period in periods if len(period.sketch) == SKETCH_ROWS]
    sketches = np.array([period.sketch for period in telling], np.uint64)
    for outer in telling:
        if not outer.task:
            continue
        places = np.searchsorted(outer.rows, sketches).clip(max=len(outer.rows) - 1)
        for at in np.flatnonzero((outer.rows[places] == sketches).all(axis=1)):
            inner = telling[at]
            is_news = inner is not outer and (inner.is_unlearnt or outer.is_unlearnt)
            if is_news and np.isin(inner.rows, outer.rows).all():
                yield inner, outer


def digest_by_split(task: Task) -> str:
    """Return a digest of each split's samples, whatever their order and the empty parts."""
    splits = [np.sort(rows_of(task, [split])).astype("<u8").tobytes() for split in SPLITS]
    return hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in splits)).hexdigest()


def rows_of(task: Task, splits: Sequence[SplitName] = SPLITS) -> np.ndarray:
    """Return a number for each of a task's samples, which depends on its label too."""
    return np.concatenate(
        [
            _checksums(part, split).astype(np.uint64) ^ np.uint64(zlib.crc32(part.label.encode()))
            for part in task
            for split in splits
        ]
    )


def _checksums(part: Part, split: SplitName) -> np.ndarray:
    assert isinstance(part, IndexedPart)
    whole = getattr(part.dataset, split)
    # Where one table holds all the periods, a row's `source` depends on its period.
    if whole.source is not None and whole.task is None:
        checksums: np.ndarray = whole.source[part.rows[split]]
        return checksums
    return row_checksums(row.tobytes() for row in part.raw(split))
