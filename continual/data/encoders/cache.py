"""Embeddings on disk. A long computation is kept in parts, so an interruption loses only one."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from faircfl.core.errors import UserError
from faircfl.core.places import cache_folder

PART = 256  # samples
SILENT_SECONDS = 3  # quick work shows no progress
LOGGED_SECONDS = 30  # between updates that do not go to a terminal


def cached(name: str, compute: Callable[[Path], np.ndarray]) -> np.ndarray:
    """`compute` gets a folder for its parts, which is removed once the whole is kept."""
    from filelock import FileLock

    file = cache_folder() / "embeddings" / f"{name}.npy"
    try:
        if (vectors := _load(file)) is None:
            file.parent.mkdir(parents=True, exist_ok=True)
            # The runs of a sweep wait for the first instead of all encoding.
            with FileLock(file.with_suffix(".lock")):
                if (vectors := _load(file)) is None:
                    vectors = compute(file.with_suffix(".parts"))
                    _save(file, vectors)
                    shutil.rmtree(file.with_suffix(".parts"), ignore_errors=True)
    except OSError as error:
        raise UserError(
            f"Cannot keep embeddings in {file.parent}: {error}. "
            "Set FAIRCFL_CACHE to a folder that can be written."
        ) from error
    return vectors


def in_parts(folder: Path, samples: Any, encode: Callable[[Any], np.ndarray]) -> np.ndarray:
    """Encode the samples that the folder has no part for, and show the progress."""
    from tqdm import tqdm  # part of the extra that `encode` needed

    folder.mkdir(exist_ok=True)
    files = {start: folder / f"{start}+{PART}.npy" for start in range(0, len(samples), PART)}
    parts = {start: part for start, file in files.items() if (part := _load(file)) is not None}
    with tqdm(
        desc="Encoding",
        total=len(samples),
        initial=sum(map(len, parts.values())),
        unit=" samples",
        delay=SILENT_SECONDS,
        mininterval=0 if sys.stderr.isatty() else LOGGED_SECONDS,
    ) as progress:
        for start in sorted(files.keys() - parts.keys()):
            parts[start] = encode(samples[start : start + PART])
            _save(files[start], parts[start])
            progress.update(len(parts[start]))
    return np.concatenate([parts[start] for start in files])


def _load(file: Path) -> np.ndarray | None:
    try:
        return np.load(file, allow_pickle=False)
    except (FileNotFoundError, ValueError, EOFError):
        return None


def _save(file: Path, vectors: np.ndarray) -> None:
    with file.with_suffix(".tmp").open("wb") as unfinished:
        np.save(unfinished, vectors, allow_pickle=False)
    file.with_suffix(".tmp").replace(file)
