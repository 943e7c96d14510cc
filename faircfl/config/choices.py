"""This module does Hydra's part of composing: it merges the YAML files of a run's choices.

A group, such as `method`, is a folder of conf/, and a choice is one file in it. A preset is a file
that applies to a pair of choices without being named. conf/config.yaml gives the order.
"""

import json
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import MissingConfigException
from hydra.version import VersionBase, setbase
from omegaconf import OmegaConf

from faircfl.config import resolvers
from faircfl.config.overrides import single_value
from faircfl.config.primary import BLANK, PRIMARY, PrimaryConfig
from faircfl.config.schema import GROUPS, PLUGIN_GROUPS, Config
from faircfl.config.validation import unknown_name_error
from faircfl.core.errors import UserError
from faircfl.core.places import ROOT

CONF_FOLDER = ROOT / "conf"
SEARCH_PATH = "hydra.searchpath"

resolvers.register()
_HYDRA_LOCK = threading.RLock()  # Hydra keeps its state in globals


class Preset(NamedTuple):
    """A preset sets some keys of one section, such as `method` or `scenario`."""

    section: str
    values: dict[str, Any]


class ChosenFiles(NamedTuple):
    """This holds the choice in each group, and what the files of those choices say.

    Attributes:
        tree: the merged files. It lacks the classes' defaults, and its interpolations are intact.
        choices: by group, the name of its choice.
        presets: the presets that apply, by a name such as `fedavg/covertype`.
        folders: the user's config folders.
        key_overrides: the overrides of single keys, which are still to be applied.
    """

    tree: dict[str, Any]
    choices: dict[str, str]
    presets: dict[str, Preset]
    folders: Sequence[Path] = ()
    key_overrides: Sequence[Override] = ()


def choose_files(
    overrides: Sequence[Override], primary: PrimaryConfig, blank_groups: Collection[str]
) -> ChosenFiles:
    """Merge the YAML files that the overrides and the primary config choose.

    Args:
        overrides: all of the run's overrides. Those of single keys are only set aside.
        primary: the user's primary config. It loses the options of any choice that is replaced.
        blank_groups: the groups that take no file, because a Python object stands for it.
    """
    given: dict[str, Any] = {override.key_or_group: override.value() for override in overrides}
    search_path = _search_path(given.get(SEARCH_PATH, []), primary)
    folders = [folder for entry in search_path if (folder := _folder_of(str(entry)))]

    # Hydra takes these two groups only as overrides, so the primary config's choices become such.
    lines = [
        f"{group}={primary.choices[group]}"
        for group in ("experiment", "control")
        if group in primary.choices and group not in given
    ]
    key_overrides = []
    for override in overrides:
        if not _is_for_hydra(override, folders):
            key_overrides.append(override)
            continue
        single_value(override)  # refuses a sweep, for which Hydra would name a flag of its own
        if override.key_or_group != SEARCH_PATH:
            lines.append(str(override.input_line))
    lines += [f"{group}={BLANK}" for group in blank_groups]
    if search_path:
        lines.append(f"{SEARCH_PATH}={json.dumps(search_path, ensure_ascii=False)}")

    if primary.name or search_path:
        # An experiment that the command line names wins over the primary config.
        place = "before_experiment" if "experiment" in given else "after_experiment"
        chosen = _merge_with_primary(lines, primary, place, folders)
    else:
        chosen = _merge_built_in(tuple(lines))
    return chosen._replace(folders=folders, key_overrides=key_overrides)


def unread_file_notices(chosen: ChosenFiles) -> list[str]:
    """Return a notice for each of the user's files that looks as if it applied, and does not."""
    names = [f"{group}/{chosen.choices[group]}.yaml" for group in GROUPS]
    names += [f"preset/{name}.yaml" for name in chosen.presets]
    reasons = {
        name: "faircfl has a file of that name" for name in names if (CONF_FOLDER / name).is_file()
    }
    reasons["config.yml"] = "Hydra reads only .yaml files"
    notices = set()
    for folder in chosen.folders:
        for name, reason in reasons.items():
            file = folder / name
            if file.is_file() and not file.is_relative_to(CONF_FOLDER):
                notices.add(f"not used: {file}, since {reason}")
    return sorted(notices)


def built_in_name(group: str, target: str) -> str | None:
    """Return the built-in choice that is the class `target` with its defaults, if there is one."""
    for file in sorted((CONF_FOLDER / group).glob("*.yaml")):
        entry: Any = OmegaConf.load(file)
        if entry == {"_target_": target}:
            return file.stem
    return None


@contextmanager
def own_hydra() -> Iterator[None]:
    """Give Hydra a fresh global state, and afterwards restore that of any app that called us."""
    singletons: list[type] = [GlobalHydra, HydraConfig, JobRuntime, VersionBase]
    with _HYDRA_LOCK:
        instances = Singleton._instances
        callers = {kind: instances.pop(kind) for kind in singletons if kind in instances}
        try:
            setbase("1.3")
            yield
        finally:
            # A launcher may have replaced the dictionary itself.
            for kind in singletons:
                Singleton._instances.pop(kind, None)
            Singleton._instances.update(callers)


def _search_path(overridden: object, primary: PrimaryConfig) -> list[Any]:
    """Return the places, beside conf/, in which Hydra looks for files."""
    if not isinstance(overridden, list):
        raise UserError("hydra.searchpath must be a list, as in [file:///full/path]")
    search_path = [*overridden, *primary.search_path]
    if primary.folder:
        search_path.append(f"file://{primary.folder}")
    return search_path


def _folder_of(entry: str) -> Path | None:
    """Return the folder of an entry of the search path. Hydra warns of one that has none."""
    if not entry.startswith("pkg://"):
        return Path(entry.removeprefix("file://")).absolute()
    package, *inside = entry.removeprefix("pkg://").replace("/", ".").split(".")
    try:
        return Path(str(resources.files(package).joinpath(*inside)))
    except (ImportError, TypeError):
        return None


def _is_for_hydra(override: Override, folders: Sequence[Path]) -> bool:
    """Return whether an override makes a choice in a group, or sets one of Hydra's own keys."""
    key = override.key_or_group
    if key.startswith("hydra"):
        return True
    if isinstance(override.value(), dict):  # as in scenario={clients:4}
        return False
    if key in GROUPS or "/" in key or override.package is not None:
        return True
    return key not in Config.model_fields and any((folder / key).is_dir() for folder in folders)


@cache
def _merge_built_in(lines: tuple[str, ...]) -> ChosenFiles:
    """Merge files of conf/ alone. The result is cached, since only a user's files may change."""
    return _merge(lines, {}, ())


def _merge_with_primary(
    lines: Sequence[str], primary: PrimaryConfig, place: str, folders: Sequence[Path]
) -> ChosenFiles:
    """Merge the files, with the primary config as the entry `place` of the defaults list."""

    def merge() -> ChosenFiles:
        return _merge(lines, primary.entries | {place: primary.as_node()}, folders)

    chosen = merge()
    # Options that were written for one choice do not pass to another.
    replaced = [
        group
        for group in PLUGIN_GROUPS
        if group in primary.choices and primary.choices[group] != chosen.choices[group]
    ]
    had_options = any(primary.values.get(group) for group in replaced)
    for group in replaced:
        primary.drop_options(group)
    return merge() if had_options else chosen


def _merge(lines: Sequence[str], nodes: Mapping[str, Any], folders: Sequence[Path]) -> ChosenFiles:
    """Let Hydra compose conf/config.yaml. `nodes` holds, by group, the choice named `PRIMARY`."""
    with (
        own_hydra(),
        hydra.initialize_config_dir(str(CONF_FOLDER), version_base="1.3"),
        _choices_without_files(nodes),
    ):
        try:
            composed = hydra.compose("config", list(lines), return_hydra_config=True)
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            raise unknown_name_error(group or "configuration", name, error.options or ()) from None
    choices = dict(composed.hydra.runtime.choices)
    tree: Any = OmegaConf.to_container(composed)
    del tree["hydra"]
    return ChosenFiles(tree, choices, _read_presets(choices, folders))


@contextmanager
def _choices_without_files(nodes: Mapping[str, Any]) -> Iterator[None]:
    """Add the choices `BLANK` and `PRIMARY` to a copy of Hydra's global store."""
    store = ConfigStore.instance()
    original = store.repo
    store.repo = {
        name: dict(entry) if isinstance(entry, dict) else entry for name, entry in original.items()
    }
    try:
        for group in PLUGIN_GROUPS:
            store.store(BLANK, {}, group)
        for group, node in nodes.items():
            store.store(PRIMARY, node, group)
        yield
    finally:
        store.repo = original


def _read_presets(choices: Mapping[str, str], folders: Sequence[Path]) -> dict[str, Preset]:
    """Return the presets that have a file. Hydra lists each as `preset@SECTION: NAME`."""
    presets = {}
    for key, name in choices.items():
        if not key.startswith("preset"):
            continue
        for folder in (CONF_FOLDER, *folders):
            file = folder / "preset" / f"{name}.yaml"
            if file.is_file():
                values: Any = OmegaConf.to_container(OmegaConf.load(file))
                presets[name] = Preset(section=key.partition("@")[2], values=values)
                break
    return presets
