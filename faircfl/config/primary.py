"""The user's own primary config, as an entry of faircfl's defaults list."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from faircfl.config.objects import plain
from faircfl.config.schema import GROUPS, PLUGIN_GROUPS
from faircfl.core.errors import UserError

# A choice without options or presets, for an entry that no YAML file describes.
BLANK = "_blank"


@dataclass
class Primary:
    """`first` are overrides that the command line's replace: Hydra takes them nowhere else."""

    name: str
    node: dict[str, Any] = field(default_factory=dict)
    first: dict[str, Any] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)


def read_primary(file: Path) -> Primary:
    try:
        tree = OmegaConf.to_container(OmegaConf.load(file))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"cannot read the config {file}: {error}") from None
    if not isinstance(tree, dict):
        raise UserError(f"the config {file} must hold keys and values")
    return _as_entry(str(file), {str(key): value for key, value in tree.items()})


def primary_of(settings: Mapping[str, Any]) -> Primary:
    """A dictionary, or the config of the user's own Hydra app."""
    tree: Any = settings
    if isinstance(settings, DictConfig):
        tree = OmegaConf.to_container(settings, resolve=True)
    try:
        return _as_entry("the settings", plain(dict(tree)))
    except TypeError as error:
        raise UserError(f"in the settings, {error}") from None


def _as_entry(name: str, body: dict[str, Any]) -> Primary:
    primary, choices = Primary(name), {}
    own: list[Any] = []
    for entry in body.pop("defaults", None) or []:
        [(key, choice)] = entry.items() if isinstance(entry, dict) else [(entry, None)]
        *words, group = str(key).split()
        group = group.lstrip("/")
        if group in GROUPS:
            choices[group] = choice
        elif group.startswith("hydra"):
            primary.unused.append(group)
        elif group == "_self_":
            own.append(group)
        elif not group.startswith("preset"):  # faircfl's own list applies the presets
            path = " ".join([*words, f"/{group}"])
            own.append({path: choice} if isinstance(entry, dict) else f"{path}@_here_")
    for group in GROUPS:
        value = body.get(group, {})
        if not isinstance(value, dict):
            choices[group] = body.pop(group)
        elif group in PLUGIN_GROUPS and "_target_" in value:
            choices.setdefault(group, BLANK)
        elif "name" in value:
            choices.setdefault(group, value["name"])
    hydra = dict(body.pop("hydra", None) or {})
    first = {"hydra.searchpath": hydra.pop("searchpath", None)}
    first |= {group: choices.pop(group, None) for group in ("experiment", "control")}
    primary.first = {key: value for key, value in first.items() if value}
    primary.unused += [f"hydra.{key}" for key in hydra]
    own += [] if "_self_" in own else ["_self_"]
    own += [{f"override /{group}": choice} for group, choice in choices.items() if choice]
    primary.node = body | {"defaults": own}
    return primary
