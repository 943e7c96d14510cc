"""This module builds a method, selector, model or data set from its `_target_` and options.

The target is a dataclass. Its fields are the options, and their types are checked.
"""

import dataclasses
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from faircfl.config.objects import GIVEN, plain_options, python_resume_call, unstorable_fields
from faircfl.config.schema import Config, Plugin
from faircfl.config.search import add_to_sys_path, require_found_in
from faircfl.config.validation import as_user_error, unknown_name_error
from faircfl.core.errors import UserError

# An option of one of these types is text, even if it looks like a number.
TEXT_TYPES = (str, str | None)
NAME_LIST_TYPES = (tuple[str, ...], tuple[str, ...] | None, list[str], list[str] | None)
ONE_OR_MORE_NAMES = str | tuple[str, ...] | None


def load(config: Config, group: str) -> Any:
    """Return the run's method, selector, model or data set, as `group` says."""
    plugin, given = getattr(config, group), config.objects.get(group)
    if given is not None:
        add_to_sys_path(config.plugin_path)
        return build(group, plugin, given if GIVEN in plugin else None)
    if GIVEN in plugin:
        raise UserError(
            f"this run's {group} was a Python object, which its folder cannot hold. "
            f"Pass it again, as in {python_resume_call(config)}"
        )
    return load_entry(group, plugin, config.plugin_path)


def load_objects(config: Config) -> dict[str, Any]:
    """Return, by group, the parts that were given as Python objects and that clients need."""
    return {group: load(config, group) for group in config.objects if group != "strategy"}


def load_entry(group: str, plugin: Plugin, folders: Sequence[str]) -> Any:
    """Build the class that a group's entry names, looking for its module in `folders` too."""
    add_to_sys_path(folders)
    built = build(group, plugin)
    require_found_in(plugin["_target_"], folders)
    return built


def build(group: str, plugin: Plugin, given: object = None) -> Any:
    """Check an entry's options, and return an instance of its class with them.

    Args:
        group: the entry's group, for messages.
        plugin: the entry.
        given: the object that the entry describes. It supplies the class, and the fields that an
            entry cannot hold. If it is no dataclass, it is returned as it is.
    """
    target = locate(group, plugin) if given is None else type(given)
    fields, options = fields_of(target), options_of(plugin)
    for key, value in options.items():
        if key not in fields:
            raise unknown_name_error("key", f"{group}.{key}", fields)
        kind = fields[key].type
        if kind == ONE_OR_MORE_NAMES:
            kind = list[str] if isinstance(value, list | tuple) else str
        if kind in TEXT_TYPES:
            options[key] = _as_name(value)
        elif kind in NAME_LIST_TYPES and value is not None:
            names = value if isinstance(value, list | tuple) else [value]
            options[key] = [_as_name(name) for name in names]
    if not dataclasses.is_dataclass(target):
        return given
    # pydantic accepts no `config` for a bare dataclass, but passes that of a union on to it.
    union: Any = target | None
    adapter = TypeAdapter(union, config=ConfigDict(arbitrary_types_allowed=True))
    try:
        return adapter.validate_python(unstorable_fields(given) | options)
    except ValidationError as error:
        raise as_user_error(error, group) from None


def options_of(plugin: Plugin) -> dict[str, Any]:
    """Return the keys of an entry that are arguments of its class."""
    return {key: value for key, value in plugin.items() if key not in ("name", "_target_", GIVEN)}


def fields_of(target: type) -> dict[str, dataclasses.Field[Any]]:
    """Return a class's options by name. Only a dataclass has any."""
    if not dataclasses.is_dataclass(target):
        return {}
    return {field.name: field for field in dataclasses.fields(target) if field.init}


def defaults_of(target: type) -> dict[str, Any]:
    """Return the default of each of a class's options, where it has one that JSON can hold."""
    defaults = {
        name: field.default_factory() if callable(field.default_factory) else field.default
        for name, field in fields_of(target).items()
    }
    return plain_options(defaults)


def locate(group: str, plugin: Plugin) -> type:
    """Import the dataclass that an entry's `_target_` names."""
    path = str(plugin.get("_target_"))
    target = import_object(path, f"{group}._target_")
    if not (isinstance(target, type) and dataclasses.is_dataclass(target)):
        raise UserError(f"{group}._target_ is {path}, which is not a dataclass")
    return target


def import_object(path: str, key: str) -> Any:
    """Import what a dotted path names. `key` is the setting that holds the path, for messages."""
    module, _, name = path.rpartition(".")
    try:
        return getattr(import_module(module), name)
    except Exception as error:  # the user's module may raise anything
        raise UserError(f"{key} is {path}, which cannot be imported: {error}") from error


def _as_name(value: object) -> object:
    """Turn a number back into text, since YAML reads a column named 2024 as one."""
    return str(value) if type(value) in (int, float) else value
