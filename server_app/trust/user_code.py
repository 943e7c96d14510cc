"""This module reads `--code`, by which the user names the code that a stored run may import."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from faircfl.config.compose import absolute
from faircfl.config.search import add_to_sys_path
from faircfl.core.errors import UserError

# Each item is a Python file, a folder of them, or the dotted name of something that is installed.
Code = str | Path | Sequence[str | Path]


class UserCode:
    """This is the code that the user has named.

    Attributes:
        paths: the named files and folders.
        folders: where the modules that `provide` has found among those are imported from.
    """

    def __init__(self, code: Code) -> None:
        items = [code] if isinstance(code, str | Path) else code
        self._names = [str(item) for item in items if item]
        self.paths = [Path(absolute(name)) for name in self._names]
        self.folders: list[str] = []

    def provide(self, dotted_path: str) -> bool:
        """Make a class or function importable if the user has named it, and say if they have."""
        *parts, _ = dotted_path.split(".")
        if not parts or not all(part.replace("-", "_").isidentifier() for part in parts):
            return False
        for path in self.paths:
            if folder := _import_folder(parts, path):
                add_to_sys_path([str(folder)])
                _require_imported_from(parts[0], folder)
                self.folders.append(str(folder))
                return True
        return any(f"{dotted_path}.".startswith(f"{name}.") for name in self._names)


def _import_folder(parts: Sequence[str], named: Path) -> Path | None:
    """Return the folder from which a module is imported, if its file is or lies in `named`."""
    for folder in (named, *named.parents):
        stem = folder.joinpath(*parts)
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file.is_file():
                return folder if file.is_relative_to(named) else None
    return None


def _require_imported_from(name: str, folder: Path) -> None:
    """Refuse a file that Python would pass over, such as a harmless `os.py` for `os.system`."""
    try:
        spec = find_spec(name)
    except ValueError:  # the running program has none
        spec = None
    places = [*(spec.submodule_search_locations or [str(spec.origin)])] if spec else []
    files = [Path(place) for place in places if Path(place).is_absolute()]  # unlike "built-in"
    if not any(file.parent.resolve() == folder for file in files):
        raise UserError(
            f"You named the {name} in {folder}, but Python would import another module of that "
            f"name in its place: {', '.join(places) or 'the running program'}"
        )
