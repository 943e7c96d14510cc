"""This module downloads public data sets into the user's cache, and replaces damaged files."""

import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from continual.data.public.checksums import find_damage
from continual.runtime.storage import delete_file, replace_file
from faircfl.core.errors import UserError
from faircfl.core.places import cache_folder

if TYPE_CHECKING:
    from rich.progress import Progress

TIMEOUT_SECONDS = 60  # for a connection, and for each piece of the answer
_CHUNK_BYTES = 2**16
# The checksums are of the bytes as the host stores them.
_HEADERS = {"Accept-Encoding": "identity", "User-Agent": "faircfl"}
_DAMAGED = ".damaged"


@dataclass(frozen=True)
class RemoteFile:
    """A remote file is one file of a public data set.

    Attributes:
        name: its name in the cache.
        url: where it is downloaded from.
        checksum: its published hash, as `sha256:HEX` or `md5:HEX`, if one is known.
    """

    name: str
    url: str
    checksum: str | None = None


def download_files(folder_name: str, files: Sequence[RemoteFile]) -> Path:
    """Return a folder of the cache, once it holds a sound copy of each of the files."""
    with _opened_folder(folder_name, files[0].url, [file.name for file in files]) as folder:
        for file in files:
            folder.download_if_missing(file)
    return folder.path


def download_from_zip(folder_name: str, archive: RemoteFile, names: Sequence[str]) -> Path:
    """Return a folder of the cache, once it holds sound copies of some files of a zip archive.

    The archive is kept, so that other files, or a damaged one, cost no second download.
    """
    with _opened_folder(folder_name, archive.url, names) as folder:
        if missing := [name for name in names if not folder.has_sound_copy(name)]:
            folder.download_if_missing(archive)
            for name in missing:
                folder.extract(archive.name, name)
    return folder.path


class _CacheFolder:
    """This is one data set's folder in the cache.

    A damaged file is renamed, and deleted only once there is a sound one, since the user may have
    put it there.

    Attributes:
        faults: a sentence on each file that was found damaged, by its name.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.faults: dict[str, str] = {}

    def has_sound_copy(self, name: str, checksum: str | None = None) -> bool:
        """Return whether readers will find a sound copy of a file. Damaged ones are set aside."""
        for file in self._copies(name):
            if not file.is_file():
                continue
            damage = find_damage(file, checksum if file.name == name else None)
            if damage is None:
                return True
            replace_file(file, Path(f"{file}{_DAMAGED}"))
            self.faults[file.name] = f"{file.name} was renamed {file.name}{_DAMAGED}: {damage}."
        return False

    def download_if_missing(self, file: RemoteFile) -> None:
        if not self.has_sound_copy(file.name, file.checksum):
            _fetch(file, self.path)
            self._accept(file.name)

    def extract(self, archive: str, name: str) -> None:
        """Copy the file of this name out of a zip archive, from whichever folder it is in."""
        unfinished = self.path / f"{name}.part"
        with zipfile.ZipFile(self.path / archive) as opened:
            members = {Path(member).name: member for member in opened.namelist()}
            if name not in members:
                raise FileNotFoundError(f"{archive} does not hold {name}")
            with opened.open(members[name]) as source, unfinished.open("wb") as target:
                shutil.copyfileobj(source, target)
        replace_file(unfinished, self.path / name)
        self._accept(name)

    def _accept(self, name: str) -> None:
        """Check that a new file is whole, and delete the damaged copies that it replaces."""
        if not self.has_sound_copy(name):
            raise FileNotFoundError(f"it did not give a sound {name}")
        for file in self._copies(name):
            delete_file(Path(f"{file}{_DAMAGED}"))

    def _copies(self, name: str) -> list[Path]:
        """Return the paths that a file may have, in the order in which readers prefer them."""
        if name.endswith("-ubyte.gz"):  # an IDX file may have been unzipped
            return [self.path / name.removesuffix(".gz"), self.path / name]
        return [self.path / name]


@contextmanager
def _opened_folder(folder_name: str, url: str, names: Sequence[str]) -> Iterator[_CacheFolder]:
    """Lock a folder of the cache. If the block fails, tell the user which files to put there."""
    from filelock import FileLock

    folder = _CacheFolder(cache_folder() / folder_name)
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        # The runs of a sweep start together, and only one of them should download.
        with FileLock(folder.path / ".lock"):
            yield folder
    except Exception as error:
        failure = f"The download from {url} failed: {error}"
        advice = (
            f"Try again, or fetch {', '.join(names)} yourself and put the files in {folder.path}, "
            "or set data.path to the folder that holds them."
        )
        raise UserError("\n".join([failure, *folder.faults.values(), advice])) from error


def _fetch(file: RemoteFile, folder: Path) -> None:
    """Download a file. Pooch gives it its name only once it has arrived and passed its checksum."""
    import pooch
    from rich.console import Console
    from rich.progress import Progress

    source = pooch.Pooch(folder, "", {file.name: file.checksum}, urls={file.name: file.url})
    with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
        downloader = pooch.HTTPDownloader(
            progressbar=_ProgressBar(progress, f"Downloading {file.name}"),
            chunk_size=_CHUNK_BYTES,
            timeout=TIMEOUT_SECONDS,
            headers=_HEADERS,
        )
        source.fetch(file.name, downloader=downloader)
    # Pooch's files are private, but several users may share a cache.
    (folder / file.name).chmod(folder.stat().st_mode & 0o666)


class _ProgressBar:
    """This shows a download on one of rich's bars, through the methods of tqdm that pooch calls."""

    def __init__(self, progress: "Progress", description: str) -> None:
        self.total = 0  # pooch sets it, if the host announces a size
        self._progress = progress
        self._task = progress.add_task(description, total=None)

    def update(self, size: int) -> None:
        self._progress.update(self._task, advance=size, total=self.total or None)

    def reset(self) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        self._progress.stop_task(self._task)
