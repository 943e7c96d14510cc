"""Whether a downloaded file is the one that was meant, or at least all of it."""

import gzip
import hashlib
import math
import struct
from pathlib import Path


def damage(file: Path, sha256: str | None = None) -> str | None:
    """What is wrong with the file, as far as its hash or else its own format can tell."""
    if sha256:
        with file.open("rb") as opened:
            found = hashlib.file_digest(opened, "sha256").hexdigest()
        return None if found == sha256 else f"its SHA-256 is {found}, not {sha256}"
    if not file.stat().st_size:
        return "it is empty"
    check = next((check for end, check in _CHECKS.items() if file.name.endswith(end)), None)
    try:
        if check:
            check(file)
    except (PermissionError, MemoryError, ImportError):
        raise
    except Exception as error:  # each format's library has kinds of its own
        return f"it is cut short or damaged ({error})"
    return None


def _check_gzip(file: Path) -> None:
    with gzip.open(file) as opened:
        while opened.read(2**20):
            pass


def _check_parquet(file: Path) -> None:
    from pyarrow import parquet

    parquet.read_metadata(file)  # which is the end of the file


def _check_idx(file: Path) -> None:
    with file.open("rb") as opened:
        dimensions = opened.read(4)[3]
        shape = struct.unpack(f">{dimensions}I", opened.read(4 * dimensions))
        values = file.stat().st_size - opened.tell()
    if values != math.prod(shape):
        raise ValueError(f"{values} of {math.prod(shape)} values")


_CHECKS = {".gz": _check_gzip, ".parquet": _check_parquet, "-ubyte": _check_idx}
