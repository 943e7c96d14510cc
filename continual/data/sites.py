"""Data that stays at its site: a folder for each site, and in it an entry for each task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from continual.data.encoders import SETTINGS, embed_images, encoding_on
from continual.data.files import entries, existing
from continual.data.images import image_side, read_class_folders
from continual.data.names import listed
from continual.data.npz import read_npz
from continual.data.pixels import Side
from continual.data.site_folder import Entry, SiteFolder, difference
from continual.data.tables.formats import SUFFIXES, read_cells, read_labelled_lines
from continual.data.tables.reader import TableOptions, read_samples
from continual.data.types import Spec, Streams, Task
from continual.seeding import derive
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Sites(TableOptions):
    """The folders decide the clients and tasks, so the scenario shapes nothing here."""

    # in simulation, the folder of the sites' folders; a real node names its own
    path: str | None = None
    # None keeps an .npz's size, and makes files 32 (224 with a pretrained encoder)
    size: Side | None = None
    grey: bool = False  # read image files with one channel instead of three

    def streams(self, scenario: Scenario, seed: int) -> Streams:
        """Every site under `path`, for simulating the federation in one place."""
        root = existing(self.path, "a folder that holds one folder for each site")
        folders = [entry for entry in entries(root) if entry.is_dir()]
        if not folders:
            raise UserError(f"{root} holds no site folders, such as site-a/task-1.csv. Add some.")
        return SiteStreams({each.name: self._folder(each.name, each, seed) for each in folders})

    def site(self, name: str, folder: Path, scenario: Scenario, seed: int) -> Streams:
        """One site, with the same samples, splits and order as `streams` gives it."""
        folder = existing(folder, f"the folder of the site {name!r}")
        return SiteStreams({name: self._folder(name, folder, seed)})

    def _folder(self, name: str, folder: Path, seed: int) -> SiteFolder:
        # Tasks are read later, as they arrive.
        read = encoding_on(*SETTINGS.get())(partial(self._read, name, seed))
        return SiteFolder(name, folder, read)

    def _read(self, site: str, seed: int, path: Path, first: Entry | None) -> Entry:
        suffix, kinds, logged = path.suffix.lower(), None, None
        if self.group is not None and (path.is_dir() or suffix in (".npz", ".txt")):
            raise UserError(f"data.group names a column, but {path} is not a table.")
        if path.is_dir():
            samples = read_class_folders(path, image_side(self.size, self.encoder), self.grey)
            samples = embed_images(samples, self.encoder)
        elif suffix == ".npz":
            samples, logged = read_npz(path, self.size)
            samples = embed_images(samples, self.encoder)
            # A column may happen to hold only 0 and 1 in one task; the first task decides.
            if first and replace(first.dataset.spec, scaled=samples.spec.scaled) == samples.spec:
                samples = replace(samples, spec=first.dataset.spec)
        elif suffix == ".txt":
            as_lines = replace(
                self, label="label", text="text", numeric=(), binary=(), categorical=(), ignore=()
            )
            samples, _ = read_samples(read_labelled_lines(path, self.encoding), as_lines)
        elif suffix in SUFFIXES:
            cells = read_cells(path, self.label, self.encoding, self.sheet)
            samples, kinds = read_samples(cells, self, like=first.kinds if first else None)
        else:
            raise UserError(
                f"{path} is not a task. A site's folder may hold only {listed(SUFFIXES)} and .npz "
                "files and folders of class folders. Move it, or start its name with a dot."
            )
        dataset = samples.split(derive(seed, "site", site, path.name))
        return Entry(dataset, logged or samples.classes, kinds)


@dataclass(frozen=True)
class SiteStreams:
    """Reads nothing until asked, and always answers for the folders as they are now."""

    sites: Mapping[str, SiteFolder]

    @property
    def clients(self) -> Sequence[str]:
        return tuple(self.sites)

    @property
    def spec(self) -> Spec:
        specs = {name: spec for name, site in self.sites.items() if (spec := site.spec())}
        if not specs:
            folders = listed((site.folder.name for site in self.sites.values()), 3)
            raise UserError(f"There is no task yet in the site folder {folders}. Put one there.")
        first, expected = next(iter(specs.items()))
        for name, spec in specs.items():
            if spec != expected:
                raise UserError(
                    f"The data of site {name!r} differs from that of {first!r}: "
                    f"{difference(spec, expected)}"
                )
        return expected

    @property
    def class_count(self) -> int:
        tasks = (task for site in self.sites.values() for task in site.tasks())
        return len({part.label for task in tasks for part in task})

    @property
    def notes(self) -> Sequence[str]:
        """Each note once, under the first entry that gave it."""
        first_seen: dict[str, str] = {}
        for site in self.sites.values():
            for entry, note in site.notes():
                first_seen.setdefault(note, f"{site.name}/{entry}")
        return [f"{where}: {note}" for note, where in first_seen.items()]

    def tasks(self, client: str) -> Sequence[Task]:
        if client not in self.sites:
            raise UserError(f"There is no site named {client!r}. The sites: {listed(self.sites)}.")
        return self.sites[client].tasks()
