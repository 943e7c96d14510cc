"""Describing a Python object as the configuration would, so that a run can store it."""

import dataclasses
import sys
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from pathlib import PurePath
from typing import Any

import numpy as np
from omegaconf import DictConfig, ListConfig

from faircfl.config.schema import PLUGIN_GROUPS, Config, Plugin
from faircfl.core.errors import UserError
from faircfl.core.places import PACKAGES

# Marks an entry that only its object can rebuild. It holds the object's `fingerprint`, if any.
GIVEN = "_given_"


def describe(group: str, given: object) -> Plugin:
    if isinstance(given, type):
        raise UserError(f"{group} takes an object, not its class: write {given.__name__}()")
    kind = type(given)
    if dataclasses.is_dataclass(given) and not hasattr(given, "__post_init__"):
        # It is rebuilt from its fields, which would lose these.
        names = getattr(given, "__dict__", {}).keys() - _fields(given).keys()
        if lost := [n for n in names if not isinstance(getattr(kind, n, None), cached_property)]:
            raise UserError(
                f"{min(lost)} is not a field of {kind.__name__}; declare it in the class, with its "
                "type, under @dataclass(frozen=True)"
            )
    entry = {"_target_": stable_name(kind), **plain_options(_fields(given))}
    module = sys.modules.get(kind.__module__)
    is_importable = kind.__module__ != "__main__" and getattr(module, kind.__name__, None) is kind
    if not (is_importable and dataclasses.is_dataclass(given)) or hidden_fields(given):
        entry[GIVEN] = getattr(given, "fingerprint", True)
    return entry


def hidden_fields(given: object) -> dict[str, Any]:
    """Those that JSON cannot hold, such as arrays and functions."""
    fields = _fields(given)
    return {name: fields[name] for name in fields.keys() - plain_options(fields).keys()}


def plain_options(fields: Mapping[str, Any]) -> dict[str, Any]:
    options = {}
    for name, value in fields.items():
        try:
            options[name] = plain(value)
        except TypeError:
            continue
    return options


def plain(value: Any) -> Any:
    """The value as JSON would hold it, or TypeError."""
    if isinstance(value, np.generic | PurePath):
        value = value.item() if isinstance(value, np.generic) else str(value)
    if type(value) in (list, tuple, ListConfig):
        return [plain(item) for item in value]
    if isinstance(value, dict | DictConfig) and all(isinstance(key, str) for key in value):
        return {key: plain(item) for key, item in value.items()}
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise TypeError(f"{value!r:.60} is not a number, text, or a list or dictionary of them")


def given_again(config: Config, **objects: object) -> Config:
    """A stored configuration with its objects, which must be what the run began with."""
    objects = {group: given for group, given in objects.items() if given is not None}
    for group, given in objects.items():
        stored, entry = getattr(config, group), describe(group, given)
        if entry["_target_"] != stored["_target_"]:
            raise UserError(f"this run's {group} is {stored['_target_']}, not {entry['_target_']}")
        if entry.get(GIVEN) != stored.get(GIVEN):
            raise UserError(f"this {group} differs from the {group} that the run began with")
    return config.with_objects(objects)


def python_resume(config: Config) -> str | None:
    """The call that resumes this run, if the command cannot."""
    needed = [f"{group}=..." for group in PLUGIN_GROUPS if GIVEN in getattr(config, group)]
    call = f"faircfl.resume({', '.join([repr(config.output), *needed])})"
    if any(path.startswith("__main__.") for path in (*config.metrics, *config.callbacks)):
        return f"{call}, in the program that defines its metrics"
    return call if needed else None


def not_given(config: Config, group: str) -> UserError:
    return UserError(
        f"this run's {group} was a Python object, which its folder cannot hold. "
        f"Pass it again, as in {python_resume(config)}"
    )


def _fields(given: object) -> dict[str, Any]:
    fields = dataclasses.fields(given) if dataclasses.is_dataclass(given) else ()
    return {field.name: getattr(given, field.name) for field in fields if field.init}


def stable_name(kind: type) -> str:
    """Return the name under which a run stores a class.

    A built-in class goes by its name in the public API, which stays when its module moves.
    """
    is_ours = kind.__module__.partition(".")[0] in PACKAGES
    if is_ours and getattr(import_module("faircfl"), kind.__name__, None) is kind:
        return f"faircfl.{kind.__name__}"
    return f"{kind.__module__}.{kind.__name__}"
