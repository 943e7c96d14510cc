"""This module keeps embeddings on disk. It saves a long computation in parts, to survive a stop."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from continual.runtime.storage import replace_file
from faircfl.core.errors import UserError
from faircfl.core.places import cache_folder
from faircfl.core.private import make_private_folder, private_opener

PART_SIZE = 256  # samples
SILENT_SECONDS = 3  # quicker work shows no progress
LOGGED_SECONDS = 30  # between updates of the progress that do not go to a terminal


def load_or_compute(key: str, compute: Callable[[Path], np.ndarray]) -> np.ndarray:
    """Return the embeddings that are cached under `key`, after computing them if need be.

    Args:
        key: a digest of everything that the embeddings depend on.
        compute: what makes them. It is given a folder for `encode_in_parts`, which is removed
            once the whole is saved.
    """
    from filelock import FileLock

    file = cache_folder() / "embeddings" / f"{key}.npy"
    parts_folder = file.with_suffix(".parts")
    try:
        make_private_folder(file.parent)  # embeddings can be turned back into their samples
        if (vectors := _load(file)) is not None:
            return vectors
        # The runs of a sweep wait for the first instead of all encoding.
        with FileLock(file.with_suffix(".lock")):
            if (vectors := _load(file)) is None:
                vectors = compute(parts_folder)
                _save(file, vectors)
                shutil.rmtree(parts_folder, ignore_errors=True)
    except OSError as error:
        raise UserError(
            f"Cannot keep embeddings in {file.parent}: {error}. "
            "Set FAIRCFL_CACHE to a folder that can be written."
        ) from error
    return vectors


def encode_in_parts(folder: Path, samples: Any, encode: Callable[[Any], np.ndarray]) -> np.ndarray:
    """Return all samples' embeddings, encoding only the parts that `folder` does not yet hold."""
    from tqdm import tqdm  # it comes with the extra that `encode` needs

    folder.mkdir(exist_ok=True)
    starts = range(0, len(samples), PART_SIZE)
    files = {start: folder / f"{start}+{PART_SIZE}.npy" for start in starts}
    parts = {}
    for start, file in files.items():
        if (part := _load(file)) is not None:
            parts[start] = part
    with tqdm(
        desc="Encoding",
        total=len(samples),
        initial=sum(map(len, parts.values())),
        unit=" samples",
        delay=SILENT_SECONDS,
        mininterval=0 if sys.stderr.isatty() else LOGGED_SECONDS,
    ) as progress:
        for start in starts:
            if start not in parts:
                parts[start] = encode(samples[start : start + PART_SIZE])
                _save(files[start], parts[start])
                progress.update(len(parts[start]))
    return np.concatenate([parts[start] for start in starts])


def _load(file: Path) -> np.ndarray | None:
    """Return the array in a file, or None if the file is missing or cut short."""
    try:
        return np.load(file, allow_pickle=False)
    except (FileNotFoundError, ValueError, EOFError):
        return None


def _save(file: Path, vectors: np.ndarray) -> None:
    unfinished = file.with_suffix(".tmp")
    with open(unfinished, "wb", opener=private_opener) as opened:
        np.save(opened, vectors, allow_pickle=False)
    replace_file(unfinished, file)
