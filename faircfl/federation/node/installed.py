"""This module tells which code a site has installed, be it a checkout or a wheel."""

import hashlib
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from faircfl.core.places import PACKAGES

CLIENT_APP = "client_app.app:app"


def installed_code(root: Path) -> dict[str, str]:
    """Return the digest of each of our modules under `root` now, by its name in a bundle."""
    code = {}
    for package in ("faircfl", *PACKAGES):
        for folder, subfolders, files in os.walk(root / package):
            # No import can reach a hidden folder, such as an editor's.
            subfolders[:] = [name for name in subfolders if not name.startswith((".", "__"))]
            prefix = Path(folder).relative_to(root).as_posix()
            for name in files:
                if name.endswith(".py") and not name.startswith("."):
                    with suppress(FileNotFoundError):  # an upgrade is under way
                        code[f"{prefix}/{name}"] = _digest_now(Path(folder, name))
    return code


def digest(source: bytes) -> str:
    """Return a file's hash. Python ignores the kind of line end, so this does too."""
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()


def _digest_now(file: Path) -> str:
    status = file.stat()
    return _digest_of_version(file, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=4096)
def _digest_of_version(file: Path, version: tuple[int, ...]) -> str:
    return digest(file.read_bytes())
