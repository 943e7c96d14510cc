"""This module reads a Flower bundle that the server has sent, and trusts nothing in it."""

import hashlib
import io
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from flwr.common.config import get_fab_config
from flwr.common.constant import FAB_MAX_SIZE

from faircfl.core.private import create_folders
from faircfl.federation.node.installed import digest

MAX_UNPACKED_BYTES = 100 * 2**20
MAX_FILES = 10_000
# These are no code, and the installed code never reads the bundle's copies of them.
_INERT_SUFFIXES = (".md", ".yaml", ".yml", ".json", ".toml")
_INERT_NAMES = ("LICENSE", ".info/CONTENT")


class BadBundle(Exception):
    """The bytes are not a bundle that Flower could have built."""


@dataclass(frozen=True)
class Bundle:
    """A bundle is the zip file in which a run's code travels.

    Attributes:
        content: the bytes that were received.
        sha256: their hash.
        code: by name, the digest of each file that may be code.
        client_app: the MODULE:NAME that its pyproject.toml gives as the `ClientApp`.
    """

    content: bytes
    sha256: str
    code: dict[str, str]
    client_app: str

    def unpack(self, folder: Path) -> None:
        """Make the bundle's files the only ones in a folder."""
        if folder.exists():
            shutil.rmtree(folder)
        create_folders(folder)
        with ZipFile(io.BytesIO(self.content)) as archive:
            archive.extractall(folder)


def read_bundle(content: bytes) -> Bundle:
    """Return what a bundle holds, or raise `BadBundle`. Nothing is written to disk."""
    if len(content) > FAB_MAX_SIZE:
        raise BadBundle("it is larger than Flower allows")
    try:
        code = {name: digest(data) for name, data in _files(content) if _may_be_code(name)}
        client_app = get_fab_config(content)["tool"]["flwr"]["app"]["components"]["clientapp"]
    except BadBundle:
        raise
    except Exception:  # a damaged zip file can raise nearly anything
        raise BadBundle("it is not a zip file with a Flower app's pyproject.toml") from None
    return Bundle(content, hashlib.sha256(content).hexdigest(), code, str(client_app))


def _files(content: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield each file's name and bytes. What a reader of the zip file sees must be what runs."""
    with ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        if len(members) > MAX_FILES or sum(m.file_size for m in members) > MAX_UNPACKED_BYTES:
            raise BadBundle("it is too large when unpacked")
        names = [member.orig_filename for member in members]
        if not all(map(_is_plain_path, names)):
            raise BadBundle("a name in it is not a plain relative path")
        if len({name.casefold() for name in names}) < len(names):
            raise BadBundle("two files in it have the same name")
        for member in members:
            with archive.open(member) as file:
                yield member.filename, file.read(member.file_size)


def _is_plain_path(name: str) -> bool:
    has_odd_part = any(not part or part.endswith((".", " ")) for part in name.split("/"))
    return name.isprintable() and not has_odd_part and "\\" not in name and ":" not in name


def _may_be_code(name: str) -> bool:
    return name not in _INERT_NAMES and not name.endswith(_INERT_SUFFIXES)
