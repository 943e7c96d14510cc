"""From overrides to one resolved, validated configuration."""

import threading
import uuid
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import hydra
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from conf.errors import UserError
from conf.overrides import parse
from conf.schema import Config
from conf.validation import explain, unknown

FOLDER = Path(__file__).resolve().parent
PLUGIN_GROUPS = ("data", "model", "method", "strategy")
GROUPS = (*PLUGIN_GROUPS, "scenario", "engine", "experiment", "control")
# Keys that say how a run is carried out, not what it is. They may change when it resumes.
OPERATIONAL = ("output", "device", "threads", "workers", "engine", "faults")
# The choices that make each control what it is.
CONTROLS = {
    "frozen": {"method": "frozen"},
    "joint": {"method": "joint"},
    "no_replay": {"method": "fedcil"},
    "no_consistency": {"method": "fedcil"},
    "majority": {"method": "majority"},
    "alone": {},
    "round_robin": {"strategy": "round_robin"},
    "everyone": {"strategy": "everyone"},
}

_HYDRA = threading.Lock()  # Hydra keeps its state in globals


def compose(overrides: Sequence[str] = ()) -> Config:
    tree = compose_tree(overrides)
    del tree["sweeps"]
    data, root = tree["data"], tree.pop("data_root")
    if root is not None and data.get("path") is None and data["name"] != "digits":
        data["path"] = Path(str(root), data["name"])
    for section, key in ((data, "path"), (tree["scenario"], "trace")):
        if section.get(key) is not None:
            section[key] = absolute(section[key])
    if data.get("encoder") and Path(str(data["encoder"])).expanduser().is_dir():
        data["encoder"] = absolute(data["encoder"])
    tree["output"] = absolute(tree["output"] or new_folder(data["name"], tree["method"]["name"]))
    return validate(tree)


def compose_tree(overrides: Sequence[str]) -> dict[str, Any]:
    """The resolved YAML, with the name of each group's choice."""
    parsed = parse(overrides)
    for override in parsed:
        if (
            override.key_or_group in GROUPS
            and override.input_line == f"{override.key_or_group}=null"
        ):
            raise UserError(f"{override.key_or_group} needs a choice, not null")
        if override.is_sweep_override():
            raise UserError(f"{override.input_line} has several values; use `faircfl run -m`")
    try:
        node = _hydra(parsed)
        choices = node.hydra.runtime.choices
        keys = [str(key) for key in node if key != "hydra"]
        tree: Any = OmegaConf.to_container(OmegaConf.masked_copy(node, keys), resolve=True)
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        raise unknown(group or "configuration", name, error.options or ()) from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise _unknown_key(parsed) or UserError(str(error).strip()) from None
    for group, needed in CONTROLS.get(choices["control"], {}).items():
        if choices[group] != needed:
            raise UserError(
                f"control={choices['control']} is a run of {group}={needed}, not {choices[group]}"
            )
    for group in PLUGIN_GROUPS:
        tree[group] = {"name": choices[group]} | tree.get(group, {})
    for group in ("experiment", "control"):
        tree[group] = None if choices[group] == "none" else choices[group]
    return tree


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
    return validate(tree)


def new_folder(*words: str) -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    return Path("runs", "-".join([stamp, *words, uuid.uuid4().hex[:4]]))


def absolute(path: object) -> str:
    try:
        return str(Path(str(path)).expanduser().resolve())
    except RuntimeError as error:
        raise UserError(f"cannot find {path}: {error}") from None


def _hydra(overrides: Sequence[Override]) -> DictConfig:
    with _HYDRA, hydra.initialize_config_dir(str(FOLDER), version_base="1.3"):
        lines = [str(override.input_line) for override in overrides]
        return hydra.compose("config", lines, return_hydra_config=True)


def _unknown_key(overrides: Sequence[Override]) -> UserError | None:
    """Hydra says that a key is missing, but not which keys there are."""
    choices = [o for o in overrides if o.key_or_group in (*GROUPS, "hydra.searchpath")]
    try:
        tree = OmegaConf.to_container(_hydra(choices))
    except (HydraException, ValueError):
        return None
    for override in overrides:
        if override in choices or override.is_add() or override.is_force_add():
            continue
        node: Any = tree
        for step in override.key_or_group.split("."):
            known = {*node, *(GROUPS if node is tree else ())} if isinstance(node, dict) else set()
            if step not in known:
                return unknown("key", override.key_or_group, known - {"hydra"})
            node = node.get(step)
    return None
