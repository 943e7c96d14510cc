"""From overrides to one resolved, validated configuration."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from faircfl.config import plugins
from faircfl.config.choices import built_in_name, choose, unread_files
from faircfl.config.controls import CONTROLS
from faircfl.config.limits import check_limits
from faircfl.config.objects import GIVEN
from faircfl.config.overrides import as_names, as_text, parse
from faircfl.config.plan import RunPlan
from faircfl.config.primary import BLANK, PRIMARY, Primary, primary_of, read_primary
from faircfl.config.schema import GROUPS, OPERATIONAL, PLUGIN_GROUPS, Config
from faircfl.config.search import find_modules
from faircfl.config.unset import leave_unset
from faircfl.config.validation import explain, unknown
from faircfl.config.values import KEYS, SHOWN, SPENT, filled, preset_notices
from faircfl.core.errors import UserError


def compose(
    overrides: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    objects: dict[str, Any] | None = None,
    foreign: dict[str, UserError] | None = None,
) -> RunPlan:
    """`settings` stand for a primary config, and `objects` for their groups' YAML files.

    An option that the chosen class lacks is an error, unless `foreign` is there to collect it.
    """
    tree = compose_tree(overrides, settings, objects or {}, foreign)
    data, root = tree["data"], tree["data_root"]
    notices, to_fit = tuple(tree["notices"]), tree["to_fit"]
    tree = {key: value for key, value in tree.items() if key not in (*SPENT, *SHOWN)}
    is_on_disk = data["name"] != "digits" and GIVEN not in data
    if root is not None and is_on_disk and data.get("path") is None:
        data["path"] = Path(str(root), data["name"])
    for section, key in ((data, "path"), (tree["scenario"], "trace")):
        if section.get(key) is not None:
            section[key] = absolute(section[key])
    if (
        data.get("encoder") not in (None, "", "edges")
        and Path(str(data["encoder"])).expanduser().is_dir()
    ):
        data["encoder"] = absolute(data["encoder"])
    tree["output"] = absolute(tree["output"] or new_folder(data["name"], tree["method"]["name"]))
    check_limits(config := validate(tree))
    folders = [*dict.fromkeys(map(absolute, config.plugin_path))]
    config = config.model_copy(update={"plugin_path": folders}).with_objects(objects or {})
    return RunPlan(config, tuple(overrides), notices, to_fit)


def compose_tree(
    overrides: Sequence[str],
    settings: Mapping[str, Any] | None = None,
    objects: dict[str, Any] | None = None,
    foreign: dict[str, UserError] | None = None,
    partly: bool = False,
) -> dict[str, Any]:
    """Every key with its value, and each group's choice. `partly` lets keys stay unset."""
    parsed, objects = parse(overrides), objects or {}
    for override in parsed:
        key = override.key_or_group
        if key in GROUPS and override.input_line == f"{key}=null":
            raise UserError(f"{key} needs a choice, not null")
        if key in objects and not isinstance(override.value(), dict):
            raise UserError(f"{key} is given both as an object and as {override.input_line}")
    file = {override.key_or_group: as_text(override) for override in parsed}.get("config_file")
    try:
        return _tree(parsed, _primary(file, settings, objects), objects, foreign, partly)
    except (UserError, HydraException, OmegaConfBaseException, ValueError, yaml.YAMLError) as error:
        source = f"\nThe run also reads {file}, which config_file=null leaves out." if file else ""
        raise UserError(str(error).strip() + source) from None


def _tree(
    overrides: Sequence[Override],
    primary: Primary,
    objects: dict[str, Any],
    foreign: dict[str, UserError] | None,
    partly: bool,
) -> dict[str, Any]:
    chosen, notices = choose(overrides, primary, objects), []
    if "strategy" in objects and chosen.choices["control"] in CONTROLS:  # as in a sweep
        objects = {group: given for group, given in objects.items() if group != "strategy"}
        chosen = choose(overrides, primary, objects)
        notices.append(f"control={chosen.choices['control']} keeps its own selector")
    node = filled(chosen, objects)
    tree: Any = OmegaConf.to_container(node, resolve=True, throw_on_missing=not partly)
    _drop_own_keys(tree, primary)
    if primary.folder:
        notices.append(f"primary config: {primary.name}")
    if primary.unused:
        notices.append(f"not used from {primary.name}: {', '.join(primary.unused)}")
    tree["notices"] = [*notices, *preset_notices(chosen, node), *unread_files(chosen)]
    _name_choices(tree, chosen.choices)
    leave_unset(tree, chosen.tree, chosen.rest)
    _check_options(tree, objects, foreign)
    if all(isinstance(tree.get(key), list) for key in ("metrics", "callbacks", "plugin_path")):
        targets = [tree[group]["_target_"] for group in PLUGIN_GROUPS if GIVEN not in tree[group]]
        paths = map(str, [*targets, *tree["metrics"], *tree["callbacks"]])
        tree["plugin_path"] += find_modules(paths, chosen.folders)
    return tree


def _primary(file: object, settings: Mapping[str, Any] | None, objects: dict[str, Any]) -> Primary:
    if not file:
        return primary_of(settings) if settings else Primary()
    primary = read_primary(Path(absolute(file)))
    for group in objects:  # an object says more than a file that was lying there
        primary.drop(group)
    return primary


def _drop_own_keys(tree: dict[str, Any], primary: Primary) -> None:
    """A primary config may hold the user's own keys too, but a near miss is a slip."""
    for key in sorted(tree.keys() - KEYS):
        if not primary.is_shared or get_close_matches(key, KEYS, cutoff=0.8):
            raise unknown("key", key, KEYS)
        if "${" + key not in str(primary.values):
            primary.unused.append(key)
        del tree[key]


def _name_choices(tree: dict[str, Any], choices: dict[str, str]) -> None:
    for group in PLUGIN_GROUPS:
        name, target = choices[group], str(tree[group].get("_target_"))
        if name in (BLANK, PRIMARY):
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


def validate(tree: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise explain(error) from None


def amend(config: Config, overrides: Sequence[str]) -> Config:
    """A stored configuration with new values for operational keys, or for where the data is."""
    tree = config.model_dump()
    for override in (parsed := parse(overrides)):
        key = override.key_or_group
        section, _, leaf = key.partition(".")
        if key == "data.path":
            value: object = absolute(as_text(override))
        elif key in ("plugin_path", "callbacks"):
            value = as_names(override)
        elif section not in OPERATIONAL or section == "output":
            free = ", ".join([*OPERATIONAL[1:], "data.path"])
            raise UserError(f"{key} cannot change when a run resumes; only these can: {free}")
        elif override.is_sweep_override():
            raise UserError(f"{key} takes one value when a run resumes")
        else:
            value = override.value()
        if leaf:
            if not isinstance(tree[section], dict) or leaf not in tree[section]:
                raise unknown("key", key, tree[section] if isinstance(tree[section], dict) else ())
            tree[section][leaf] = value
        else:
            tree[key] = dict.fromkeys(tree[key]) | {"name": value} if key == "engine" else value
    check_limits(amended := validate(tree), {override.key_or_group for override in parsed})
    return amended.with_objects(config.objects)


def new_folder(*words: str) -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    return Path("runs", "-".join([stamp, *words, uuid.uuid4().hex[:4]]))


def absolute(path: object) -> str:
    try:
        return str(Path(str(path)).expanduser().resolve())
    except RuntimeError as error:
        raise UserError(f"cannot find {path}: {error}") from None
