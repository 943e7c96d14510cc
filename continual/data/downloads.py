"""The user's cache folder, and what to say when a download into it fails."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from faircfl.core.errors import UserError


def cache_folder() -> Path:
    if chosen := os.environ.get("FAIRCFL_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "faircfl"


def ensure_files(
    folder: Path, names: Sequence[str], source: str, download: Callable[[], object]
) -> Path:
    """Return `folder` once it holds the named files, gzipped or not, downloading at most once."""
    from filelock import FileLock

    def missing() -> list[str]:
        return [n for n in names if not any((folder / (n + end)).is_file() for end in ("", ".gz"))]

    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The runs of a sweep start together, and none may read a half-written file.
        with FileLock(folder / ".lock"):
            if missing():
                download()
            if missing():
                raise FileNotFoundError(f"the download did not hold {missing()[0]}")
    except Exception as error:
        raise UserError(
            f"The download from {source} failed: {error}\n"
            f"Fetch {', '.join(names)} yourself and put the files in {folder}, "
            "or set data.path to the folder that holds them."
        ) from error
    return folder


def download_files(name: str, base_url: str, files: Sequence[str]) -> Path:
    """The cache's folder `name`, with each file from under `base_url`."""
    folder = cache_folder() / name

    def download() -> None:
        from torch.hub import download_url_to_file

        for file in files:
            download_url_to_file(f"{base_url}/{file}", str(folder / file))

    return ensure_files(folder, files, base_url, download)


def download_with_torchvision(name: str, files: Sequence[str], source: str, **options: str) -> Path:
    """The cache's folder with the raw files of torchvision's data set `name`."""

    def download() -> None:
        from torchvision import datasets

        getattr(datasets, name)(str(cache_folder()), download=True, **options)

    return ensure_files(cache_folder() / name / "raw", files, source, download)
