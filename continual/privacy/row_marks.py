"""Row marks let a ledger know a period's rows again, under any name and in any order."""

from collections.abc import Sequence

import numpy as np

from continual.data.duplicates import (
    FEWEST_FOR_A_COPY,
    MANY_ROWS,
    MOSTLY_DISTINCT,
    digest_by_split,
    rows_of,
)
from continual.data.types import Task

SKETCH_ROWS = 256


class RowMarks:
    """These are the marks of one period's rows.

    Attributes:
        content: a digest of them all, each with its split.
        sketch: the smallest checksums of single rows, which are a random sample of them. It is
            empty if the rows are so few, or repeat so often, that other periods share them anyway.
    """

    def __init__(self, task: Task) -> None:
        rows = np.sort(rows_of(task))
        self._distinct = np.unique(rows)
        self.content = digest_by_split(task)
        is_telling = len(self._distinct) >= max(MANY_ROWS, MOSTLY_DISTINCT * len(rows))
        self.sketch: list[int] = self._distinct[:SKETCH_ROWS].tolist() if is_telling else []

    def mostly_shared_with(self, content: str, sketch: Sequence[int]) -> bool:
        """Return whether most of these rows are in another period, or most of that one's here."""
        if content == self.content:
            return len(self._distinct) >= FEWEST_FOR_A_COPY
        if not sketch:
            return False
        theirs = np.array(sketch, np.uint64)
        # Up to its last checksum, a full sketch lists every row of its period.
        ours = self._distinct
        if len(theirs) == SKETCH_ROWS:
            ours = ours[ours <= theirs[-1]]
        shared = np.isin(theirs, ours).sum()
        return bool(2 * shared > len(theirs) or (self.sketch and 2 * shared > len(ours)))
