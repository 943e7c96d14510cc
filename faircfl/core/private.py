"""This module keeps what faircfl writes from the machine's other accounts, whatever the umask.

The umask itself is left alone, since the process may be the user's own. Windows has no such modes,
and there a file takes the access rules of its folder.
"""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

FILE_MODE, FOLDER_MODE = 0o600, 0o700
OTHER_ACCOUNTS = 0o077  # their bits of a mode, and so the umask of the programs that we start


def private_opener(path: str | Path, flags: int) -> int:
    """Serve as the `opener` of `open`, so that a new file is private from its first moment."""
    return os.open(path, flags, FILE_MODE)


def create_folders(folder: Path) -> None:
    """Create a folder and its missing parents, all private. Those that exist are not changed."""
    if not folder.parent.exists():
        create_folders(folder.parent)
    folder.mkdir(FOLDER_MODE, exist_ok=True)


def make_private(path: Path) -> None:
    """Take other accounts' rights from a file, or from a folder and all that it holds.

    Links are not followed, since they may lead to anything. A folder that is private already is
    not searched.
    """
    if os.name != "posix":
        return
    # This fails for another account's file, or on a disk without modes. What we go on to write
    # there is private by its own mode, as far as anything can be.
    with suppress(OSError):
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode) or not mode & OTHER_ACCOUNTS:
            return
        if not mode & stat.S_ISVTX:  # which marks a folder that is everyone's, such as /tmp
            path.chmod(stat.S_IMODE(mode) & ~OTHER_ACCOUNTS)
        if stat.S_ISDIR(mode):
            for entry in path.iterdir():
                make_private(entry)


def make_private_folder(folder: Path) -> None:
    """Create a folder that is faircfl's alone, or make it private if it exists."""
    create_folders(folder)
    make_private(folder.resolve())


def make_own_part_private(folder: Path, is_ours: Callable[[Path], bool]) -> None:
    """Create a folder that the user has named, or make faircfl's part of it private.

    Args:
        folder: keeps its own mode if it also holds something of the user's, as `.` or `~` does.
        is_ours: tells whether an entry of the folder is faircfl's.
    """
    create_folders(folder)
    entries = list(folder.iterdir())
    ours = [entry for entry in entries if is_ours(entry)]
    for entry in ours:
        make_private(entry)
    if ours == entries:
        make_private(folder.resolve())
