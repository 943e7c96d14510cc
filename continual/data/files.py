"""Finding the user's files, and turning a library's failure to read one into a plain message."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from conf.errors import UserError


def existing(path: str | Path | None, wanted: str) -> Path:
    if path is None:
        raise UserError(f"Set data.path to {wanted}.")
    found = Path(path).expanduser()
    if not found.exists():
        raise UserError(f"{found} does not exist. Set data.path to {wanted}.")
    return found


@contextmanager
def reading(file: Path, form: str) -> Iterator[None]:
    """Parsers raise a dozen unrelated types for a damaged file; the user needs one message."""
    try:
        yield
    except (UserError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise UserError(f"Cannot read {file} as {form}: {error}") from error
