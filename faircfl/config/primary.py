"""This module reads the user's primary config, so that Hydra can merge it with faircfl's files.

Hydra has room for one primary config, and that is conf/config.yaml. So the user's is taken apart
into its choices and its values, and becomes one entry of our defaults list.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml
from omegaconf import DictConfig, OmegaConf

from faircfl.config.objects import plain
from faircfl.config.schema import GROUPS, PLUGIN_GROUPS
from faircfl.core.errors import UserError

# These two choices have no file.
BLANK = "_blank"  # an empty one, for a group that is given as a Python object
PRIMARY = "_primary"  # one that the primary config writes out, `_target_` and all


@dataclass
class PrimaryConfig:
    """A primary config is the user's own file or dictionary of settings. By default it is empty.

    Attributes:
        name: what messages call it.
        folder: the folder of its file, if it is one.
        may_hold_other_keys: whether the user's own program may keep its keys there too.
        choices: by group, the choice that it makes.
        entries: by group, the `_target_` and options of each choice that is `PRIMARY`.
        values: its other keys, as a nested dictionary.
        defaults: the entries of its defaults list that name the user's own groups.
        search_path: its `hydra.searchpath`.
        unused: the keys that it holds and the run does not use.
    """

    name: str = ""
    folder: Path | None = None
    may_hold_other_keys: bool = False
    choices: dict[str, str] = field(default_factory=dict)
    entries: dict[str, Any] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    defaults: list[Any] = field(default_factory=list)
    search_path: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)

    @classmethod
    def from_file(cls, file: Path) -> Self:
        """Read a YAML file, and the files beside it that its defaults list includes."""
        primary = cls(str(file), file.parent, may_hold_other_keys=True)
        primary._add_file(file, included_by=())
        return primary

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Read a dictionary, or the config of the user's own Hydra app."""
        primary = cls("the settings", may_hold_other_keys=isinstance(settings, DictConfig))
        try:
            body = plain(dict(settings))
        except TypeError as error:
            raise UserError(f"in the settings, {error}") from None
        primary._add_body(body)
        return primary

    def drop_options(self, group: str) -> None:
        """Leave out the options that it gives a group, and note them as unused."""
        self.unused += [f"{group}.{option}" for option in self.values.pop(group, {})]

    def as_node(self) -> dict[str, Any]:
        """Return it as a config for Hydra to merge.

        That lacks the experiment, the control and the search path, which must be overrides.
        """
        groups = sorted(self.choices.keys() - {"experiment", "control"})
        choices = [{f"override /{group}": self.choices[group]} for group in groups]
        return self.values | {"defaults": [*self.defaults, "_self_", *choices]}

    def notices(self) -> list[str]:
        """Return the lines that tell the user which file was read, and what was left unused."""
        notices = []
        if self.folder:
            notices.append(f"primary config: {self.name}")
        if self.unused:
            notices.append(f"not used from {self.name}: {', '.join(self.unused)}")
        return notices

    def _add_file(self, file: Path, included_by: tuple[Path, ...]) -> None:
        """Add the entries of a file's defaults list in order. Its own keys are `_self_`."""
        defaults, body = _read(file, included_by)
        for entry in defaults:
            if isinstance(entry, dict):
                [(key, choice)] = entry.items()
            else:
                key, choice = entry, None
            keyword, _, name = str(key).rpartition(" ")  # as in `override /method`
            name = name.lstrip("/")
            if name in GROUPS:
                self._choose(name, choice)
            elif name == "_self_":
                self._add_body(body)
            elif name.startswith("hydra"):
                self.unused.append(name)
            elif isinstance(entry, str) and "/" not in name and "@" not in name:
                included = file.with_name(f"{name.removesuffix('.yaml')}.yaml")
                self._add_file(included, (*included_by, file))
            elif not name.startswith("preset"):  # faircfl's own list applies the presets
                own_group = f"{keyword} /{name}".strip()
                self.defaults.append({own_group: choice} if isinstance(entry, dict) else own_group)

    def _add_body(self, body: dict[str, Any]) -> None:
        """Take Hydra's keys and the choices out of `body`, and merge the rest into `values`."""
        hydra = body.pop("hydra", None) or {}
        if not isinstance(hydra, dict) or not isinstance(hydra.get("searchpath", []), list):
            raise UserError(f"in {self.name}, hydra must hold keys, and its searchpath a list")
        self.search_path += hydra.pop("searchpath", [])
        self.unused += [f"hydra.{key}" for key in hydra]
        for group in body.keys() & GROUPS:
            value = body[group]
            if not isinstance(value, dict):  # method: ridge
                self._choose(group, body.pop(group))
            elif group in PLUGIN_GROUPS and "_target_" in value and group not in self.choices:
                self.choices[group] = PRIMARY
                self.entries[group] = body.pop(group)
            elif "name" in value:  # method: {name: ridge, features: 16}
                self._choose(group, value.pop("name"))
        merged: Any = OmegaConf.to_container(OmegaConf.merge(self.values, body))
        self.values = merged

    def _choose(self, group: str, choice: object) -> None:
        """Record a group's choice. The options of an earlier, different choice are dropped."""
        if not isinstance(choice, str | None):
            raise UserError(f"in {self.name}, {group} must name one choice, or hold its options")
        if not choice:
            return
        if group in self.choices and self.choices[group] != choice:
            self.drop_options(group)
        self.choices[group] = choice


def _read(file: Path, included_by: tuple[Path, ...]) -> tuple[list[Any], dict[str, Any]]:
    """Return a file's defaults list, which always holds `_self_`, and its other keys."""
    try:
        body: Any = OmegaConf.to_container(OmegaConf.load(file))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"cannot read the config {file}: {error}") from None
    if not isinstance(body, dict) or file in included_by:
        raise UserError(f"the config {file} must hold keys and values, and not include itself")
    defaults = body.pop("defaults", None) or []
    if not isinstance(defaults, list) or not all(map(_is_defaults_entry, defaults)):
        raise UserError(f"in {file}, defaults must list files or GROUP: CHOICE")
    if "_self_" not in defaults:
        defaults.append("_self_")  # last, so that it wins over the files that it includes
    return defaults, {str(key): value for key, value in body.items()}


def _is_defaults_entry(entry: object) -> bool:
    return isinstance(entry, str) or (isinstance(entry, dict) and len(entry) == 1)
