"""Building a method, selector, model or data set from its `_target_` and options."""

import dataclasses
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from faircfl.config.objects import GIVEN, hidden_fields, not_given, plain_options
from faircfl.config.schema import Config, Plugin
from faircfl.config.search import require_found_in, search_in
from faircfl.config.validation import explain, unknown
from faircfl.core.errors import UserError

TEXT = (str, str | None)
NAMES = (tuple[str, ...], tuple[str, ...] | None, list[str], list[str] | None)


def load(config: Config, group: str) -> Any:
    """Return the run's method, selector, model or data set, as `group` says."""
    plugin, given = getattr(config, group), config.objects.get(group)
    if given is None:
        if GIVEN in plugin:
            raise not_given(config, group)
        return load_entry(group, plugin, config.plugin_path)
    search_in(config.plugin_path)
    return build(group, plugin, given if GIVEN in plugin else None)


def load_objects(config: Config) -> dict[str, Any]:
    """Return, by group, the parts that were given as Python objects and that clients need."""
    return {group: load(config, group) for group in config.objects if group != "strategy"}


def load_entry(group: str, plugin: Plugin, folders: Sequence[str]) -> Any:
    """Build the class that a group's entry names, looking for its module in `folders` too."""
    search_in(folders)
    built = build(group, plugin)
    require_found_in(plugin["_target_"], folders)
    return built


def build(group: str, plugin: Plugin, given: object = None) -> Any:
    """The target is a dataclass, and its fields' types are the schema of its options.

    `given` supplies the class and any fields that `plugin` could not describe.
    """
    target = locate(group, plugin) if given is None else type(given)
    fields, options = fields_of(target), options_of(plugin)
    for key, value in options.items():
        if key not in fields:
            raise unknown("key", f"{group}.{key}", fields)
        if fields[key].type in TEXT:
            options[key] = _as_name(value)
        elif fields[key].type in NAMES and value is not None:
            options[key] = [*map(_as_name, value if isinstance(value, list | tuple) else [value])]
    if not dataclasses.is_dataclass(target):
        return given
    # A dataclass takes its settings from the type around it.
    form: Any = target | None
    adapter = TypeAdapter(form, config=ConfigDict(arbitrary_types_allowed=True))
    try:
        return adapter.validate_python(hidden_fields(given) | options)
    except ValidationError as error:
        raise explain(error, group) from None


def _as_name(value: object) -> object:
    """YAML reads a column named 2024 as a number."""
    return str(value) if type(value) in (int, float) else value


def options_of(plugin: Plugin) -> dict[str, Any]:
    return {key: value for key, value in plugin.items() if key not in ("name", "_target_", GIVEN)}


def fields_of(target: type) -> dict[str, dataclasses.Field[Any]]:
    fields = dataclasses.fields(target) if dataclasses.is_dataclass(target) else ()
    return {field.name: field for field in fields if field.init}


def defaults_of(target: type) -> dict[str, Any]:
    return plain_options(
        {
            name: field.default_factory() if callable(field.default_factory) else field.default
            for name, field in fields_of(target).items()
        }
    )


def locate(group: str, plugin: Plugin) -> type:
    path = str(plugin.get("_target_"))
    target = imported(path, f"{group}._target_")
    if not (isinstance(target, type) and dataclasses.is_dataclass(target)):
        raise UserError(f"{group}._target_ is {path}, which is not a dataclass")
    return target


def imported(path: str, key: str) -> Any:
    module, _, name = path.rpartition(".")
    try:
        return getattr(import_module(module), name)
    except Exception as error:  # the user's module may raise anything
        raise UserError(f"{key} is {path}, which cannot be imported: {error}") from error
