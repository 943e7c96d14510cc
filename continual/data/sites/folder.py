"""One site's folder as a task stream that grows when an entry arrives."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import overload

import numpy as np

from continual.data.files import entries, reading
from continual.data.names import check_names, listed
from continual.data.pixels import depth_difference
from continual.data.readers.images import files_under
from continual.data.scenario.grouped import logged_name
from continual.data.scenario.parts import SPLITS, IndexedPart
from continual.data.sites.checks import Spellings
from continual.data.tables.formats import unpacked_name
from continual.data.tables.reader import Kinds, TableOptions, read_as
from continual.data.types import Dataset, Spec, Task
from faircfl.core.errors import UserError


@dataclass(frozen=True)
class Entry:
    dataset: Dataset
    logged_names: tuple[str, ...]  # one for each class
    kinds: Kinds | None  # how a table's columns were read


@dataclass(frozen=True, eq=False)
class SiteFolder:
    name: str
    folder: Path
    # Parses an entry, given the site's first one.
    read: Callable[[Path, Entry | None], Entry]
    _cache: dict[Path, tuple[Hashable, Entry]] = field(default_factory=dict)
    options: TableOptions = field(default_factory=TableOptions)

    def tasks(self) -> "SiteTasks":
        return SiteTasks(self, entries(self.folder))

    def spec(self) -> Spec | None:
        paths = entries(self.folder)
        return self.entry(paths[0], paths[0])[1].dataset.spec if paths else None

    def kinds(self) -> Kinds:
        paths = entries(self.folder)
        return (self.entry(paths[0], paths[0])[1].kinds if paths else None) or {}

    def entries(self) -> dict[str, Entry]:
        paths = entries(self.folder)
        return {path.name: self.entry(path, paths[0])[1] for path in paths}

    def entry(self, path: Path, first_path: Path) -> tuple[Hashable, Entry]:
        """An entry and its version. It is parsed again only if it or the first one changed."""
        first_version, first = (
            (None, None) if path == first_path else self.entry(first_path, first_path)
        )
        with reading(path, "a task"):
            stats = [(str(file), file.stat()) for file in files_under(path)]
        version = first_version, tuple((name, s.st_mtime_ns, s.st_size) for name, s in stats)
        if path not in self._cache or self._cache[path][0] != version:
            entry = self.read(path, first)
            if first and entry.dataset.spec != first.dataset.spec:
                raise UserError(
                    f"{path} differs from the site's first task, {first_path.name}: "
                    f"{difference(entry.dataset.spec, first.dataset.spec, self.options)}"
                )
            self._cache[path] = version, entry
        return self._cache[path]


class SiteTasks(Sequence[Task]):
    """The entries at one moment. Task i needs those before it, to tell which labels return."""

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
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        position = range(len(self))[index]
        for path in self._paths[len(self._built) : position + 1]:
            self._built.append(self._task(path))
        return self._built[position]

    def _task(self, path: Path) -> Task:
        version, entry = self._site.entry(path, self._paths[0])
        dataset, site = entry.dataset, self._site.name
        if not self._site.options.exact_names:
            self._spellings.add(str(path), dataset)
        logged = {part.logged_as for task in self._built for part in task}
        parts = []
        for i in np.unique(dataset.train.y).tolist():
            task = path.name if path.is_dir() else unpacked_name(path).stem
            name = logged_name(entry.logged_names[i], task, logged)
            check_names([dataset.classes[i], name], "class", path)
            logged.add(name)
            rows = {split: np.flatnonzero(getattr(dataset, split).y == i) for split in SPLITS}
            origin = site, version, i
            parts.append(
                IndexedPart(dataset.classes[i], name, dataset, rows, site, origin, entry=task)
            )
        return tuple(parts)


def difference(found: Spec, expected: Spec, options: TableOptions | None = None) -> str:
    """How two specs differ, and the fix."""
    options = options or TableOptions()
    if found.bits != expected.bits:
        return depth_difference(found, expected)
    if found.kind == expected.kind and found.columns != expected.columns:
        differing = set(found.columns) ^ set(expected.columns)
        names = sorted({re.sub(r"\[\d+]$", "", name) for name in differing})
        return (
            f"{listed(names)} is missing from one, or of another kind. Use the same columns, name "
            "their kind in data.numeric, data.binary or data.categorical, or leave them out with "
            + read_as("ignore", names, options)
        )
    if (found.kind, found.shape) != (expected.kind, expected.shape):
        return (
            f"{found.kind} samples of shape {found.shape}, not {expected.kind} samples of shape "
            f"{expected.shape}. Give all tasks one form; data.size resizes images."
        )
    positions = sorted(set(found.scaled) ^ set(expected.scaled))
    names = [found.columns[i] if found.columns else f"feature {i}" for i in positions]
    cause = f"{listed(names)} holds only 0 and 1 in one of them, and other numbers in the other."
    return f"{cause} Add {read_as('numeric', names, options)}" if found.columns else cause
