"""This module knows where faircfl's files are, and tells them from the user's own."""

import os
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from traceback import FrameSummary, TracebackException, extract_tb

from faircfl.core.errors import UserError

ROOT = Path(__file__).resolve().parents[2]  # the folder that holds our packages, and conf/
# Our top-level packages beside `faircfl`. A user's project may have modules of the same names.
PACKAGES = ("server_app", "strategies", "client_app", "continual", "fairness")


def cache_folder() -> Path:
    """Return the folder in which downloads and embeddings are kept between runs."""
    if chosen := os.environ.get("FAIRCFL_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "faircfl"


def module_file(name: str, folders: Iterable[str]) -> Path | None:
    """Return where these folders, other than `ROOT`, have a top-level module of this name.

    That is its file, or the folder of a package without `__init__.py`.
    """
    others = [folder for folder in folders if Path(folder).resolve() != ROOT]
    spec = PathFinder.find_spec(name, others)
    if spec is None:
        return None
    return Path(spec.origin or min(spec.submodule_search_locations or ()))


def search_current_folder_last() -> None:
    """Move the current folder to the end of `sys.path`, so that its files cannot hide our packages.

    `python -m` and Ray's workers put it first.
    """
    current = Path.cwd()
    if current != ROOT:
        entries = [folder for folder in sys.path if Path(folder).resolve() == current]
        sys.path[:] = [folder for folder in sys.path if folder not in entries] + entries


def require_unshadowed() -> None:
    """Raise a `UserError` if Python would import a user's module in place of one of `PACKAGES`."""
    for name in PACKAGES:
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != ROOT / name:
            raise name_clash(Path(spec.origin), name)


def name_clash(file: Path, name: str) -> UserError:
    """Return the error for a user's file that has the name of one of `PACKAGES`."""
    return UserError(
        f"{file} has the name of faircfl's own package {name}; "
        "rename it, or move it into a package of your own"
    )


def user_code_location(error: BaseException) -> str:
    """Return " (FILE, line N)" for the last place in the user's code that an error passed.

    The result is empty if it passed only through faircfl, Python and installed packages.
    """
    for frame in reversed(extract_tb(error.__traceback__)):
        if _is_users(frame):
            return f" ({Path(frame.filename).name}, line {frame.lineno})"
    return ""


def traceback_of(error: BaseException) -> str:
    """Return an error's traceback. If it passed the user's code, it begins where that began."""
    described = TracebackException.from_exception(error)
    first = next((at for at, frame in enumerate(described.stack) if _is_users(frame)), 0)
    del described.stack[:first]
    return "".join(described.format()).rstrip()


def _is_users(frame: FrameSummary) -> bool:
    ours = [f"{ROOT / package}{os.sep}" for package in PACKAGES]
    return not frame.filename.startswith((*ours, sys.prefix, sys.base_prefix, "<"))  # as <string>
