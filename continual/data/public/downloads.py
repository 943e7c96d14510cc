"""The user's cache folder, and downloads into it that are whole or not there at all."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from urllib import request

from continual.data.public.checksums import damage
from faircfl.core.errors import UserError
from faircfl.core.places import cache_folder

_SET_ASIDE = ".damaged"


def ensure_files(
    folder: Path,
    names: Sequence[str],
    source: str,
    download: Callable[[], object],
    *,
    sha256: Mapping[str, str] | None = None,
) -> Path:
    """Return `folder` once it holds the named files, gzipped or not, downloading at most once.

    A damaged file counts as missing. `sha256` has the hashes that are known, by name.
    """
    from filelock import FileLock

    hashes, faults = sha256 or {}, dict[str, str]()

    def lacks(name: str) -> bool:
        for file in filter(Path.is_file, _forms(folder, name)):
            if not (fault := damage(file, hashes.get(file.name))):
                return False
            # Kept until there is a better one, since the user may have put it here.
            file.replace(f"{file}{_SET_ASIDE}")
            faults[file.name] = f"{file.name} was renamed {file.name}{_SET_ASIDE}: {fault}."
        return True

    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The runs of a sweep start together, and none may read a half-written file.
        with FileLock(folder / ".lock"):
            if missing := list(filter(lacks, names)):
                _all_or_nothing(download, [file for n in missing for file in _forms(folder, n)])
                if still_missing := list(filter(lacks, missing)):
                    raise FileNotFoundError(f"it did not give a sound {still_missing[0]}")
                for file in (file for name in names for file in _forms(folder, name)):
                    Path(f"{file}{_SET_ASIDE}").unlink(missing_ok=True)
    except Exception as error:
        advice = (
            f"Try again, or fetch {', '.join(names)} yourself and put the files in {folder}, "
            "or set data.path to the folder that holds them."
        )
        failure = f"The download from {source} failed: {error}"
        raise UserError("\n".join([failure, *faults.values(), advice])) from error
    return folder


def download_files(name: str, base_url: str, files: Sequence[str]) -> Path:
    """The cache's folder `name`, with each file from under `base_url`."""
    folder = cache_folder() / name

    def download() -> None:
        for file in files:
            _fetch(f"{base_url}/{file}", folder / file)

    return ensure_files(folder, files, base_url, download)


def download_known_file(name: str, url: str, file: str, sha256: str) -> Path:
    """The cache's folder `name`, with one file whose hash is known."""
    folder = cache_folder() / name
    return ensure_files(
        folder, [file], url, lambda: _fetch(url, folder / file), sha256={file: sha256}
    )


def download_with_torchvision(name: str, files: Sequence[str], source: str, **options: str) -> Path:
    """The cache's folder with the raw files of torchvision's data set `name`.

    torchvision checks what it downloads against the MD5 hashes that it has.
    """

    def download() -> None:
        from torchvision import datasets

        getattr(datasets, name)(str(cache_folder()), download=True, **options)

    return ensure_files(cache_folder() / name / "raw", files, source, download)


def _forms(folder: Path, name: str) -> list[Path]:
    """In the order that readers prefer them."""
    return [folder / name, folder / f"{name}.gz"]


def _all_or_nothing(download: Callable[[], object], files: Sequence[Path]) -> None:
    try:
        download()
    except BaseException:
        for file in files:
            file.unlink(missing_ok=True)
        raise


def _fetch(url: str, file: Path) -> None:
    """Unlike torch's downloader, urllib's notices a body that is shorter than was announced."""
    from rich.console import Console
    from rich.progress import Progress

    part = Path(f"{file}.part")
    try:
        with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
            bar = progress.add_task(f"Downloading {file.name}", total=None)

            def show(blocks: int, block_size: int, total: int) -> None:
                known = total if total > 0 else None
                progress.update(bar, completed=blocks * block_size, total=known)

            request.urlretrieve(url, part, show)
        part.replace(file)
    finally:
        part.unlink(missing_ok=True)
