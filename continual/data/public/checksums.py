"""This module checks that a downloaded file is the one that was meant, or at least is whole."""

import gzip
import hashlib
import math
import struct
from pathlib import Path

_HASH_NAMES = {"sha256": "SHA-256", "md5": "MD5"}


def find_damage(file: Path, checksum: str | None) -> str | None:
    """Return a clause that says what is wrong with a file, or None if nothing is.

    Args:
        file: the file to check.
        checksum: the hash that it must have, as `sha256:HEX` or `md5:HEX`. Without one, the file
            is checked as far as its own format allows.
    """
    if checksum:
        return _wrong_hash(file, checksum)
    if not file.stat().st_size:
        return "it is empty"
    try:
        if file.suffix == ".gz":
            _check_gzip(file)
        elif file.suffix == ".parquet":
            _check_parquet(file)
        elif file.name.endswith("-ubyte"):
            _check_idx(file)
    except (PermissionError, MemoryError, ImportError):
        raise
    except Exception as error:  # each format's library raises types of its own
        return f"it is cut short or damaged ({error})"
    return None


def _wrong_hash(file: Path, checksum: str) -> str | None:
    algorithm, expected = checksum.split(":")
    digest = hashlib.new(algorithm, usedforsecurity=False)  # or a FIPS system refuses MD5
    with file.open("rb") as opened:
        found = hashlib.file_digest(opened, lambda: digest).hexdigest()
    if found == expected:
        return None
    return f"its {_HASH_NAMES[algorithm]} is {found}, not {expected}"


def _check_gzip(file: Path) -> None:
    with gzip.open(file) as opened:
        while opened.read(2**20):
            pass


def _check_parquet(file: Path) -> None:
    from pyarrow import parquet

    parquet.read_metadata(file)  # it is at the end of the file


def _check_idx(file: Path) -> None:
    """Raise an error unless an IDX file of bytes is as long as its header says."""
    with file.open("rb") as opened:
        dimensions = opened.read(4)[3]
        shape = struct.unpack(f">{dimensions}I", opened.read(4 * dimensions))
        values = file.stat().st_size - opened.tell()
    if values != math.prod(shape):
        raise ValueError(f"{values} of {math.prod(shape)} values")
