"""This module presents one site's folder as a stream of tasks that grows when an entry arrives."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np

from continual.data.files import entries, explaining_read_errors
from continual.data.names import check_names, listed
from continual.data.pixels import depth_mismatch
from continual.data.readers.images import files_under
from continual.data.scenario.grouped import logged_name
from continual.data.scenario.parts import SPLITS, IndexedPart
from continual.data.sites.spellings import Spellings
from continual.data.tables.formats import unpacked_name
from continual.data.tables.options import TableOptions, settings_to_read_as
from continual.data.tables.reader import Kinds
from continual.data.types import Dataset, Spec, Task
from faircfl.core.errors import UserError


@dataclass(frozen=True)
class Entry:
    """An entry is one file or subfolder of a site, once it is read.

    Attributes:
        dataset: its samples.
        logged_names: what the evaluation log calls each class, unless an earlier task took that.
        kinds: how its columns were read, if it is a table.
    """

    dataset: Dataset
    logged_names: tuple[str, ...]
    kinds: Kinds | None = None


class VersionedEntry(NamedTuple):
    """This is an entry with a version that changes when its files do, or the first entry's."""

    version: Hashable
    entry: Entry


class SiteFolder:
    """A site's folder answers for its entries as they are now, and reads each version only once.

    Args:
        name: the site's name.
        path: its folder.
        read: reads an entry from its path and the site's first entry, which is None for that one.
        options: those that `read` follows.
    """

    def __init__(
        self,
        name: str,
        path: Path,
        read: Callable[[Path, Entry | None], Entry],
        options: TableOptions,
    ) -> None:
        self.name = name
        self.path = path
        self.options = options
        self._read = read
        self._cache: dict[Path, VersionedEntry] = {}

    def tasks(self) -> "SiteTasks":
        return SiteTasks(self, entries(self.path))

    def first_entry(self) -> Entry | None:
        """Return the entry that decides how all are read, or None if the folder is empty."""
        paths = entries(self.path)
        return self.load(paths[0], first_path=paths[0]).entry if paths else None

    def all_entries(self) -> dict[str, Entry]:
        """Return every entry, by its file's name."""
        paths = entries(self.path)
        return {path.name: self.load(path, first_path=paths[0]).entry for path in paths}

    def load(self, path: Path, first_path: Path) -> VersionedEntry:
        """Return an entry. It is read again only if it has changed, or the first one has.

        Raises:
            UserError: if it cannot be read, or its samples' form is not that of the first entry.
        """
        first_version, first = None, None
        if path != first_path:
            first_version, first = self.load(first_path, first_path)
        version = (first_version, _file_stamps(path))
        if path not in self._cache or self._cache[path].version != version:
            entry = self._read(path, first)
            if first and entry.dataset.spec != first.dataset.spec:
                raise UserError(
                    f"{path} differs from the site's first task, {first_path.name}: "
                    f"{describe_difference(entry.dataset.spec, first.dataset.spec, self.options)}"
                )
            self._cache[path] = VersionedEntry(version, entry)
        return self._cache[path]


class SiteTasks(Sequence[Task]):
    """These are the tasks that a site had at one moment. Each is read when it is first asked for.

    The tasks before it are read with it, as they tell which of its labels are returning.
    """

    def __init__(self, site: SiteFolder, paths: Sequence[Path]) -> None:
        self._site = site
        self._paths = paths
        self._built: list[Task] = []
        self._spellings = Spellings()

    def __len__(self) -> int:
        return len(self._paths)

    @overload
    def __getitem__(self, index: int) -> Task: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Task]: ...

    def __getitem__(self, index: int | slice) -> Task | Sequence[Task]:
        positions = range(len(self))  # resolves negative indices, and raises IndexError
        if isinstance(index, slice):
            return [self[position] for position in positions[index]]
        position = positions[index]
        for path in self._paths[len(self._built) : position + 1]:
            self._built.append(self._build_task(path))
        return self._built[position]

    def _build_task(self, path: Path) -> Task:
        """Return the next task, with a part for each class that the entry has training rows of."""
        version, entry = self._site.load(path, first_path=self._paths[0])
        dataset, site = entry.dataset, self._site.name
        if not self._site.options.exact_names:
            self._spellings.add(str(path), dataset)
        task_name = path.name if path.is_dir() else unpacked_name(path).stem
        names_in_log = {part.logged_as for task in self._built for part in task}
        parts = []
        for index in np.unique(dataset.train.y).tolist():
            label = dataset.classes[index]
            name = logged_name(entry.logged_names[index], task_name, names_in_log)
            check_names([label, name], "class", path)
            names_in_log.add(name)
            rows = {split: np.flatnonzero(getattr(dataset, split).y == index) for split in SPLITS}
            origin = (site, version, index)
            parts.append(IndexedPart(label, name, dataset, rows, site, origin, entry=task_name))
        return tuple(parts)


def describe_difference(found: Spec, expected: Spec, options: TableOptions) -> str:
    """Return how two unequal specs differ and what to do about it, for a message."""
    if found.bits != expected.bits:
        return depth_mismatch(found, expected)
    if found.kind == expected.kind and found.columns != expected.columns:
        features = set(found.columns) ^ set(expected.columns)
        columns = sorted({re.sub(r"\[\d+]$", "", feature) for feature in features})
        return (
            f"{listed(columns)} is missing from one, or of another kind. Use the same columns, "
            "name their kind in data.numeric, data.binary or data.categorical, or leave them out "
            f"with {settings_to_read_as('ignore', columns, options)}"
        )
    if (found.kind, found.shape) != (expected.kind, expected.shape):
        return (
            f"{found.kind} samples of shape {found.shape}, not {expected.kind} samples of shape "
            f"{expected.shape}. Give all tasks one form; data.size resizes images."
        )
    positions = sorted(set(found.scaled) ^ set(expected.scaled))
    names = [found.columns[i] if found.columns else f"feature {i}" for i in positions]
    cause = f"{listed(names)} holds only 0 and 1 in one of them, and other numbers in the other."
    if not found.columns:
        return cause
    return f"{cause} Add {settings_to_read_as('numeric', names, options)}"


def _file_stamps(path: Path) -> tuple[tuple[str, int, int], ...]:
    """Return the name, time of change and size of each of an entry's files."""
    with explaining_read_errors(path, "a task"):
        stats = [(str(file), file.stat()) for file in files_under(path)]
    return tuple((name, stat.st_mtime_ns, stat.st_size) for name, stat in stats)
