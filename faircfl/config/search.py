"""This module finds the user's own modules, so that they need no PYTHONPATH."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from faircfl.core.errors import UserError
from faircfl.core.places import PACKAGES, module_file, name_clash

OUR_PACKAGES = {*PACKAGES, "faircfl"}
INSTALLATION_FOLDERS = {"site-packages", "dist-packages"}


def folders_of_modules(paths: Iterable[str], config_dirs: Sequence[Path] = ()) -> list[str]:
    """Return the user's folders that hold the module of any of these dotted paths."""
    modules = {_top_module(path) for path in paths} - {*OUR_PACKAGES, ""}
    return [
        folder
        for folder in _candidate_folders(config_dirs)
        if any(module_file(module, [folder]) for module in modules)
    ]


def add_to_sys_path(folders: Iterable[str]) -> None:
    """Add folders to the end of `sys.path`, where their files cannot hide an installed module."""
    # A relative one would stand for another folder once the current one changes.
    absolute = dict.fromkeys(str(Path(folder).absolute()) for folder in folders)
    sys.path += [folder for folder in absolute if folder not in sys.path]


def require_found_in(path: str, folders: Sequence[str]) -> None:
    """Check that the module which Python imported for `path` is the one in `folders`.

    Python keeps one module of each name, and an earlier run may have loaded another project's.
    """
    name = _top_module(path)
    if name in OUR_PACKAGES:
        return
    wanted = module_file(name, folders)
    loaded = getattr(sys.modules[name], "__file__", None)
    if not (wanted and wanted.is_file() and loaded):
        return
    is_installed = not INSTALLATION_FOLDERS.isdisjoint(Path(loaded).parts)
    if wanted.resolve() != Path(loaded).resolve() and not is_installed:
        raise UserError(
            f"this run's {name} is {wanted}, but Python has imported {loaded}; "
            "rename one, or start the run in a process and folder of its own"
        )


def name_clash_for(path: str, config_dirs: Sequence[Path]) -> UserError | None:
    """Return the error to raise if `path` failed to import because its module's name is taken."""
    name = _top_module(path)
    file = module_file(name, _candidate_folders(config_dirs))
    if file is None:
        return None
    if name in PACKAGES:
        return name_clash(file, name)
    loaded = sys.modules.get(name)
    if file.is_dir() or loaded is None or getattr(loaded, "__file__", None) == str(file):
        return None
    return UserError(f"{file} has the name of an installed module, {name}; rename it")


def _top_module(path: str) -> str:
    return path.partition(".")[0]


def _candidate_folders(config_dirs: Sequence[Path]) -> list[str]:
    """Return each config folder's parent and itself, the current folder, and the script's."""
    folders = []
    for config_dir in config_dirs:
        folders += [config_dir.parent, config_dir]
    folders += [Path.cwd(), Path(sys.argv[0]).absolute().parent]
    return list(dict.fromkeys(map(str, folders)))
