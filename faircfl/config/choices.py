"""Hydra's part of composing: the YAML files that the choices and their presets bring."""

import json
import threading
from collections.abc import Collection, Iterator, Sequence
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

from faircfl.config.primary import BLANK, PRIMARY, Primary
from faircfl.config.schema import GROUPS, PLUGIN_GROUPS, Config
from faircfl.config.validation import unknown
from faircfl.core.errors import UserError
from faircfl.core.places import ROOT

FOLDER = ROOT / "conf"

_HYDRA = threading.RLock()  # Hydra keeps its state in globals


class Chosen(NamedTuple):
    tree: dict[str, Any]  # not resolved, and without the classes' defaults
    choices: dict[str, str]
    presets: dict[str, tuple[str, dict[str, Any]]]  # by name, the section and what it sets there
    folders: Sequence[Path] = ()  # the user's config folders
    rest: Sequence[Override] = ()  # the overrides of single keys, which are still to be applied


@contextmanager
def own_hydra() -> Iterator[None]:
    """Sets aside the state of a Hydra app that has called us, and gives it back."""
    kinds: list[type] = [GlobalHydra, HydraConfig, JobRuntime, VersionBase]
    with _HYDRA:
        theirs = {
            kind: Singleton._instances.pop(kind) for kind in Singleton._instances.keys() & kinds
        }
        try:
            setbase("1.3")
            yield
        finally:
            for kind in kinds:
                Singleton._instances.pop(kind, None)
            Singleton._instances.update(theirs)


def choose(overrides: Sequence[Override], primary: Primary, blank: Collection[str]) -> Chosen:
    """`blank` are the groups that take no YAML, because an object stands for it."""
    given: dict[str, Any] = {override.key_or_group: override.value() for override in overrides}
    first = dict(primary.first)
    paths = [source.pop("hydra.searchpath", []) for source in (given, first)]
    if not all(isinstance(each, list) for each in paths):
        raise UserError("hydra.searchpath must be a list, as in [file:///full/path]")
    search = [*paths[0], *paths[1], *([f"file://{primary.folder}"] if primary.folder else [])]
    folders = [config_folder(str(location)) for location in search]
    rest = [override for override in overrides if not _is_for_hydra(override, folders)]
    lines = [f"{group}={name}" for group, name in first.items() if group not in given]
    lines += [str(o.input_line) for o in overrides if o not in rest and o.key_or_group in given]
    lines += [f"{group}={BLANK}" for group in blank]
    lines += [f"hydra.searchpath={json.dumps(search, ensure_ascii=False)}"] if search else []
    # The user's files may change while a program runs, so only faircfl's own are cached.
    is_own = primary.node or folders
    chosen = _composed(lines, primary, folders) if is_own else _built_in(tuple(lines))
    return chosen._replace(folders=folders, rest=rest)


def _is_for_hydra(override: Override, folders: Sequence[Path]) -> bool:
    key = override.key_or_group
    is_theirs = key not in Config.model_fields and any((f / key).is_dir() for f in folders)
    is_group = key in GROUPS or "/" in key or is_theirs
    return key.startswith("hydra") or (is_group and not isinstance(override.value(), dict))


def config_folder(location: str) -> Path:
    """The folder of an entry of `hydra.searchpath`."""
    if not location.startswith("pkg://"):
        return Path(location.removeprefix("file://")).absolute()
    package, *inside = location.removeprefix("pkg://").replace("/", ".").split(".")
    return Path(str(resources.files(package).joinpath(*inside)))


def built_in_name(group: str, target: str) -> str | None:
    """The choice that is this class with its defaults."""
    for file in sorted((FOLDER / group).glob("*.yaml")):
        entry: Any = OmegaConf.load(file)
        if all(value == target for value in entry.values()):
            return file.stem
    return None


@cache
def _built_in(lines: tuple[str, ...]) -> Chosen:
    return _composed(lines, Primary(), ())


def _composed(lines: Sequence[str], primary: Primary, folders: Sequence[Path]) -> Chosen:
    with own_hydra(), hydra.initialize_config_dir(str(FOLDER), version_base="1.3"):
        store = ConfigStore.instance()
        theirs = store.repo
        store.repo = {key: dict(v) if isinstance(v, dict) else v for key, v in theirs.items()}
        try:
            for group in PLUGIN_GROUPS:
                store.store(BLANK, {}, group)
            for group, node in (primary.entries | {"user": primary.node}).items():
                store.store(PRIMARY, node, group)
            node = hydra.compose("config", list(lines), return_hydra_config=True)
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            raise unknown(group or "configuration", name, error.options or ()) from None
        finally:
            store.repo = theirs
    choices = dict(node.hydra.runtime.choices)
    tree: Any = OmegaConf.to_container(node)
    del tree["hydra"]
    presets = {}
    for key, name in choices.items():
        files = (folder / "preset" / f"{name}.yaml" for folder in (FOLDER, *folders))
        if key.startswith("preset") and (file := next(filter(Path.is_file, files), None)):
            values: Any = OmegaConf.to_container(OmegaConf.load(file))
            presets[name] = (key.partition("@")[2], values)
    return Chosen(tree, choices, presets)


OmegaConf.register_new_resolver(
    "faircfl.unless", lambda chosen, value: value if chosen is None else None, replace=True
)
