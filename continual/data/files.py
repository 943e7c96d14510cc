"""This module finds the user's files, and says plainly why one cannot be read."""

import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from continual.data.names import natural_key
from faircfl.core.errors import UserError

MAX_ARRAY_BYTES = 4 * 2**30
MAX_TABLE_BYTES = 2 * 2**30  # of a table's file, unpacked


def existing_path(path: str | Path | None, wanted: str, option: str = "data.path") -> Path:
    """Return the path with `~` expanded, or raise an error if it is unset or leads nowhere.

    Args:
        path: what the user set.
        wanted: what it should name, such as "an .npz file".
        option: the setting that holds it.
    """
    if path is None:
        raise UserError(f"Set {option} to {wanted}.")
    found = Path(path).expanduser()
    if not found.exists():
        raise UserError(f"{found} does not exist. Set {option} to {wanted}.")
    return found


@contextmanager
def explaining_read_errors(file: str | Path, form: str) -> Iterator[None]:
    """Turn a failure inside the block into the UserError "Cannot read `file` as `form`".

    Parsers raise a dozen unrelated types of exception for a damaged file.
    """
    try:
        yield
    except (UserError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise UserError(f"Cannot read {file} as {form}: {error}") from error


def _is_clutter(entry: Path) -> bool:
    """Return whether this is a hidden file, a lock, an unfinished copy or a file manager's own."""
    name = entry.name.lower()
    return (
        name.startswith((".", "~$"))
        or name.endswith((".tmp", ".part"))
        or name in ("thumbs.db", "desktop.ini", "__macosx")
    )


def entries(folder: Path) -> list[Path]:
    """Return the files and folders in a folder, in natural order and without clutter."""
    with explaining_read_errors(folder, "a folder"):
        found = [entry for entry in folder.iterdir() if not _is_clutter(entry)]
    return sorted(found, key=lambda entry: natural_key(entry.name))


def single_file(path: Path, suffixes: Collection[str]) -> Path:
    """Return `path` if it is a file, or else the only one in it with one of these suffixes."""
    if not path.is_dir():
        return path
    found = [entry for entry in entries(path) if entry.suffix.lower() in suffixes]
    if len(found) != 1:
        raise UserError(
            f"{path} holds {len(found)} files that end in {' or '.join(suffixes)}. "
            "Set data.path to the file to read."
        )
    return found[0]


def refuse_above(amount: int, limit: int, unit: str, subject: object) -> None:
    """Raise the UserError "`subject` comes to `amount` `unit`" if that is over the limit."""
    if amount > limit:
        raise UserError(
            f"{subject} comes to {amount:,} {unit}, and the limit is {limit:,}. Use part of it."
        )


def unpacked_bytes(archive: Path) -> int:
    """Return the size that a zip file (.xlsx, .npz) declares, which its reader will not exceed."""
    with zipfile.ZipFile(archive) as opened:
        return sum(member.file_size for member in opened.infolist())
