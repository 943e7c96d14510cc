"""Finding the user's files, and turning a library's failure to read one into a plain message."""

import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from continual.data.names import natural_key
from faircfl.core.errors import UserError

MAX_ARRAY_BYTES = 4 * 2**30


def existing(path: str | Path | None, wanted: str, option: str = "data.path") -> Path:
    if path is None:
        raise UserError(f"Set {option} to {wanted}.")
    found = Path(path).expanduser()
    if not found.exists():
        raise UserError(f"{found} does not exist. Set {option} to {wanted}.")
    return found


@contextmanager
def reading(file: str | Path, form: str) -> Iterator[None]:
    """Parsers raise a dozen unrelated types for a damaged file; the user needs one message."""
    try:
        yield
    except (UserError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise UserError(f"Cannot read {file} as {form}: {error}") from error


def is_clutter(entry: Path) -> bool:
    """Hidden files, Office's locks, unfinished copies and what file managers leave behind."""
    name = entry.name.lower()
    return (
        name.startswith((".", "~$"))
        or name.endswith((".tmp", ".part"))
        or name in ("thumbs.db", "desktop.ini", "__macosx")
    )


def entries(folder: Path) -> list[Path]:
    """What a folder holds, without clutter, in natural order."""
    with reading(folder, "a folder"):
        found = [entry for entry in folder.iterdir() if not is_clutter(entry)]
    return sorted(found, key=lambda entry: natural_key(entry.name))


def single_file(path: Path, suffixes: Collection[str]) -> Path:
    """`path` itself, or the only file with one of these suffixes in the folder that it names."""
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
    if amount > limit:
        raise UserError(
            f"{subject} comes to {amount:,} {unit}, and the limit is {limit:,}. Use part of it."
        )


def unpacked_bytes(archive: Path) -> int:
    """The size that a zip file (.xlsx, .npz) declares, which its reader will not exceed."""
    with zipfile.ZipFile(archive) as opened:
        return sum(member.file_size for member in opened.infolist())
