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
PRIMARY = "_primary"


@dataclass
class Primary:
    name: str = ""
    folder: Path | None = None  # of its file, if it is one
    node: dict[str, Any] = field(default_factory=dict)
    # Groups' entries that it writes out in full. Each becomes a choice, which another can replace.
    entries: dict[str, Any] = field(default_factory=dict)
    first: dict[str, Any] = field(default_factory=dict)  # what Hydra takes only as an override
    unused: list[str] = field(default_factory=list)


def read_primary(file: Path) -> Primary:
    try:
        tree = OmegaConf.to_container(OmegaConf.load(file))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"cannot read the config {file}: {error}") from None
    if not isinstance(tree, dict):
        raise UserError(f"the config {file} must hold keys and values")
    return _as_entry(Primary(str(file), file.parent), {str(k): value for k, value in tree.items()})


def primary_of(settings: Mapping[str, Any]) -> Primary:
    """A dictionary, or the config of the user's own Hydra app."""
    tree: Any = settings
    if isinstance(settings, DictConfig):
        tree = OmegaConf.to_container(settings, resolve=True)
    try:
        return _as_entry(Primary("the settings"), plain(dict(tree)))
    except TypeError as error:
        raise UserError(f"in the settings, {error}") from None


def _as_entry(primary: Primary, body: dict[str, Any]) -> Primary:
    name, hydra = primary.name, body.pop("hydra", None) or {}
    if not isinstance(hydra, dict):
        raise UserError(f"in {name}, hydra must hold keys and values")
    choices, own = _sorted_defaults(body.pop("defaults", None) or [], primary)
    for group in body.keys() & GROUPS:
        value = body[group]
        if value is None or isinstance(value, str):
            choices[group] = body.pop(group)
        elif not isinstance(value, dict):
            raise UserError(f"in {name}, {group} must name one choice, or hold its options")
        elif group in PLUGIN_GROUPS and "_target_" in value and group not in choices:
            choices[group], primary.entries[group] = PRIMARY, body.pop(group)
        elif "name" in value:
            choices[group] = value.pop("name")
    first = {"hydra.searchpath": hydra.pop("searchpath", None)}
    first |= {group: choices.pop(group, None) for group in ("experiment", "control")}
    primary.first = {key: value for key, value in first.items() if value}
    primary.unused += [f"hydra.{key}" for key in hydra]
    own += [{f"override /{group}": choice} for group, choice in sorted(choices.items()) if choice]
    primary.node = body | {"defaults": own}
    return primary


def _sorted_defaults(defaults: Any, primary: Primary) -> tuple[dict[str, Any], list[Any]]:
    """The choices of faircfl's groups, and the entries for the user's own files."""
    choices: dict[str, Any] = {}
    own: list[Any] = []
    for entry in defaults if isinstance(defaults, list) else [None]:
        if not (isinstance(entry, str) or (isinstance(entry, dict) and len(entry) == 1)):
            raise UserError(f"in {primary.name}, defaults must list files or GROUP: CHOICE")
        [(key, choice)] = entry.items() if isinstance(entry, dict) else [(entry, None)]
        keyword, _, group = key.rpartition(" ")
        group = group.lstrip("/")
        if group in GROUPS:
            choices[group] = choice
        elif group.startswith("hydra"):
            primary.unused.append(group)
        elif group == "_self_":
            own.append(group)
        elif not group.startswith("preset"):  # faircfl's own list applies the presets
            path = f"{keyword} /{group}".strip()
            own.append({path: choice} if isinstance(entry, dict) else f"{path}@_here_")
    return choices, own if "_self_" in own else [*own, "_self_"]
