"""From overrides to one resolved, validated configuration.

Later wins: the classes' defaults, the YAML that Hydra composes, and the overrides of single keys.
"""

import json
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from faircfl.config import plugins
from faircfl.config.choices import Chosen, built_in_name, choose, config_folder
from faircfl.config.controls import CONTROLS
from faircfl.config.objects import GIVEN, describe
from faircfl.config.overrides import parse
from faircfl.config.primary import BLANK, Primary, primary_of, read_primary
from faircfl.config.schema import GROUPS, OPERATIONAL, PLUGIN_GROUPS, Config
from faircfl.config.search import find_modules, hidden_module, search_in
from faircfl.config.validation import explain, unknown
from faircfl.core.errors import UserError

# Keys that only composing uses.
_SPENT = ("sweeps", "data_root", "config_file")
_KEYS = {*Config.model_fields, *_SPENT}


def compose(
    overrides: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    objects: dict[str, Any] | None = None,
    foreign: dict[str, UserError] | None = None,
) -> Config:
    """`settings` stand for a primary config, and `objects` for their groups' YAML files.

    An option that the chosen class lacks is an error, unless `foreign` is there to collect it.
    """
    tree = compose_tree(overrides, settings, objects or {}, foreign)
    data, (_, root, _) = tree["data"], map(tree.pop, _SPENT)
    if root is not None and data.get("path") is None and data["name"] != "digits":
        data |= {} if GIVEN in data else {"path": Path(str(root), data["name"])}
    for section, key in ((data, "path"), (tree["scenario"], "trace")):
        if section.get(key) is not None:
            section[key] = absolute(section[key])
    if data.get("encoder") and Path(str(data["encoder"])).expanduser().is_dir():
        data["encoder"] = absolute(data["encoder"])
    tree["output"] = absolute(tree["output"] or new_folder(data["name"], tree["method"]["name"]))
    return validate(tree).with_objects(objects or {})


def compose_tree(
    overrides: Sequence[str],
    settings: Mapping[str, Any] | None = None,
    objects: dict[str, Any] | None = None,
    foreign: dict[str, UserError] | None = None,
) -> dict[str, Any]:
    """Every key with its value, and the name of each group's choice."""
    parsed, objects = parse(overrides), objects or {}
    for override in parsed:
        key = override.key_or_group
        if key in GROUPS and override.input_line == f"{key}=null":
            raise UserError(f"{key} needs a choice, not null")
        if key in objects and not isinstance(override.value(), dict):
            raise UserError(f"{key} is given both as an object and as {override.input_line}")
        if override.is_sweep_override():
            raise UserError(f"{override.input_line} has several values; use `faircfl run -m`")
    try:
        return _resolved(parsed, settings, objects, foreign)
    except (HydraException, OmegaConfBaseException, ValueError, yaml.YAMLError) as error:
        raise UserError(str(error).strip()) from None


def _resolved(
    parsed: list[Override],
    settings: Mapping[str, Any] | None,
    objects: dict[str, Any],
    foreign: dict[str, UserError] | None,
) -> dict[str, Any]:
    given: dict[str, Any] = {override.key_or_group: override.value() for override in parsed}
    file = Path(absolute(given["config_file"])) if given.get("config_file") else None
    if file and settings:
        raise UserError(f"there are two primary configs, {file} and the settings; keep one")
    primary = read_primary(file) if file else primary_of(settings) if settings else Primary("")
    search = [*given.get("hydra.searchpath", ()), *primary.first.pop("hydra.searchpath", ())]
    search += [f"file://{file.parent}"] if file else []
    folders = [config_folder(str(location)) for location in search]
    choices = [o for o in parsed if _is_for_hydra(o, folders)]
    lines = [f"{group}={name}" for group, name in primary.first.items() if group not in given]
    lines += [str(o.input_line) for o in choices if o.key_or_group != "hydra.searchpath"]
    lines += [f"{group}={BLANK}" for group in objects]
    lines += [f"hydra.searchpath={json.dumps(search, ensure_ascii=False)}"] if search else []
    chosen = choose(lines, primary.node, folders)

    node = _with_defaults(chosen, given, objects, folders)
    for override in (override for override in parsed if override not in choices):
        _apply(override, node)
    tree: Any = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    for key in sorted(tree.keys() - _KEYS):
        # A primary config may hold the user's own keys too, but a near miss is a slip.
        if not file or get_close_matches(key, _KEYS, cutoff=0.8):
            raise unknown("key", key, _KEYS)
        if f"${{{key}" not in OmegaConf.to_yaml(node):
            primary.unused.append(key)
        del tree[key]
    _name_choices(tree, chosen.choices)
    _check_options(tree, objects, foreign)
    own = [*tree["metrics"], *tree["callbacks"]] if _are_lists(tree) else []
    own += [tree[group]["_target_"] for group in PLUGIN_GROUPS if GIVEN not in tree[group]]
    found = find_modules(map(str, own), folders)
    tree["plugin_path"] = [*dict.fromkeys([*map(absolute, node.plugin_path), *found])]
    tree["notices"] = _presets_that_hold(chosen, node, tree)
    if primary.unused:
        tree["notices"].append(f"not used from {primary.name}: {', '.join(primary.unused)}")
    return tree


def _are_lists(tree: dict[str, Any]) -> bool:
    return all(isinstance(tree[key], list) for key in ("metrics", "callbacks"))


def _is_for_hydra(override: Override, folders: Sequence[Path]) -> bool:
    key = override.key_or_group
    is_group = key in GROUPS or "/" in key or any((folder / key).is_dir() for folder in folders)
    return key.startswith("hydra") or (is_group and not isinstance(override.value(), dict))


def _with_defaults(
    chosen: Chosen, given: dict[str, Any], objects: dict[str, Any], folders: Sequence[Path]
) -> DictConfig:
    defaults = Config.model_construct().model_dump()
    defaults["engine"] = {"nodes": None} if chosen.choices["engine"] == "ray" else {}
    search_in(map(absolute, given.get("plugin_path") or chosen.tree.get("plugin_path", ())))
    for group in PLUGIN_GROUPS:
        if group in objects:
            defaults[group] = describe(group, objects[group])
            continue
        path = str(given.get(f"{group}._target_") or chosen.tree.get(group, {}).get("_target_"))
        search_in(find_modules([path], folders))
        try:
            defaults[group] = plugins.defaults_of(plugins.locate(group, {"_target_": path}))
        except UserError as error:
            raise hidden_module(path, folders) or error from None
        if base := chosen.tree.get(group, {}).get("_defaults_"):
            inherited = plugins.defaults_of(plugins.locate(group, {"_target_": base}))
            defaults[group] |= {key: inherited[key] for key in inherited.keys() & defaults[group]}
    node: Any = OmegaConf.merge(defaults, chosen.tree)
    for group in PLUGIN_GROUPS:
        node[group].pop("_defaults_", None)
    return node


def _apply(override: Override, node: DictConfig) -> None:
    key = override.key_or_group
    section, _, leaf = key.rpartition(".")
    parent = OmegaConf.select(node, section) if section else node
    # A plug-in's options are checked against its class, which knows those without a default too.
    if section not in PLUGIN_GROUPS and not (override.is_add() or override.is_force_add()):
        if not OmegaConf.is_config(parent):
            raise unknown("key", section, _KEYS if "." not in section else ())
        if isinstance(parent, DictConfig) and leaf not in parent.keys():  # noqa: SIM118
            raise unknown("key", key, map(str, parent) if section else _KEYS)
    if override.is_delete():
        parent.pop(leaf, None)
    else:
        OmegaConf.update(node, key, override.value(), force_add=True)


def _name_choices(tree: dict[str, Any], choices: dict[str, str]) -> None:
    for group in PLUGIN_GROUPS:
        name, target = choices[group], str(tree[group].get("_target_"))
        if name == BLANK:
            name = built_in_name(group, target) or target.rpartition(".")[2]
        tree[group] = {"name": name} | tree[group]
    for group in ("experiment", "control"):
        tree[group] = None if choices[group] == "none" else choices[group]
    control = CONTROLS.get(choices["control"])
    for group, needed in control.choices.items() if control else ():
        if (name := tree[group]["name"]) != needed:
            raise UserError(f"control={tree['control']} is a run of {group}={needed}, not {name}")


def _check_options(
    tree: dict[str, Any], objects: dict[str, Any], foreign: dict[str, UserError] | None
) -> None:
    for group in PLUGIN_GROUPS:
        target = type(objects[group]) if group in objects else plugins.locate(group, tree[group])
        fields = plugins.fields_of(target)
        for option in sorted(plugins.options_of(tree[group]).keys() - fields.keys()):
            error = unknown("key", f"{group}.{option}", fields)
            if foreign is None:
                raise error
            foreign[f"{group}.{option}"] = error
            del tree[group][option]


def _presets_that_hold(chosen: Chosen, node: DictConfig, tree: dict[str, Any]) -> list[str]:
    """A line for each preset, with those of its values that nothing replaced."""
    written: Any = OmegaConf.to_container(node)
    lines = []
    for name, values in chosen.presets.items():
        held = []
        for key, value in values.items():
            section, option = key.split(".", 1)
            final = tree[section].get(option)
            if final is not None and written[section].get(option) == value:
                held.append(f"{key}={json.dumps(final) if not isinstance(final, str) else final}")
        lines += [f"preset {name}: {' '.join(held)}"] if held else []
    return lines


def validate(tree: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise explain(error) from None


def amend(config: Config, overrides: Sequence[str]) -> Config:
    """A stored configuration with new values for operational keys, or for where the data is."""
    tree = config.model_dump()
    for override in parse(overrides):
        key, value = override.key_or_group, override.value()
        section, _, leaf = key.partition(".")
        if key == "data.path":
            value = absolute(value)
        elif section not in OPERATIONAL or section == "output":
            free = ", ".join([*OPERATIONAL[1:], "data.path"])
            raise UserError(f"{key} cannot change when a run resumes; only these can: {free}")
        if leaf:
            if not isinstance(tree[section], dict) or leaf not in tree[section]:
                raise unknown("key", key, tree[section] if isinstance(tree[section], dict) else ())
            tree[section][leaf] = value
        else:
            tree[key] = {"name": value} if key == "engine" else value
    return validate(tree).with_objects(config.objects)


def new_folder(*words: str) -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    return Path("runs", "-".join([stamp, *words, uuid.uuid4().hex[:4]]))


def absolute(path: object) -> str:
    try:
        return str(Path(str(path)).expanduser().resolve())
    except RuntimeError as error:
        raise UserError(f"cannot find {path}: {error}") from None
