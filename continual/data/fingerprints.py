"""Short digests of tasks, which tell whether data is still what a run trained on."""

import hashlib
import json
import zlib
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from continual.data.scenario.parts import SPLITS, IndexedPart
from continual.data.scenario.periods import period_of
from continual.data.types import Part, Spec, SplitName, Task

ROWS_AT_ONCE = 65_536

TaskPrint = tuple[str, str]  # a task's name, and its digest


def displaced_tasks(used: Sequence[TaskPrint], now: Sequence[TaskPrint]) -> list[str]:
    """Those that are gone, or else no longer in their place: a task is known by its number."""
    gone = [name for name in dict(used) if name not in dict(now)]
    return gone or [old[0] for old, new in zip(used, now, strict=False) if old[0] != new[0]]


def changed_tasks(used: Sequence[TaskPrint], now: Sequence[TaskPrint]) -> list[str]:
    return [old[0] for old, new in zip(used, now, strict=False) if old[1] != new[1]]


def row_checksums(rows: Iterable[bytes]) -> np.ndarray:
    """For `Split.source`."""
    return np.array([zlib.crc32(row) for row in rows], np.uint32)


def embedded_columns(spec: Spec) -> list[int]:
    """Those that an encoder made. A category's columns are numbered too, but never scaled."""
    return [i for i in spec.scaled if spec.columns and spec.columns[i].endswith("]")]


class Fingerprints:
    """Of the tasks of one `Streams`. Samples that many clients hold are read once."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._embedded = spec, embedded_columns(spec)
        self._digests: dict[Hashable, str] = {}

    def of_all(self, tasks: Iterable[Task]) -> list[TaskPrint]:
        return [(period_of(t) or f"task {n}", self.of(t)) for n, t in enumerate(tasks, 1)]

    def of(self, task: Task) -> str:
        parts = [
            (part.label, part.logged_as, [self._of_split(part, s) for s in self._splits(part)])
            for part in task
        ]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

    def _splits(self, part: Part) -> tuple[SplitName, ...]:
        """A held-out text is dropped if a later period trains on it, which is no change of data."""
        has_periods = isinstance(part, IndexedPart) and part.dataset.train.task is not None
        may_be_text = self._spec.kind == "tokens" or self._embedded
        return ("train",) if has_periods and may_be_text else SPLITS

    def _of_split(self, part: Part, split: SplitName) -> str:
        if (key := part.key(split)) not in self._digests:
            digest, raw = hashlib.sha256(), part.raw(split)
            for start in range(0, len(raw), ROWS_AT_ONCE):
                rows = raw[start : start + ROWS_AT_ONCE]
                # Embeddings round differently on other hardware; `source` stands in for them.
                rows = np.delete(rows, self._embedded, axis=1) if self._embedded else rows
                digest.update(rows.tobytes())
            if isinstance(part, IndexedPart):
                whole = getattr(part.dataset, split)
                for column in (whole.group, whole.source):
                    if column is not None:
                        digest.update(json.dumps(column[part.rows[split]].tolist()).encode())
            self._digests[key] = digest.hexdigest()
        return self._digests[key]
