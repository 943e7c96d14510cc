"""This module replaces a file or a folder of the user's in one step.

The new one is made as a draft beside it. A draft that a kill leaves behind is private and in plain
sight, as `NAME.1a2b3c4d.part`, and the next replacement of NAME deletes it.
"""

import ctypes
import glob
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from continual.runtime.storage import delete_file, replace_file, sync_folder
from faircfl.core.private import FILE_MODE, create_folders, private_opener

DRAFT_SUFFIX = ".part"
# These are from Linux's headers, for `renameat2`.
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_OPEN_FILES = Path("/proc/self/fd")


def write_file(path: Path, data: bytes) -> None:
    """Write a file whole or not at all, where any link leads.

    A new file is private. One that replaces another gets its owner and its permissions.
    """
    target = path.resolve()
    with _draft_for(target) as draft:
        if not _write_unnamed(draft, data):
            with open(draft, "xb", opener=private_opener) as file:
                _write_to_disk(file.fileno(), data)
        if target.exists():
            _copy_permissions(target, draft)
        replace_file(draft, target)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield an empty, private folder, which then takes the place of `path` and all that it holds.

    If the block fails, `path` stays as it was. Links are followed.
    """
    target = path.resolve()
    with _draft_for(target) as draft:
        create_folders(draft)
        yield draft
        if not target.exists():
            draft.rename(target)
        elif not _exchange(draft, target):
            _exchange_in_steps(draft, target)


def drafts_of(target: Path) -> list[Path]:
    """Return the drafts that lie beside a file or a folder."""
    return sorted(target.parent.glob(f"{glob.escape(target.name)}.{'[0-9a-f]' * 8}{DRAFT_SUFFIX}"))


def _new_draft(target: Path) -> Path:
    return target.with_name(f"{target.name}.{secrets.token_hex(4)}{DRAFT_SUFFIX}")


@contextmanager
def _draft_for(target: Path) -> Iterator[Path]:
    """Yield a free name beside the target, and afterwards delete whatever has that name."""
    create_folders(target.parent)
    for earlier in drafts_of(target):
        # Its writer may still be alive. Renamed, it cannot be put in place while half deleted.
        _delete(earlier.rename(_new_draft(target)))
    draft = _new_draft(target)
    try:
        yield draft
        sync_folder(target.parent)
    finally:
        _delete(draft)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        delete_file(path)


def _write_unnamed(path: Path, data: bytes) -> bool:
    """Write a file that gets its name only once it is whole, so that a kill leaves nothing.

    Returns:
        Whether that was done. Only Linux can do it, and not on every kind of disk.
    """
    if sys.platform != "linux":
        return False
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, FILE_MODE)
        try:
            _write_to_disk(descriptor, data)
            # Python follows the link in /proc only if it is also given a descriptor.
            os.link(_OPEN_FILES / str(descriptor), path, src_dir_fd=descriptor)
        finally:
            os.close(descriptor)
    except OSError:  # a real fault, such as a full disk, will stop the usual way too
        return False
    return True


def _write_to_disk(descriptor: int, data: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as file:
        file.write(data)
    os.fsync(descriptor)


def _copy_permissions(source: Path, draft: Path) -> None:
    """Give a draft another file's owner, group, mode and access list, or else leave it private."""
    with suppress(PermissionError):  # the same mode under another group would let others in
        if os.name == "posix":
            os.chown(draft, source.stat().st_uid, source.stat().st_gid)
        shutil.copystat(source, draft)
    draft.touch()  # `copystat` copies the times too


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, and return whether this system and this disk could."""
    if sys.platform != "linux":
        return False
    rename = getattr(ctypes.CDLL(None), "renameat2", None)  # Python has no call for this
    if rename is None:
        return False
    return rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0


def _exchange_in_steps(draft: Path, target: Path) -> None:
    """Swap two folders by renaming. A kill in between leaves both whole, but named as drafts."""
    old = target.rename(_new_draft(target))
    try:
        draft.rename(target)
    except BaseException:
        old.rename(target)
        raise
    old.rename(draft)
