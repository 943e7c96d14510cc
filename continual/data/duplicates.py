"""This module finds a period that repeats another's samples, which would be learnt twice."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Container, Iterator, Sequence

import numpy as np
import pandas as pd

from continual.data.fingerprints import row_checksums
from continual.data.scenario.parts import SPLITS, IndexedPart
from continual.data.types import Part, SplitName, Task

FEWEST_FOR_A_COPY = 5  # distinct rows; with fewer, two periods may well be alike by chance
# One period may lie within another by chance, unless both have many rows that seldom repeat.
FEWEST_FOR_A_PART, MOSTLY_DISTINCT = 20, 0.9


def content_of(task: Task) -> str | None:
    """Return a digest of a task's samples, whatever their order and split. None is too few."""
    rows = _rows_of(task)
    if len(np.unique(rows)) < FEWEST_FOR_A_COPY:
        return None
    return hashlib.sha256(np.sort(rows).astype("<u8").tobytes()).hexdigest()[:16]


def repeated_tasks(
    tasks: Sequence[Task], contents: Sequence[str | None], unlearnt: Container[int]
) -> Iterator[tuple[int, int]]:
    """Yield the places of two tasks of which one is a copy of the other, or holds all its rows.

    Args:
        tasks: one client's periods. One that is gone is empty.
        contents: the `content_of` each, also of those that are gone.
        unlearnt: the places of those that are yet to be learnt. Each pair has one of them.
    """
    first_with: dict[str, int] = {}
    pairs = []
    for place, content in enumerate(contents):
        if content and first_with.setdefault(content, place) != place:
            pairs.append((first_with[content], place))
    for earlier, later in (*pairs, *_nested_tasks(tasks)):
        if earlier in unlearnt or later in unlearnt:
            yield earlier, later


def _nested_tasks(tasks: Sequence[Task]) -> Iterator[tuple[int, int]]:
    distinct = {}
    for place, task in enumerate(tasks):
        rows = _rows_of(task) if task else np.zeros(0)
        unique = np.unique(rows)
        if len(unique) >= max(FEWEST_FOR_A_PART, MOSTLY_DISTINCT * len(rows)):
            distinct[place] = unique
    if len(distinct) < 2:
        return
    places = pd.Series(np.repeat([*distinct], [*map(len, distinct.values())]))
    first_places = places.groupby(np.concatenate([*distinct.values()])).transform("first")
    is_repeat = first_places != places
    shared = Counter(zip(first_places[is_repeat], places[is_repeat], strict=True))
    for (earlier, later), count in sorted(shared.items()):
        if count == min(len(distinct[earlier]), len(distinct[later])):
            yield earlier, later


def _rows_of(task: Task) -> np.ndarray:
    """Return a number for each of a task's samples, which depends on its label too."""
    return np.concatenate(
        [
            _checksums(part, split).astype(np.uint64) ^ np.uint64(zlib.crc32(part.label.encode()))
            for part in task
            for split in SPLITS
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
