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

# Choices that no file describes: an empty one, and an entry that the primary config writes out.
BLANK, PRIMARY = "_blank", "_primary"


@dataclass
class Primary:
    name: str = ""
    folder: Path | None = None  # of its file, if it is one
    is_shared: bool = False  # with the user's own program, whose keys it may hold too
    choices: dict[str, str] = field(default_factory=dict)
    entries: dict[str, Any] = field(default_factory=dict)  # for each choice that is PRIMARY
    values: dict[str, Any] = field(default_factory=dict)
    defaults: list[Any] = field(default_factory=list)  # of the user's own groups
    searchpath: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)

    def drop(self, group: str) -> bool:
        """Leave out the options that it gives a group, and say whether it gave any."""
        options = self.values.pop(group, {})
        self.unused += [f"{group}.{key}" for key in options]
        return bool(options)

    def node(self) -> dict[str, Any]:
        """Hydra takes an experiment, a control and the search path only as overrides."""
        groups = sorted(self.choices.keys() - {"experiment", "control"})
        chosen = [{f"override /{group}": self.choices[group]} for group in groups]
        return self.values | {"defaults": [*self.defaults, "_self_", *chosen]}


def read_primary(file: Path) -> Primary:
    primary = Primary(str(file), file.parent, is_shared=True)
    _take_file(primary, file, ())
    return primary


def primary_of(settings: Mapping[str, Any]) -> Primary:
    """A dictionary, or the config of the user's own Hydra app."""
    primary = Primary("the settings", is_shared=isinstance(settings, DictConfig))
    try:
        body = plain(dict(settings))
    except TypeError as error:
        raise UserError(f"in the settings, {error}") from None
    _take(primary, body)
    return primary


def _take_file(primary: Primary, file: Path, above: tuple[Path, ...]) -> None:
    try:
        body: Any = OmegaConf.to_container(OmegaConf.load(file))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"cannot read the config {file}: {error}") from None
    if not isinstance(body, dict) or file in above:
        raise UserError(f"the config {file} must hold keys and values, and not include itself")
    defaults = body.pop("defaults", None) or []
    if not isinstance(defaults, list) or not all(map(_is_entry, defaults)):
        raise UserError(f"in {file}, defaults must list files or GROUP: CHOICE")
    # An included file's values yield to this one's, unless it comes after `_self_`.
    own = {str(key): value for key, value in body.items()}
    entries = defaults if "_self_" in defaults else [*defaults, "_self_"]
    for entry in entries:
        [(key, choice)] = entry.items() if isinstance(entry, dict) else [(entry, None)]
        keyword, _, group = str(key).rpartition(" ")
        group = group.lstrip("/")
        if group in GROUPS:
            _choose(primary, group, choice)
        elif group == "_self_":
            _take(primary, own)
        elif group.startswith("hydra"):
            primary.unused.append(group)
        elif isinstance(entry, str) and not {"/", "@"} & set(group):
            _take_file(
                primary, file.with_name(f"{group.removesuffix('.yaml')}.yaml"), (*above, file)
            )
        elif not group.startswith("preset"):  # faircfl's own list applies the presets
            path = f"{keyword} /{group}".strip()
            primary.defaults.append({path: choice} if isinstance(entry, dict) else path)


def _is_entry(entry: object) -> bool:
    return isinstance(entry, str) or (isinstance(entry, dict) and len(entry) == 1)


def _take(primary: Primary, body: dict[str, Any]) -> None:
    hydra = body.pop("hydra", None) or {}
    if not isinstance(hydra, dict) or not isinstance(hydra.get("searchpath", []), list):
        raise UserError(f"in {primary.name}, hydra must hold keys, and its searchpath a list")
    primary.searchpath += hydra.pop("searchpath", [])
    primary.unused += [f"hydra.{key}" for key in hydra]
    for group in body.keys() & GROUPS:
        value = body[group]
        if not isinstance(value, dict):
            _choose(primary, group, body.pop(group))
        elif group in PLUGIN_GROUPS and "_target_" in value and group not in primary.choices:
            primary.choices[group], primary.entries[group] = PRIMARY, body.pop(group)
        elif "name" in value:
            _choose(primary, group, value.pop("name"))
    merged: Any = OmegaConf.to_container(OmegaConf.merge(primary.values, body))
    primary.values = merged


def _choose(primary: Primary, group: str, choice: object) -> None:
    if not isinstance(choice, str | None):
        raise UserError(f"in {primary.name}, {group} must name one choice, or hold its options")
    if choice and primary.choices.setdefault(group, choice) != choice:
        primary.choices[group] = choice
        primary.drop(group)
