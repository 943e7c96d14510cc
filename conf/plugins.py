"""Building a method, selector, model or data set from its `_target_` and options."""

import dataclasses
from importlib import import_module
from typing import Any

from pydantic import TypeAdapter, ValidationError

from conf.errors import UserError
from conf.schema import Plugin
from conf.validation import explain, unknown


def build(group: str, plugin: Plugin) -> Any:
    """The target is a dataclass, and its fields' types are the schema of its options."""
    options = {key: value for key, value in plugin.items() if key not in ("name", "_target_")}
    target = _locate(group, str(plugin.get("_target_")))
    fields = {field.name: field for field in dataclasses.fields(target)}
    for key, value in options.items():
        if key not in fields:
            raise unknown("key", f"{group}.{key}", fields)
        # The command line reads a column named 2024 as a number.
        if fields[key].type in (str, str | None) and type(value) in (int, float):
            options[key] = str(value)
    try:
        return TypeAdapter(target).validate_python(options)
    except ValidationError as error:
        raise explain(error, group) from None


def _locate(group: str, path: str) -> type:
    module, _, name = path.rpartition(".")
    try:
        target = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{group}._target_ is {path}, which cannot be imported: {error}") from None
    if not (isinstance(target, type) and dataclasses.is_dataclass(target)):
        raise UserError(f"{group}._target_ is {path}, which is not a dataclass")
    return target
