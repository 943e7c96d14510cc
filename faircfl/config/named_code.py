"""This module finds what a configuration names that could run code. It imports none of that."""

from typing import NamedTuple

import faircfl
from faircfl.config.objects import GIVEN
from faircfl.config.schema import PLUGIN_GROUPS, Config
from faircfl.config.sources import is_public, is_users_own

# By key, the class from which a `faircfl.NAME` must derive. The API holds functions too.
_BASES = {
    "model": "Architecture",
    "method": "Method",
    "strategy": "Selector",
    "callbacks": "Callback",
}
_ON_THIS_MACHINE = (None, "auto", "local")  # as Ray's addresses


class Import(NamedTuple):
    """An import is a dotted `path`, with the configuration's `key` that holds it."""

    key: str
    path: str

    @property
    def module(self) -> str:
        return self.path.rpartition(".")[0]


def imports_of(config: Config) -> list[Import]:
    """Return all that a run would import by name, other than faircfl's own parts."""
    entries = {group: getattr(config, group) for group in PLUGIN_GROUPS}
    # An entry with `GIVEN` is never imported: only the object itself can stand for it.
    found = [
        Import(group, str(entry.get("_target_")))
        for group, entry in entries.items()
        if GIVEN not in entry
    ]
    found += [Import("metrics", path) for path in config.metrics]
    # A callback without a dot is a built-in's short name, or is refused as unknown.
    found += [Import("callbacks", path) for path in config.callbacks if "." in path]
    return [each for each in found if not _is_built_in(each)]


def remote_cluster(config: Config) -> str | None:
    """Return the address of another machine's Ray cluster. Ray unpickles what a cluster sends."""
    return None if config.engine.address in _ON_THIS_MACHINE else config.engine.address


def is_in_api(path: str) -> bool:
    """Return whether a dotted path is `faircfl.NAME`, for a name of the public API."""
    package, _, name = path.partition(".")
    return package == "faircfl" and name in dir(faircfl)


def _is_built_in(named: Import) -> bool:
    if named.key == "data":
        return is_public(named.path) or is_users_own(named.path)
    if not is_in_api(named.path) or named.key not in _BASES:
        return False
    part = getattr(faircfl, named.path.partition(".")[2])
    return isinstance(part, type) and issubclass(part, getattr(faircfl, _BASES[named.key]))
