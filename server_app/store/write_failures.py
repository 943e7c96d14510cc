"""This module marks a run that could not write, since its status then cannot say so itself.

The mark is an empty file whose name holds the error's number, so it needs no room on the disk.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from continual.runtime.storage import delete_file

_PREFIX = ".failed-"


@contextmanager
def marking_write_failure(folder: Path) -> Iterator[None]:
    """Mark the run if the system fails in this block. Hold the folder's lock."""
    try:
        yield
    except OSError as error:
        mark_write_failure(folder, error)
        raise


def mark_write_failure(folder: Path, error: OSError) -> None:
    with suppress(OSError):  # in a folder that is read-only, nothing can be said
        (folder / f"{_PREFIX}{error.errno or 0}").touch(0o600)


def clear_write_failure(folder: Path) -> None:
    for mark in folder.glob(f"{_PREFIX}*"):
        delete_file(mark)


def write_failure(folder: Path) -> str | None:
    """Return what to tell the user, if the last attempt to go on with the run could not write."""
    for mark in folder.glob(f"{_PREFIX}*"):
        if (number := mark.name.removeprefix(_PREFIX)).isdecimal() and len(number) < 6:
            return f"The run could not write to its folder: {os.strerror(int(number))}. Resume it."
    return None
