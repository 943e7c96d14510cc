"""This module gives each key its value: the default, then what the YAML says, then any override."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import MISSING, DictConfig, OmegaConf

from faircfl.config import plugins
from faircfl.config.choices import ChosenFiles
from faircfl.config.objects import describe, public_name
from faircfl.config.overrides import PATH_KEYS, as_names, as_text, by_key, for_shell, single_value
from faircfl.config.schema import PLUGIN_GROUPS, Config
from faircfl.config.schema_roles import fill_roles
from faircfl.config.search import add_to_sys_path, folders_of_modules, name_clash_for
from faircfl.config.validation import unknown_name_error
from faircfl.core.errors import UserError

# These keys of conf/config.yaml steer composing, and are no part of a `Config`.
COMPOSING_KEYS = ("sweeps", "primary_metric", "data_root", "config_file")
# `--show` prints these beside the configuration, and its output may be given back as a config.
SHOWN_KEYS = ("notices", "to_fit")
TOP_LEVEL_KEYS = {*Config.model_fields, *COMPOSING_KEYS, *SHOWN_KEYS}
NAME_LISTS = ("plugin_path", "metrics", "callbacks")  # the keys whose value is a list of names


def merged_values(chosen: ChosenFiles, objects: dict[str, Any]) -> DictConfig:
    """Return the value of every key, with its interpolations not yet resolved.

    Args:
        chosen: the merged YAML files, and the overrides that are still to be applied.
        objects: by group, a Python object whose fields take the place of its class's defaults.
    """
    overrides = by_key(chosen.key_overrides)
    _search_plugin_path(chosen, overrides)

    defaults = Config.model_construct().model_dump()
    defaults["engine"] = {"nodes": None} if chosen.choices["engine"] == "ray" else {}
    types: dict[str, object] = {}  # by key; the type decides how an override's text is read
    for group in PLUGIN_GROUPS:
        if not isinstance(chosen.tree.get(group, {}), dict):
            raise UserError(f"in a group's file, choose with `defaults: [override /{group}: NAME]`")
        if group in objects:
            target = type(objects[group])
            defaults[group] = describe(group, objects[group])
        else:
            target = _chosen_class(group, chosen, overrides.get(f"{group}._target_"))
            defaults[group] = plugins.defaults_of(target)
        for option, field in plugins.fields_of(target).items():
            types[f"{group}.{option}"] = field.type
    types |= dict.fromkeys(PATH_KEYS, str)
    types |= dict.fromkeys((*NAME_LISTS, "scenario.class_order", "scenario.held_out"), list[str])

    values: Any = OmegaConf.merge(defaults, chosen.tree)
    for key in _mandatory_keys(chosen.tree):  # merging has put the default in their place
        OmegaConf.update(values, key, MISSING)
    for override in chosen.key_overrides:
        _apply(override, _value_of(override, types.get(override.key_or_group)), values)
    fill_roles(values["data"])
    return values


def preset_notices(chosen: ChosenFiles, values: DictConfig) -> list[str]:
    """Return a notice for each preset, which lists those of its values that nothing replaced."""
    written: Any = OmegaConf.to_container(values)
    resolved: Any = OmegaConf.to_container(values, resolve=True)
    notices = []
    for name, (section, preset_values) in sorted(chosen.presets.items()):
        words = []
        for key, preset_value in preset_values.items():
            value = resolved[section].get(key)
            if written[section].get(key) == preset_value and value is not None:
                text = value if isinstance(value, str) else json.dumps(value)
                words.append(f"{section}.{key}={text}")
        if "defaults" in preset_values:
            words.append("and what its defaults list brings")
        if words:
            notices.append(f"preset {name}: {' '.join(words)}")
    return notices


def set_method_options(
    values: DictConfig, chosen: ChosenFiles, objects: dict[str, Any]
) -> frozenset[str]:
    """Return the method's options that the user has set, given the `merged_values`.

    An override always counts. A file or an object may hold every option, as the output of `--show`
    does, so there one counts only if its value is neither its default nor a preset's.
    """
    written: Any = OmegaConf.to_container(values["method"])
    target = (
        type(objects["method"])
        if "method" in objects
        else plugins.locate("method", values["method"])
    )
    presets = [each.values for each in chosen.presets.values() if each.section == "method"]
    sources = [plugins.defaults_of(target), *presets]
    overridden = by_key(chosen.key_overrides)
    return frozenset(
        option
        for option, value in plugins.options_of(written).items()
        if f"method.{option}" in overridden
        or not any(option in source and source[option] == value for source in sources)
    )


def _search_plugin_path(chosen: ChosenFiles, overrides: Mapping[str, Override]) -> None:
    """Make the modules in `plugin_path` importable, since their classes hold the defaults."""
    overridden = as_names(overrides["plugin_path"]) if "plugin_path" in overrides else None
    folders = overridden or chosen.tree.get("plugin_path")
    if isinstance(folders, list):
        add_to_sys_path(map(str, folders))


def _chosen_class(group: str, chosen: ChosenFiles, target_override: Override | None) -> type:
    """Import the class that a group's `_target_` names, in its file or in an override."""
    overridden = single_value(target_override) if target_override else None
    path = str(overridden or chosen.tree.get(group, {}).get("_target_"))
    if name := public_name(path):
        raise UserError(f"{group}._target_ is {path}, a path inside faircfl; write {name}")
    add_to_sys_path(folders_of_modules([path], chosen.folders))
    try:
        return plugins.locate(group, {"_target_": path})
    except UserError as error:
        raise name_clash_for(path, chosen.folders) or error from None


def _mandatory_keys(tree: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the dotted keys that a file leaves as `???`, for the user to set."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _mandatory_keys(value, f"{prefix}{key}.")
        elif value == MISSING:
            yield f"{prefix}{key}"


def _value_of(override: Override, key_type: object) -> object:
    """Return an override's value. Text and names stay as they were typed."""
    if key_type in plugins.TEXT_TYPES:
        return as_text(override)
    if key_type in plugins.NAME_LIST_TYPES:
        return as_names(override)
    if key_type == plugins.ONE_OR_MORE_NAMES:
        return as_names(override) if isinstance(override.value(), list) else as_text(override)
    return single_value(override)


def _apply(override: Override, value: object, values: DictConfig) -> None:
    """Set, add (`+KEY`) or remove (`~KEY`) the key of one override."""
    key = override.key_or_group
    section, _, leaf = key.rpartition(".")
    parent = OmegaConf.select(values, section) if section else values
    if override.is_delete() and key in TOP_LEVEL_KEYS:
        raise UserError(f"{key} cannot be removed")
    if section in PLUGIN_GROUPS:
        # Its options are checked later against its class, which knows those without a default too.
        if leaf == "name":
            raise UserError(f"{key} only labels a run; write {for_shell(section, value)}")
    elif not (override.is_add() or override.is_force_add()):
        _require_key(key, parent)
    if override.is_delete():
        removed = parent.pop(leaf, None)
        if value not in (None, removed):
            raise UserError(f"{key} does not have the value that {override.input_line} removes")
    else:
        OmegaConf.update(values, key, value, force_add=True)


def _require_key(key: str, parent: object) -> None:
    """Refuse a key that does not exist. `parent` is the value of the section that it names."""
    section, _, leaf = key.rpartition(".")
    if not OmegaConf.is_config(parent):
        raise unknown_name_error("key", section, () if "." in section else TOP_LEVEL_KEYS)
    if isinstance(parent, DictConfig) and leaf not in list(parent):
        raise unknown_name_error("key", key, map(str, parent) if section else TOP_LEVEL_KEYS)
