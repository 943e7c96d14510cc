"""Where faircfl's packages are, and whether a user's module stands in their place."""

import os
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from traceback import extract_tb

from faircfl.core.errors import UserError

ROOT = Path(__file__).resolve().parents[2]
# Flower's layout gives these common names, which a user's project may have too.
PACKAGES = ("server_app", "strategies", "client_app", "continual", "fairness")


def cache_folder() -> Path:
    """Return the folder in which downloads and embeddings are kept between runs."""
    if chosen := os.environ.get("FAIRCFL_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "faircfl"


def module_file(name: str, folders: Iterable[str]) -> Path | None:
    """The file or folder that these folders offer for a top-level module, unless it is ours."""
    spec = PathFinder.find_spec(name, [f for f in folders if Path(f).resolve() != ROOT])
    return Path(spec.origin or min(spec.submodule_search_locations or ())) if spec else None


def search_current_folder_last() -> None:
    """`python -m` and Ray's workers put it first, where its files would hide our packages."""
    if Path.cwd() != ROOT:
        sys.path.sort(key=lambda folder: Path(folder).resolve() == Path.cwd())


def require_unshadowed() -> None:
    for name in PACKAGES:
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != ROOT / name:
            raise name_clash(Path(spec.origin), name)


def name_clash(file: Path, name: str) -> UserError:
    return UserError(
        f"{file} has the name of faircfl's own package {name}; "
        "rename it, or move it into a package of your own"
    )


def users_line(error: BaseException) -> str:
    """Where in the user's own code it was raised, if it was, to be added to its message."""
    others = (sys.prefix, sys.base_prefix, "<", *(f"{ROOT / p}{os.sep}" for p in PACKAGES))
    frames = [f for f in extract_tb(error.__traceback__) if not f.filename.startswith(others)]
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
