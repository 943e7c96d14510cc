"""Parts and streams that point into a data set held in memory."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from continual.data.scaling import prepare
from continual.data.scenario.shifts import Shift
from continual.data.types import Dataset, Part, Scaling, Spec, SplitName, Streams, Task
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")


@dataclass(frozen=True, eq=False)
class IndexedPart:
    """Holds row numbers only, so that a thousand clients cost no more memory than one."""

    label: str
    logged_as: str
    dataset: Dataset
    rows: Mapping[SplitName, np.ndarray]
    owner: str
    # Names the validation and test rows, which other clients may hold too.
    origin: Hashable
    shift: Shift | None = None
    # Where the validation and test rows were dealt out: all those of `origin`, in rising order.
    dealt_from: Mapping[SplitName, np.ndarray] | None = None
    entry: str | None = None  # the name of the site's file or folder that it is from
    smallest_group: int = 1  # samples of a smaller one are of no known group

    def count(self, split: SplitName) -> int:
        return len(self.rows[split])

    def raw(self, split: SplitName) -> np.ndarray:
        return getattr(self.dataset, split).x[self.rows[split]]

    def inputs(self, split: SplitName, scaling: Scaling) -> np.ndarray:
        inputs = prepare(self.dataset.spec, self.raw(split), scaling)
        return self.shift.apply(self.dataset.spec, inputs) if self.shift else inputs

    def key(self, split: SplitName) -> Hashable:
        is_own = split == "train" or self.dealt_from is not None
        return split, self.origin, self.shift, self.owner if is_own else None


def scored_with(part: Part, split: SplitName) -> tuple[Part, np.ndarray | slice]:
    """The part from which this one's samples were dealt, and their places in it."""
    if split == "train" or not isinstance(part, IndexedPart) or part.dealt_from is None:
        return part, slice(None)
    whole = replace(part, rows=part.dealt_from, dealt_from=None)
    return whole, np.searchsorted(whole.rows[split], part.rows[split])


def groups_of(part: Part, split: SplitName) -> np.ndarray:
    """The group of each sample."""
    if not isinstance(part, IndexedPart) or getattr(part.dataset, split).group is None:
        raise UserError("data.group is set, but this data gives its samples no group")
    groups = getattr(part.dataset, split).group[part.rows[split]]
    return _pooled(groups, part.smallest_group) if part.smallest_group > 1 else groups


def _pooled(groups: np.ndarray, fewest: int) -> np.ndarray:
    """If the unknown would be too few, the next smallest group joins them: the total tells all."""
    names, counts = np.unique(groups, return_counts=True)
    unknown = (counts < fewest) | (names == "")
    if 0 < counts[unknown].sum() < fewest:
        unknown[np.where(unknown, np.inf, counts).argmin()] = True
    return np.where(np.isin(groups, names[unknown]), "", groups)


@dataclass(frozen=True, eq=False)
class FixedStreams:
    spec: Spec
    by_client: Mapping[str, Sequence[Task]]
    notes: tuple[Note, ...] = ()
    # Where the data gives periods: for each client, the number from 1 of each task's period.
    periods: Mapping[str, Sequence[int]] = field(default_factory=dict)

    @property
    def clients(self) -> Sequence[str]:
        return tuple(self.by_client)

    @property
    def class_count(self) -> int:
        streams = self.by_client.values()
        return len({part.label for stream in streams for task in stream for part in task})

    def tasks(self, client: str) -> Sequence[Task]:
        if client not in self.by_client:
            known = ", ".join(self.clients[:10])
            raise UserError(f"The data has no client named {client!r}. Its clients: {known}.")
        return self.by_client[client]


def periods_of(streams: Streams) -> Mapping[str, Sequence[int]]:
    return streams.periods if isinstance(streams, FixedStreams) else {}
