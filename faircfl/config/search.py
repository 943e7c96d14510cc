"""Finding the user's own modules without PYTHONPATH."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from faircfl.core.errors import UserError
from faircfl.core.places import PACKAGES, module_file, name_clash


def _folders(config_dirs: Sequence[Path]) -> list[str]:
    beside = [folder for each in config_dirs for folder in (each.parent, each)]
    return [str(folder) for folder in (*beside, Path.cwd(), Path(sys.argv[0]).absolute().parent)]


def find_modules(paths: Iterable[str], config_dirs: Sequence[Path] = ()) -> list[str]:
    """The folders that these dotted paths need: beside a config folder, or the current one."""
    names = {path.partition(".")[0] for path in paths} - {*PACKAGES, "faircfl", ""}
    folders = dict.fromkeys(_folders(config_dirs))
    return [folder for folder in folders if any(module_file(name, [folder]) for name in names)]


def search_in(folders: Iterable[str]) -> None:
    """They come last, so that a file there cannot stand in for an installed module."""
    sys.path += [folder for folder in folders if folder not in sys.path]


def require_found_in(path: str, folders: Sequence[str]) -> None:
    """Python keeps one module of a name, and it may be another project's."""
    name = path.partition(".")[0]
    folders = () if name in (*PACKAGES, "faircfl") else folders
    wanted, loaded = module_file(name, folders), getattr(sys.modules[name], "__file__", None)
    if not (wanted and wanted.is_file() and loaded) or wanted.resolve() == Path(loaded).resolve():
        return
    if {"site-packages", "dist-packages"}.isdisjoint(Path(loaded).parts):  # else it is installed
        raise UserError(
            f"this run's {name} is {wanted}, but Python has imported {loaded}; "
            "rename one, or start the run in a process and folder of its own"
        )


def hidden_module(path: str, config_dirs: Sequence[Path]) -> UserError | None:
    """The fix, if `path` could not be imported because another module has its name."""
    name = path.partition(".")[0]
    file, loaded = module_file(name, _folders(config_dirs)), sys.modules.get(name)
    if file and name in PACKAGES:
        return name_clash(file, name)
    if not file or file.is_dir() or not loaded or getattr(loaded, "__file__", None) == str(file):
        return None
    return UserError(f"{file} has the name of an installed module, {name}; rename it")
