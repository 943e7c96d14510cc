"""This module describes a Python object as a configuration's entry, so that a run can store it.

`faircfl.run(method=Mine(mu=0.1))` stores `{"_target_": "mine.Mine", "mu": 0.1}`. If that is not
enough to rebuild the object, the entry is marked with `GIVEN`, and a resume must pass it again.
"""

import dataclasses
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
from omegaconf import DictConfig, ListConfig

import faircfl
from faircfl.config.schema import PLUGIN_GROUPS, Config, Plugin
from faircfl.core.errors import UserError
from faircfl.core.places import PACKAGES

# This key marks an entry that only its object can rebuild. It holds the object's `fingerprint`,
# or True if it has none.
GIVEN = "_given_"


def describe(group: str, given: object) -> Plugin:
    """Return the entry, with `_target_` and options, for the object that was given for a group."""
    if isinstance(given, type):
        raise UserError(f"{group} takes an object, not its class: write {given.__name__}()")
    _require_only_fields(given)
    entry = {"_target_": stable_name(type(given)), **plain_options(_field_values(given))}
    if not _can_be_rebuilt(given):
        entry[GIVEN] = getattr(given, "fingerprint", True)
    return entry


def stable_name(kind: type) -> str:
    """Return the name under which a run stores a class.

    A built-in class goes by its name in the public API, which stays when its module moves.
    """
    is_ours = kind.__module__.partition(".")[0] in PACKAGES
    if is_ours and getattr(faircfl, kind.__name__, None) is kind:
        return f"faircfl.{kind.__name__}"
    return f"{kind.__module__}.{kind.__name__}"


def public_name(path: str) -> str | None:
    """Return `faircfl.NAME` if a dotted path reaches into our packages for a public name."""
    package, name = path.partition(".")[0], path.rpartition(".")[2]
    return f"faircfl.{name}" if package in PACKAGES and name in dir(faircfl) else None


def plain(value: Any) -> Any:
    """Return a value as JSON would hold it, or raise `TypeError` if JSON cannot."""
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, PurePath):
        value = str(value)
    if type(value) in (list, tuple, ListConfig):
        return [plain(item) for item in value]
    if isinstance(value, dict | DictConfig) and all(isinstance(key, str) for key in value):
        return {key: plain(item) for key, item in value.items()}
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise TypeError(f"{value!r:.60} is not a number, text, or a list or dictionary of them")


def plain_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the values that JSON can hold, in that form."""
    options = {}
    for name, value in values.items():
        with suppress(TypeError):
            options[name] = plain(value)
    return options


def unstorable_fields(given: object) -> dict[str, Any]:
    """Return an object's fields that JSON cannot hold, such as arrays and functions."""
    values = _field_values(given)
    storable = plain_options(values)
    return {name: value for name, value in values.items() if name not in storable}


def with_checked_objects(config: Config, **objects: object) -> Config:
    """Return a stored configuration with these objects, which must be those that it began with.

    Each keyword is a group. An object of None counts as not given.
    """
    objects = {group: given for group, given in objects.items() if given is not None}
    for group, given in objects.items():
        stored, entry = getattr(config, group), describe(group, given)
        if entry["_target_"] != stored["_target_"]:
            raise UserError(f"this run's {group} is {stored['_target_']}, not {entry['_target_']}")
        if entry.get(GIVEN) != stored.get(GIVEN):
            raise UserError(f"this {group} differs from the {group} that the run began with")
    return config.with_objects(objects)


def python_resume_call(config: Config) -> str | None:
    """Return the Python call that resumes this run, or None if `faircfl resume` can."""
    needed = [f"{group}=..." for group in PLUGIN_GROUPS if GIVEN in getattr(config, group)]
    call = f"faircfl.resume({', '.join([repr(config.output), *needed])})"
    if any(path.startswith("__main__.") for path in (*config.metrics, *config.callbacks)):
        return f"{call}, in the program that defines its metrics"
    return call if needed else None


def _field_values(given: object) -> dict[str, Any]:
    """Return the arguments that would make this dataclass again. Any other object has none."""
    if not dataclasses.is_dataclass(given):
        return {}
    fields = dataclasses.fields(given)
    return {field.name: getattr(given, field.name) for field in fields if field.init}


def _require_only_fields(given: object) -> None:
    """Refuse a dataclass with an attribute that rebuilding it from its fields would lose."""
    if not dataclasses.is_dataclass(given) or hasattr(given, "__post_init__"):
        return
    kind = type(given)
    others = getattr(given, "__dict__", {}).keys() - _field_values(given).keys()
    lost = [name for name in others if not isinstance(getattr(kind, name, None), cached_property)]
    if lost:
        raise UserError(
            f"{min(lost)} is not a field of {kind.__name__}; declare it in the class, with its "
            "type, under @dataclass(frozen=True)"
        )


def _can_be_rebuilt(given: object) -> bool:
    """Return whether another process could import the object's class and give it its fields."""
    kind = type(given)
    module = sys.modules.get(kind.__module__)
    is_importable = kind.__module__ != "__main__" and getattr(module, kind.__name__, None) is kind
    return is_importable and dataclasses.is_dataclass(given) and not unstorable_fields(given)
