"""Data that stays at its site: a folder for each site, and in it an entry for each task."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass, replace
from pathlib import Path

from continual.data.encoders.embedding import embed_images
from continual.data.files import entries, existing
from continual.data.names import check_names, folded, listed
from continual.data.pixels import Bits, Side
from continual.data.readers.images import image_side, read_class_folders
from continual.data.readers.npz import read_npz
from continual.data.samples import Samples
from continual.data.sites.checks import Spellings, unit_warnings
from continual.data.sites.folder import Entry, SiteFolder, difference
from continual.data.tables.formats import SUFFIXES, read_cells, read_labelled_lines, unpacked_name
from continual.data.tables.kinds import Kind
from continual.data.tables.reader import ReadTable, TableOptions, read_table
from continual.data.types import FULL_DEPTH, Spec, Streams, Task
from continual.runtime.seeding import derive
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Sites(TableOptions):
    """The folders decide the clients and tasks, so the scenario shapes nothing here."""

    # in simulation, the folder of the sites' folders; a real node names its own
    path: str | None = None
    # None keeps an .npz's size, and makes files 32 (224 with a pretrained encoder)
    size: Side | None = None
    grey: bool = False  # read image files with one channel instead of three
    # in use in 16-bit image files; None goes by the brightest pixel of a site's first task
    bits: Bits | None = None

    def streams(self, scenario: Scenario, seed: int) -> Streams:
        """Every site under `path`, for simulating the federation in one place."""
        root = existing(self.path, "a folder that holds one folder for each site")
        folders = [entry for entry in entries(root) if entry.is_dir()]
        if not folders:
            raise UserError(f"{root} holds no site folders, such as site-a/task-1.csv. Add some.")
        check_names((each.name for each in folders), "site", root)
        sites = {each.name: self._folder(each.name, each, seed, self._read) for each in folders}
        ready = {each.name: sites[each.name] for each in folders if entries(each)} or sites
        return SiteStreams(ready, whole=True, empty=sorted(sites.keys() - ready.keys()))

    def site(self, name: str, folder: Path, seed: int) -> Streams:
        """One site, with the same samples, splits and order as `streams` gives it."""
        folder = existing(folder, f"the folder of the site {name!r}")
        check_names([name], "site", folder)
        return SiteStreams({name: self._folder(name, folder, seed, self._read_and_warn)})

    def _folder(self, name: str, folder: Path, seed: int, read: Callable[..., Entry]) -> SiteFolder:
        # Tasks are read later, as they arrive, but under the run's settings as they are now.
        settings = copy_context()

        def read_later(path: Path, first: Entry | None) -> Entry:
            return settings.copy().run(read, name, seed, path, first)

        return SiteFolder(name, folder, read_later, options=self)

    def _read_and_warn(self, site: str, seed: int, path: Path, first: Entry | None) -> Entry:
        """A real site's notes tell of its data, so they go to its own log and not to the server."""
        entry = self._read(site, seed, path, first)
        pair = {"the site's first task": first.dataset} if first else {}
        units = unit_warnings(pair | {path.name: entry.dataset})
        for note in (*entry.dataset.notes, *(note for _, note in units)):
            if note.is_warning:
                logger.warning("%s/%s: %s", site, path.name, note)
        return entry

    def _read(self, site: str, seed: int, path: Path, first: Entry | None) -> Entry:
        check_names([path.name], "task", path.parent)
        suffix, kinds, logged = path.suffix.lower(), None, None
        is_lines = unpacked_name(path).suffix.lower() == ".txt"
        samples: Samples | ReadTable
        if self.group is not None and (path.is_dir() or suffix == ".npz" or is_lines):
            raise UserError(f"data.group names a column, but {path} is not a table.")
        bits = first.dataset.spec.bits if first else self.bits
        if path.is_dir():
            size = image_side(self.size, self.encoder)
            samples = read_class_folders(path, size, self.grey, bits=bits)
            samples = embed_images(samples, self.encoder)
        elif suffix == ".npz":
            samples, logged = read_npz(path, self.size)
            # Arrays have no depth of their own, and may stand beside files that do.
            samples = replace(samples, spec=replace(samples.spec, bits=bits or FULL_DEPTH))
            samples = embed_images(samples, self.encoder)
            # A column may happen to hold only 0 and 1 in one task; the first task decides.
            if first and replace(first.dataset.spec, scaled=samples.spec.scaled) == samples.spec:
                samples = replace(samples, spec=first.dataset.spec)
        elif is_lines:
            as_lines = replace(
                self, label="label", text="text", numeric=(), binary=(), categorical=(), ignore=()
            )
            samples = read_table(read_labelled_lines(path, self.encoding), as_lines)
        elif suffix in SUFFIXES:
            cells = read_cells(
                path,
                self.label,
                self.encoding,
                self.sheet,
                columns=self.columns,
                ignore=self.ignore,
            )
            samples = read_table(cells, self, like=first.kinds if first else None, is_part=True)
            kinds = samples.kinds
        else:
            raise UserError(
                f"{path} is not a task. A site's folder may hold only {listed(SUFFIXES)} and .npz "
                "files and folders of class folders. Move it, or start its name with a dot."
            )
        dataset = samples.split(derive(seed, "site", site, path.name))
        return Entry(dataset, logged or dataset.classes, kinds)


@dataclass(frozen=True)
class SiteStreams:
    """Reads nothing until asked, and always answers for the folders as they are now."""

    sites: Mapping[str, SiteFolder]
    whole: bool = False  # these are all the sites that there are
    empty: Sequence[str] = ()  # the folders of sites that have no task yet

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
                    f"{difference(spec, expected, self.sites[name].options)}"
                )
        return expected

    @property
    def class_count(self) -> int:
        self._check_agreement()
        tasks = (task for site in self.sites.values() for task in site.tasks())
        return len({part.label for task in tasks for part in task})

    @property
    def notes(self) -> Sequence[Note]:
        """Each note once, under the first entry that gave it. A warning names them all."""
        datasets = {where: entry.dataset for where, entry in self._entries().items()}
        notes = [(where, note) for where, dataset in datasets.items() for note in dataset.notes]
        places: dict[Note, list[str]] = {}
        for where, note in (*notes, *unit_warnings(datasets)):
            places.setdefault(note, []).append(where)
        if self.empty:
            places[warning("There is no task yet, so the site takes no part.")] = [*self.empty]
        return [
            replace(note, text=f"{listed(where, 5) if note.is_warning else where[0]}: {note.text}")
            for note, where in places.items()
        ]

    def columns(self, client: str) -> dict[str, list[str]]:
        """How the site's first task was read, if it is a table: the columns of each kind."""
        kinds = self.sites[client].kinds()
        by_kind = {kind.value: [key for key in kinds if kinds[key] is kind] for kind in Kind}
        return {kind: names for kind, names in by_kind.items() if names}

    def _entries(self) -> dict[str, Entry]:
        sites = self.sites.values()
        return {f"{s.name}/{name}": entry for s in sites for name, entry in s.entries().items()}

    def _check_agreement(self) -> None:
        """What no entry can show on its own."""
        found, spellings = self._entries(), Spellings()
        options = next(iter(self.sites.values())).options
        if not options.exact_names:
            for where, entry in found.items():
                spellings.add(where, entry.dataset)
        columns = {key for entry in found.values() for key in entry.kinds or ()}
        absent = [name for name in options.ignore if folded(name) not in columns]
        if self.whole and columns and absent:
            raise UserError(
                f"No site has a column {absent[0]!r} (data.ignore). Their columns: "
                f"{listed(sorted(columns), 60)}."
            )

    def tasks(self, client: str) -> Sequence[Task]:
        if client not in self.sites:
            raise UserError(f"There is no site named {client!r}. The sites: {listed(self.sites)}.")
        return self.sites[client].tasks()
