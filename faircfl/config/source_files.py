"""This module finds the source of a user's module, and of the helper modules that it imports."""

import ast
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

from faircfl.config.search import INSTALLATION_FOLDERS, OUR_PACKAGES

# By file, the spec of the module that was imported from it, and its content when first seen.
_imported: dict[Path, tuple[object, bytes]] = {}


def file_of(module: ModuleType | None) -> Path | None:
    """Return an importable module's file. A script or a notebook has none."""
    if module is None or module.__name__ == "__main__":
        return None
    file = vars(module).get("__file__")
    return Path(file) if file and Path(file).is_file() else None


def is_ours(name: str) -> bool:
    return name.partition(".")[0] in OUR_PACKAGES


def is_library(name: str) -> bool:
    """Return whether an imported module belongs to faircfl, Python or an installed package."""
    if is_ours(name) or name in sys.builtin_module_names:
        return True
    file = file_of(sys.modules.get(name)) or file_of(sys.modules.get(name.partition(".")[0]))
    if file is None:
        return False
    return _is_installed(file) or file.is_relative_to(sysconfig.get_path("stdlib"))


def module_sources(module: ModuleType, plugin_path: Sequence[str]) -> dict[str, str]:
    """Return by name the source of a module, and of its helpers, without comments or layout.

    A helper is a module that is imported, at any depth and also inside a function, from the same
    folder or from `plugin_path`. Those of an installed module are the ones in its own package.
    """
    file = file_of(module)
    assert file is not None
    depth = module.__name__.count(".") + (file.stem == "__init__")
    root = file.parents[min(depth, len(file.parents) - 1)]
    package = module.__name__.partition(".")[0] if _is_installed(file) else None
    sources = {module.__name__: _parsed(_content(module.__name__, file))[0]}
    return sources | sources_of(module.__name__, [root, *map(Path, plugin_path)], package)


def sources_of(name: str, folders: Sequence[Path], package: str | None = None) -> dict[str, str]:
    """Return the sources of a module in these folders and of its helpers, or of `package`'s."""
    sources: dict[str, str] = {}
    waiting = [name]
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if not name or name in sources or is_ours(name) or package not in (None, top):
            continue
        waiting.append(name.rpartition(".")[0])  # importing a module runs its packages too
        if file := _find(name, folders):
            sources[name], imports = _parsed(_content(name, file))
            own_package = name if file.stem == "__init__" else name.rpartition(".")[0]
            waiting += [_absolute(each, own_package) for each in imports]
    return sources


def _is_installed(file: Path) -> bool:
    return not INSTALLATION_FOLDERS.isdisjoint(file.parts)


def _find(name: str, folders: Sequence[Path]) -> Path | None:
    stems = [folder.joinpath(*name.split(".")) for folder in folders]
    files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py"))]
    return next((file for file in files if file.is_file()), None)


def _content(name: str, file: Path) -> bytes:
    """Return a file as this process runs it, which an edit changes only once it is reloaded."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or spec.origin != str(file):
        return file.read_bytes()
    if file not in _imported or _imported[file][0] is not spec:
        _imported[file] = spec, file.read_bytes()
    return _imported[file][1]


@cache
def _parsed(content: bytes) -> tuple[str, tuple[str, ...]]:
    """Return a file's code without comments or layout, and the names that it may import."""
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError):  # a compiled module, or a helper that is being edited
        return content.hex(), ()
    return ast.unparse(tree), tuple(_imported_names(tree))


def _imported_names(tree: ast.AST) -> Iterator[str]:
    """Yield each name as it is written. What `from a import b` takes may be a module, `a.b`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (prefix + alias.name for alias in node.names)


def _absolute(name: str, package: str) -> str:
    """Return the full name of what a module in this package imports."""
    if not name.startswith("."):
        return name
    level = len(name) - len(name.lstrip("."))
    return f"{package.rsplit('.', level - 1)[0]}.{name[level:]}".lstrip(".")
