"""This module turns overrides into one resolved and validated configuration.

On the way there the configuration is a tree: a nested dictionary that has not been validated.
"""

import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from faircfl.config import plugins
from faircfl.config.choices import built_in_name, choose_files, unread_file_notices
from faircfl.config.controls import CONTROLS
from faircfl.config.limits import check_limits
from faircfl.config.objects import GIVEN
from faircfl.config.overrides import as_names, as_text, by_key, parse
from faircfl.config.plan import RunPlan
from faircfl.config.primary import BLANK, PRIMARY, PrimaryConfig
from faircfl.config.schema import GROUPS, OPERATIONAL_KEYS, PLUGIN_GROUPS, Config
from faircfl.config.search import folders_of_modules
from faircfl.config.unset import reconcile_client_counts, share_given_class_order, unset_keys
from faircfl.config.validation import as_user_error, unknown_name_error
from faircfl.config.values import (
    COMPOSING_KEYS,
    NAME_LISTS,
    SHOWN_KEYS,
    TOP_LEVEL_KEYS,
    merged_values,
    preset_notices,
    set_method_options,
)
from faircfl.core.errors import UserError
from faircfl.core.needs_ray import require_ray

# The keys that an override may change when a run resumes. Its folder is where it is.
RESUME_KEYS = (
    *(key for key in OPERATIONAL_KEYS if key != "output"),
    "data.path",
    "data.schema",
    "data.dates",
)


class Draft(NamedTuple):
    """A draft is a resolved tree, with what its `RunPlan` will have under the same names."""

    tree: dict[str, Any]
    notices: list[str]
    to_fit: dict[str, int]
    set_options: frozenset[str]


def compose(
    overrides: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    objects: dict[str, Any] | None = None,
    unknown_options: dict[str, UserError] | None = None,
) -> RunPlan:
    """Return the plan of the new run that these arguments describe.

    Args:
        overrides: Hydra overrides, such as `method=ridge` or `seed=1`.
        settings: a nested dictionary that serves as the primary config.
        objects: by group, a Python object that takes the place of the group's YAML file.
        unknown_options: if this is given, an option that the chosen class lacks is left out, and
            its error is put here by key and not raised. A sweep over methods needs that.

    Raises:
        UserError: if a key, a choice or a value is not valid.
    """
    objects = objects or {}
    tree, notices, to_fit, set_options = _draft(overrides, settings, objects, unknown_options)
    _make_paths_absolute(tree)
    config = validate({key: value for key, value in tree.items() if key not in COMPOSING_KEYS})
    check_limits(config)
    require_engine(config)
    folders = list(dict.fromkeys(map(absolute, config.plugin_path)))
    config = config.model_copy(update={"plugin_path": folders}).with_objects(objects)
    return RunPlan(config, tuple(overrides), tuple(notices), to_fit, set_options=set_options)


def outline(overrides: Sequence[str]) -> dict[str, Any]:
    """Return the tree of a configuration that is not complete yet, as that of a sweep is.

    Keys may still be missing (`???`), and options that the chosen classes lack are left out.
    """
    return _draft(overrides, None, {}, unknown_options={}, allow_missing=True).tree


def validate(tree: dict[str, Any]) -> Config:
    """Return a tree as a `Config`, or raise a `UserError` that names each bad key."""
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise as_user_error(error) from None


def amend(config: Config, overrides: Sequence[str]) -> Config:
    """Return a stored run's configuration with new values for some of `RESUME_KEYS`."""
    tree, parsed = config.model_dump(), parse(overrides)
    for override in parsed:
        key, value = override.key_or_group, _value_on_resume(override)
        section, _, leaf = key.partition(".")
        if leaf:
            section_keys = tree[section] if isinstance(tree[section], dict) else ()
            if leaf not in section_keys:
                raise unknown_name_error("key", key, section_keys)
            tree[section][leaf] = value
        elif key == "engine":  # the options of one engine do not pass to another
            tree[key] = dict.fromkeys(tree[key]) | {"name": value}
        else:
            tree[key] = value
    amended, keys = validate(tree), {override.key_or_group for override in parsed}
    check_limits(amended, keys=keys)
    if "plugin_path" in keys:
        folders = [absolute(folder) for folder in amended.plugin_path]
        amended = amended.model_copy(update={"plugin_path": folders})
    return amended.with_objects(config.objects)


def require_engine(config: Config) -> None:
    """Refuse a run whose engine is not installed."""
    if config.engine.name == "ray":
        require_ray("engine=ray", advice="Use engine=local")


def new_folder(*words: str) -> Path:
    """Return a new path under runs/, named after the time and these words."""
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    return Path("runs", "-".join([stamp, *words, uuid.uuid4().hex[:4]]))


def absolute(path: object) -> str:
    """Return a path in full, with `~` expanded and links followed."""
    try:
        return str(Path(str(path)).expanduser().resolve())
    except RuntimeError as error:
        raise UserError(f"cannot find {path}: {error}") from None


def _draft(
    overrides: Sequence[str],
    settings: Mapping[str, Any] | None,
    objects: dict[str, Any],
    unknown_options: dict[str, UserError] | None,
    allow_missing: bool = False,
) -> Draft:
    """Read the overrides and the primary config, and resolve them. Any error is a `UserError`."""
    parsed = parse(overrides)
    _check_group_overrides(parsed, objects)
    file_override = by_key(parsed).get("config_file")
    file = as_text(file_override) if file_override else None
    try:
        primary = _primary_config(file, settings, objects)
        return _resolve(parsed, primary, objects, unknown_options, allow_missing)
    except (UserError, HydraException, OmegaConfBaseException, ValueError, yaml.YAMLError) as error:
        message = str(error).strip()
        if file:
            message += f"\nThe run also reads {file}, which config_file=null leaves out."
        raise UserError(message) from None


def _check_group_overrides(overrides: Sequence[Override], objects: dict[str, Any]) -> None:
    for override in overrides:
        key = override.key_or_group
        if key in GROUPS and override.input_line == f"{key}=null":
            raise UserError(f"{key} needs a choice, not null")
        if key in objects and not isinstance(override.value(), dict):
            raise UserError(f"{key} is given both as an object and as {override.input_line}")


def _primary_config(
    file: str | None, settings: Mapping[str, Any] | None, objects: dict[str, Any]
) -> PrimaryConfig:
    if not file:
        return PrimaryConfig.from_settings(settings) if settings else PrimaryConfig()
    primary = PrimaryConfig.from_file(Path(absolute(file)))
    for group in objects:  # an object is a more deliberate choice than a file in the config folder
        primary.drop_options(group)
    return primary


def _resolve(
    overrides: Sequence[Override],
    primary: PrimaryConfig,
    objects: dict[str, Any],
    unknown_options: dict[str, UserError] | None,
    allow_missing: bool,
) -> Draft:
    """Give every key its value and every group its choice, and collect the notices."""
    notices = []
    chosen = choose_files(overrides, primary, blank_groups=objects)
    if "strategy" in objects and chosen.choices["control"] in CONTROLS:
        objects = {group: given for group, given in objects.items() if group != "strategy"}
        chosen = choose_files(overrides, primary, blank_groups=objects)
        notices.append(f"control={chosen.choices['control']} keeps its own selector")

    values = merged_values(chosen, objects)
    tree: Any = OmegaConf.to_container(values, resolve=True, throw_on_missing=not allow_missing)
    shown = {key: tree.pop(key) for key in SHOWN_KEYS if key in tree}
    _drop_users_keys(tree, primary)
    notices += primary.notices()
    notices += preset_notices(chosen, values)
    notices += unread_file_notices(chosen)

    _name_choices(tree, chosen.choices)
    _check_control(tree)
    unset = unset_keys(tree["scenario"], chosen, shown.get("to_fit", {}))
    reconcile_client_counts(tree, unset)
    share_given_class_order(tree["scenario"], chosen)
    _check_options(tree, objects, unknown_options)
    _extend_plugin_path(tree, chosen.folders)
    to_fit = {key: tree["scenario"][key] for key in unset}
    return Draft(tree, notices, to_fit, set_method_options(values, chosen, objects))


def _drop_users_keys(tree: dict[str, Any], primary: PrimaryConfig) -> None:
    """Remove the keys of the user's own program. One that is close to a key of ours is a typo."""
    for key in sorted(tree.keys() - TOP_LEVEL_KEYS):
        if not primary.may_hold_other_keys or get_close_matches(key, TOP_LEVEL_KEYS, cutoff=0.8):
            raise unknown_name_error("key", key, TOP_LEVEL_KEYS)
        is_interpolated = "${" + key in str(primary.values)
        if not is_interpolated:
            primary.unused.append(key)
        del tree[key]


def _name_choices(tree: dict[str, Any], choices: dict[str, str]) -> None:
    """Write the name of each group's choice into the tree."""
    for group in PLUGIN_GROUPS:
        name, target = choices[group], str(tree[group].get("_target_"))
        if name in (BLANK, PRIMARY):  # it has no file to be named after
            name = built_in_name(group, target) or target.rpartition(".")[2]
        tree[group] = {"name": name} | tree[group]
    for group in ("experiment", "control"):
        tree[group] = None if choices[group] == "none" else choices[group]


def _check_control(tree: dict[str, Any]) -> None:
    """Refuse a control whose defining method or selector has been replaced."""
    control = tree["control"]
    if control not in CONTROLS:
        return
    for group, needed in CONTROLS[control].choices.items():
        name = tree[group]["name"]
        if name != needed:
            raise UserError(f"control={control} is a run of {group}={needed}, not {name}")


def _check_options(
    tree: dict[str, Any], objects: dict[str, Any], unknown_options: dict[str, UserError] | None
) -> None:
    """Refuse each option that its group's class lacks, or move it to `unknown_options`."""
    for group in PLUGIN_GROUPS:
        target = type(objects[group]) if group in objects else plugins.locate(group, tree[group])
        fields = plugins.fields_of(target)
        for option in sorted(plugins.options_of(tree[group]).keys() - fields.keys()):
            error = unknown_name_error("key", f"{group}.{option}", fields)
            if unknown_options is None:
                raise error
            unknown_options[f"{group}.{option}"] = error
            del tree[group][option]


def _extend_plugin_path(tree: dict[str, Any], config_folders: Sequence[Path]) -> None:
    """Record where the user's modules were found, so that workers and resumes find them too."""
    if not all(isinstance(tree.get(key), list) for key in NAME_LISTS):
        return  # validation says what is wrong
    targets = [tree[group]["_target_"] for group in PLUGIN_GROUPS if GIVEN not in tree[group]]
    paths = map(str, [*targets, *tree["metrics"], *tree["callbacks"]])
    tree["plugin_path"] += folders_of_modules(paths, config_folders)


def _make_paths_absolute(tree: dict[str, Any]) -> None:
    """Fill in the default paths, and make each path independent of the current folder."""
    data, scenario = tree["data"], tree["scenario"]
    is_on_disk = data["name"] != "digits" and GIVEN not in data
    if is_on_disk and data.get("path") is None and tree["data_root"] is not None:
        data["path"] = Path(str(tree["data_root"]), data["name"])
    for key in ("path", "schema"):
        if data.get(key) is not None:
            data[key] = absolute(data[key])
    if scenario.get("trace") is not None:
        scenario["trace"] = absolute(scenario["trace"])
    encoder = data.get("encoder")  # a folder, the name of a model on a hub, or `edges`
    if encoder not in (None, "", "edges") and Path(str(encoder)).expanduser().is_dir():
        data["encoder"] = absolute(encoder)
    model = tree["model"]
    checkpoint = model.get("checkpoint") if model["_target_"] == "faircfl.Pretrained" else None
    if checkpoint and Path(str(checkpoint)).expanduser().is_dir():
        model["checkpoint"] = absolute(checkpoint)
    tree["output"] = absolute(tree["output"] or new_folder(data["name"], tree["method"]["name"]))


def _value_on_resume(override: Override) -> object:
    """Return an override's value, or refuse it if its key cannot change when a run resumes."""
    key = override.key_or_group
    if key in ("data.path", "data.schema"):
        return absolute(as_text(override))
    if key not in RESUME_KEYS and key.partition(".")[0] not in RESUME_KEYS:
        allowed = ", ".join(RESUME_KEYS)
        raise UserError(f"{key} cannot change when a run resumes; only these can: {allowed}")
    if key in NAME_LISTS:
        return as_names(override)
    if override.is_sweep_override():
        raise UserError(f"{key} takes one value when a run resumes")
    return override.value()
