"""Each key's value: its class's default, then what the YAML says, then the overrides."""

import json
from collections.abc import Iterator
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import MISSING, DictConfig, OmegaConf

from faircfl.config import plugins
from faircfl.config.choices import Chosen
from faircfl.config.objects import describe
from faircfl.config.overrides import PATHS, as_names, as_text, for_shell, single_value
from faircfl.config.schema import PLUGIN_GROUPS, Config
from faircfl.config.search import find_modules, hidden_module, search_in
from faircfl.config.validation import unknown
from faircfl.core.errors import UserError

# The keys of conf/config.yaml that only composing uses.
SPENT = ("sweeps", "data_root", "config_file")
# `--show` prints these beside the configuration, and its output may be given back as a config.
SHOWN = ("notices", "to_fit")
KEYS = {*Config.model_fields, *SPENT, *SHOWN}


def filled(chosen: Chosen, objects: dict[str, Any]) -> DictConfig:
    given = {override.key_or_group: override for override in chosen.rest}
    folders = as_names(given["plugin_path"]) if "plugin_path" in given else None
    folders = folders or chosen.tree.get("plugin_path")
    search_in(map(str, folders) if isinstance(folders, list) else ())
    defaults = Config.model_construct().model_dump()
    defaults["engine"] = {"nodes": None} if chosen.choices["engine"] == "ray" else {}
    types: dict[str, object] = dict.fromkeys(PATHS, str)
    types |= dict.fromkeys(("plugin_path", "metrics", "callbacks"), list[str])
    for group in PLUGIN_GROUPS:
        if not isinstance(chosen.tree.get(group, {}), dict):
            raise UserError(f"in a group's file, choose with `defaults: [override /{group}: NAME]`")
        if group in objects:
            kind, defaults[group] = type(objects[group]), describe(group, objects[group])
        else:
            kind, defaults[group] = _class_defaults(group, given.get(f"{group}._target_"), chosen)
        types = {f"{group}.{key}": f.type for key, f in plugins.fields_of(kind).items()} | types
    node: Any = OmegaConf.merge(defaults, chosen.tree)
    for key in _mandatory(chosen.tree):
        OmegaConf.update(node, key, MISSING)
    for override in chosen.rest:
        _apply(override, _value(override, types.get(override.key_or_group)), node)
    return node


def preset_notices(chosen: Chosen, node: DictConfig) -> list[str]:
    """A line for each preset, with those of its values that nothing replaced."""
    written: Any = OmegaConf.to_container(node)
    final: Any = OmegaConf.to_container(node, resolve=True)
    lines = []
    for name, (section, values) in sorted(chosen.presets.items()):
        held = {
            key: final[section].get(key)
            for key in values
            if written[section].get(key) == values[key]
        }
        words = [f"{section}.{key}={_spelled(v)}" for key, v in held.items() if v is not None]
        words += ["and what its defaults list brings"] if "defaults" in values else []
        lines += [f"preset {name}: {' '.join(words)}"] if words else []
    return lines


def _spelled(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _class_defaults(
    group: str, target: Override | None, chosen: Chosen
) -> tuple[type, dict[str, Any]]:
    entry = chosen.tree.get(group, {})
    path = str((target and single_value(target)) or entry.get("_target_"))
    search_in(find_modules([path], chosen.folders))
    try:
        kind = plugins.locate(group, {"_target_": path})
    except UserError as error:
        raise hidden_module(path, chosen.folders) or error from None
    defaults = plugins.defaults_of(kind)
    # A class that takes a built-in one's place keeps its values, as if the file held them.
    if (base := chosen.bases.get(group, path)) != path:
        inherited = plugins.defaults_of(plugins.locate(group, {"_target_": base}))
        defaults |= {key: inherited[key] for key in inherited.keys() & defaults.keys()}
    return kind, defaults


def _mandatory(tree: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """The keys that a file leaves as ???, which a default must not fill in unsaid."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _mandatory(value, f"{prefix}{key}.")
        elif value == MISSING:
            yield f"{prefix}{key}"


def _value(override: Override, kind: object) -> object:
    if kind in plugins.TEXT:
        return as_text(override)
    return as_names(override) if kind in plugins.NAMES else single_value(override)


def _apply(override: Override, value: object, node: DictConfig) -> None:
    key = override.key_or_group
    section, _, leaf = key.rpartition(".")
    parent = OmegaConf.select(node, section) if section else node
    is_added = override.is_add() or override.is_force_add()
    if override.is_delete() and key in KEYS:
        raise UserError(f"{key} cannot be removed")
    if section in PLUGIN_GROUPS and leaf == "name" and not is_added:
        raise UserError(f"{key} only labels a run; write {for_shell(section, value)}")
    # A plug-in's options are checked against its class, which knows those without a default too.
    if section not in PLUGIN_GROUPS and not is_added:
        if not OmegaConf.is_config(parent):
            raise unknown("key", section, () if "." in section else KEYS)
        if isinstance(parent, DictConfig) and leaf not in list(parent):
            raise unknown("key", key, map(str, parent) if section else KEYS)
    if override.is_delete():
        if value not in (None, parent.pop(leaf, None)):
            raise UserError(f"{key} does not have the value that {override.input_line} removes")
    else:
        OmegaConf.update(node, key, value, force_add=True)
