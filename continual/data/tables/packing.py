"""This module reads the bytes of a text file, which may be packed as .gz, .bz2, .xz or .zip."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import IO

from continual.data.files import MAX_TABLE_BYTES, explaining_read_errors, refuse_above
from continual.data.names import listed
from faircfl.core.errors import UserError

# These modules are imported on demand, as some builds of Python lack bz2 or lzma.
_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_FORMS = {".gz": "gzipped text", ".bz2": "bzip2 text", ".xz": "xz text", ".zip": "zipped text"}
PACKED_SUFFIXES = tuple(_FORMS)

_BLOCK_BYTES = 2**20


def is_packed(file: Path) -> bool:
    """Return whether a file's suffix says that it is packed."""
    return file.suffix.lower() in PACKED_SUFFIXES


def content_suffix(file: Path) -> str:
    """Return the suffix of what a file holds, in lower case: `.csv` for `a.csv` and `a.csv.gz`."""
    if file.suffix.lower() == ".zip":
        with explaining_read_errors(file, _FORMS[".zip"]), zipfile.ZipFile(file) as archive:
            return PurePosixPath(_only_member(file, archive).filename).suffix.lower()
    return (file.with_suffix("") if is_packed(file) else file).suffix.lower()


def read_unpacked(file: Path) -> bytes:
    """Return what a file holds, and refuse it as soon as that is known to be over the limit."""
    unit = "bytes or more unpacked" if is_packed(file) else "bytes or more"
    content = io.BytesIO()
    with explaining_read_errors(file, _FORMS.get(file.suffix.lower(), "text")):
        refuse_above(file.stat().st_size, MAX_TABLE_BYTES, "bytes", file)
        with _open(file) as opened:
            while block := opened.read(_BLOCK_BYTES):
                refuse_above(content.tell() + len(block), MAX_TABLE_BYTES, unit, file)
                content.write(block)
    return content.getvalue()


@contextmanager
def _open(file: Path) -> Iterator[IO[bytes]]:
    suffix = file.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(file) as archive:
            member = _only_member(file, archive)
            refuse_above(member.file_size, MAX_TABLE_BYTES, "bytes unpacked", file)
            with archive.open(member.filename) as opened:
                yield opened
    elif suffix in _MODULES:
        with import_module(_MODULES[suffix]).open(file) as opened:
            yield opened
    else:
        with file.open("rb") as opened:
            yield opened


def _only_member(file: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """Return the one file in a zip file, apart from hidden ones."""
    members = [each for each in archive.infolist() if not each.is_dir() and not _is_hidden(each)]
    if not members:
        raise UserError(f"{file} holds no file. Put one table in it, or use another file.")
    if len(members) > 1:
        names = listed(member.filename for member in members)
        raise UserError(
            f"{file} holds {len(members):,} files: {names}. Unpack it, and use the one that is "
            "the table."
        )
    return members[0]


def _is_hidden(member: zipfile.ZipInfo) -> bool:
    parts = PurePosixPath(member.filename).parts
    return any(part.startswith(".") or part == "__MACOSX" for part in parts)
