"""This module makes short digests of tasks, which tell whether data is what a run trained on."""

import hashlib
import json
import zlib
from collections.abc import Hashable, Iterable

import numpy as np

from continual.data.scenario.parts import SPLITS, IndexedPart
from continual.data.types import HeldOutClient, Part, Spec, SplitName, Task

_ROWS_AT_ONCE = 65_536


def row_checksums(rows: Iterable[bytes]) -> np.ndarray:
    """Return a checksum of each sample's bytes, as `Split.source` holds them."""
    return np.array([zlib.crc32(row) for row in rows], np.uint32)


def embedded_columns(spec: Spec) -> list[int]:
    """Return the positions of the features that an encoder made.

    They are named like `text[0]`. So are a category's features, but those are never scaled.
    """
    if not spec.columns:
        return []
    return [position for position in spec.scaled if spec.columns[position].endswith("]")]


def held_out_digest(spec: Spec, client: HeldOutClient) -> str:
    """Return a digest of a held-out client's labels and samples, apart from any embedding."""
    digest = hashlib.sha256(json.dumps(client.labels.tolist()).encode())
    digest.update(np.delete(client.x, embedded_columns(spec), axis=1).tobytes())
    return digest.hexdigest()[:16]


class Fingerprints:
    """This class digests the tasks of one `Streams`, and reads samples that clients share once."""

    def __init__(self, spec: Spec) -> None:
        self._embedded = embedded_columns(spec)
        self._has_schema = spec.table is not None
        self._may_be_text = spec.kind == "tokens" or bool(self._embedded)
        self._digests: dict[Hashable, str] = {}  # by `Part.key`

    def of(self, task: Task) -> str:
        """Return a digest of a task's classes and their samples."""
        parts = []
        for part in task:
            digests = [self._digest_of(part, split) for split in self._stable_splits(part)]
            parts.append((part.label, part.logged_as, digests))
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

    def _stable_splits(self, part: Part) -> tuple[SplitName, ...]:
        """Return the splits of a part that stay the same when later periods are added.

        A validation or test text is dropped once a later period trains on it.
        """
        has_periods = isinstance(part, IndexedPart) and part.dataset.train.task is not None
        return ("train",) if has_periods and self._may_be_text else SPLITS

    def _digest_of(self, part: Part, split: SplitName) -> str:
        key = part.key(split)
        if key not in self._digests:
            self._digests[key] = self._hash_samples(part, split)
        return self._digests[key]

    def _hash_samples(self, part: Part, split: SplitName) -> str:
        digest = hashlib.sha256()
        # A schema may grow and so change the samples, but not the `source` of their rows.
        raw = np.zeros(0) if self._has_schema else part.raw(split)
        for start in range(0, len(raw), _ROWS_AT_ONCE):
            rows = raw[start : start + _ROWS_AT_ONCE]
            if self._embedded:
                # Embeddings round differently on other hardware, so `source` stands in for them.
                rows = np.delete(rows, self._embedded, axis=1)
            digest.update(rows.tobytes())
        if isinstance(part, IndexedPart):
            whole = getattr(part.dataset, split)
            for column in (whole.group, whole.source):
                if column is not None:
                    digest.update(json.dumps(column[part.rows[split]].tolist()).encode())
        return digest.hexdigest()
