"""This module holds the parts and streams that point into a data set in memory."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from continual.data.scaling import prepare_inputs
from continual.data.scenario.shifts import Shift
from continual.data.types import (
    Dataset,
    HeldOutClient,
    Part,
    Scaling,
    Spec,
    SplitName,
    Streams,
    Task,
)
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")

# These are some samples of a data set, as their row numbers in each split.
Rows = Mapping[SplitName, np.ndarray]
NO_ROWS = np.empty(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class IndexedPart:
    """This `Part` holds only row numbers, so that a thousand clients share one copy of the data.

    Attributes:
        label: what the model should answer.
        logged_as: the class's name in the evaluation log.
        dataset: the data set that holds the samples.
        rows: the part's rows of it.
        owner: the client's name.
        origin: identifies the rows that the part was cut from, such as those of one class. Parts
            of one origin have the same validation and test rows, unless those were dealt out.
        shift: the change to the inputs that makes the part's domain, if there is one.
        dealt_from: if validation and test rows were dealt out, all the rows of `origin`, in
            rising order.
        entry: if the part is a site's, the name of its file or folder, without the suffix.
        smallest_group: `groups_of` hides any group that has fewer of the part's samples.
    """

    label: str
    logged_as: str
    dataset: Dataset
    rows: Rows
    owner: str
    origin: Hashable
    shift: Shift | None = None
    dealt_from: Rows | None = None
    entry: str | None = None
    smallest_group: int = 1

    def count(self, split: SplitName) -> int:
        return len(self.rows[split])

    def raw(self, split: SplitName) -> np.ndarray:
        return getattr(self.dataset, split).x[self.rows[split]]

    def inputs(self, split: SplitName, scaling: Scaling) -> np.ndarray:
        inputs = prepare_inputs(self.dataset.spec, self.raw(split), scaling)
        return self.shift.apply(self.dataset.spec, inputs) if self.shift else inputs

    def key(self, split: SplitName) -> Hashable:
        is_shared = split != "train" and self.dealt_from is None
        return split, self.origin, self.shift, None if is_shared else self.owner


@dataclass(frozen=True, eq=False)
class FixedStreams:
    """These `Streams` are dealt out once, and never change.

    Attributes:
        spec: the form of one sample.
        by_client: each client's tasks.
        notes: what to tell the user of how the data was read and dealt out.
        periods: if the data gives the tasks, the period of each of a client's tasks, from 1.
        held_out: the clients that take no part, and are only scored.
    """

    spec: Spec
    by_client: Mapping[str, Sequence[Task]]
    notes: tuple[Note, ...] = ()
    periods: Mapping[str, Sequence[int]] = field(default_factory=dict)
    held_out: Sequence[HeldOutClient] = ()

    @property
    def clients(self) -> Sequence[str]:
        return tuple(self.by_client)

    @property
    def class_count(self) -> int:
        return count_labels(self)

    def tasks(self, client: str) -> Sequence[Task]:
        if client not in self.by_client:
            known = ", ".join(self.clients[:10])
            raise UserError(f"The data has no client named {client!r}. Its clients: {known}.")
        return self.by_client[client]


def count_labels(streams: Streams) -> int:
    """Count the distinct labels in all the clients' tasks."""
    labels: set[str] = set()
    for client in streams.clients:
        for task in streams.tasks(client):
            labels.update(part.label for part in task)
    return len(labels)


def periods_of(streams: Streams) -> Mapping[str, Sequence[int]]:
    """Return `FixedStreams.periods`, or nothing for streams of any other type."""
    return streams.periods if isinstance(streams, FixedStreams) else {}


def held_out_of(streams: Streams) -> Sequence[HeldOutClient]:
    """Return the clients that the streams hold out. A plug-in's own type may know of none."""
    return getattr(streams, "held_out", ())


def undealt_whole(part: Part, split: SplitName) -> tuple[Part, np.ndarray | slice]:
    """Return the whole from which a part's samples were dealt, and their positions in it.

    A model can then score the whole once for all its holders. If the samples were not dealt out,
    the whole is the part itself.
    """
    if split == "train" or not isinstance(part, IndexedPart) or part.dealt_from is None:
        return part, slice(None)
    whole = replace(part, rows=part.dealt_from, dealt_from=None)
    return whole, np.searchsorted(whole.rows[split], part.rows[split])


def groups_of(part: Part, split: SplitName) -> np.ndarray:
    """Return the group of each of a part's samples, with "" for one that is unknown or hidden."""
    if not isinstance(part, IndexedPart) or getattr(part.dataset, split).group is None:
        raise UserError("data.group is set, but this data gives its samples no group")
    groups = getattr(part.dataset, split).group[part.rows[split]]
    if part.smallest_group > 1:
        return _hide_small_groups(groups, part.smallest_group)
    return groups


def persons_of(task: Task, split: SplitName) -> np.ndarray | None:
    """Return the person of each of a task's samples, part by part, or None if it names none."""
    persons = []
    for part in task:
        if not isinstance(part, IndexedPart) or getattr(part.dataset, split).person is None:
            return None
        persons.append(getattr(part.dataset, split).person[part.rows[split]])
    return np.concatenate(persons)


def _hide_small_groups(groups: np.ndarray, min_count: int) -> np.ndarray:
    """Return the groups with "" in place of each that has fewer than `min_count` samples.

    The hidden samples' counts follow from the total and the other groups'. So if they are too
    few themselves, the next smallest group is hidden with them.
    """
    names, counts = np.unique(groups, return_counts=True)
    is_hidden = (counts < min_count) | (names == "")
    if 0 < counts[is_hidden].sum() < min_count:
        smallest_shown = np.where(is_hidden, np.inf, counts).argmin()
        is_hidden[smallest_shown] = True
    return np.where(np.isin(groups, names[is_hidden]), "", groups)


def period_of(task: Task) -> str | None:
    """Return a task's name in the data's task column or its site's folder, if it has one."""
    part = task[0]
    if not isinstance(part, IndexedPart):
        return None
    if part.dataset.train.task is None:
        return part.entry
    first_row = part.rows["train"][0]  # only a site's entry may have a part without any
    return part.dataset.tasks[int(part.dataset.train.task[first_row])]
