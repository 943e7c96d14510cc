"""Hydra's part of composing: the YAML files that the choices and their presets bring."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import MissingConfigException
from hydra.version import VersionBase
from omegaconf import OmegaConf

from faircfl.config.primary import BLANK
from faircfl.config.schema import PLUGIN_GROUPS
from faircfl.config.validation import unknown
from faircfl.core.places import ROOT

FOLDER = ROOT / "conf"

_HYDRA = threading.RLock()  # Hydra keeps its state in globals


class Chosen(NamedTuple):
    tree: dict[str, Any]  # not resolved, and without the classes' defaults
    choices: dict[str, str]
    presets: dict[str, dict[str, Any]]  # by name, the dotted keys that each sets


@contextmanager
def own_hydra() -> Iterator[None]:
    """Sets aside the state of a Hydra app that has called us, and gives it back."""
    kinds: list[type] = [GlobalHydra, HydraConfig, JobRuntime, VersionBase]
    with _HYDRA:
        theirs = {
            kind: Singleton._instances.pop(kind) for kind in Singleton._instances.keys() & kinds
        }
        try:
            yield
        finally:
            for kind in kinds:
                Singleton._instances.pop(kind, None)
            Singleton._instances.update(theirs)


def choose(lines: Sequence[str], primary: dict[str, Any], folders: Sequence[Path]) -> Chosen:
    """`folders` are the user's. Their files may change, so only faircfl's own are cached."""
    return _composed(lines, primary, folders) if primary or folders else _built_in(tuple(lines))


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
    return _composed(lines, {}, ())


def _composed(lines: Sequence[str], primary: dict[str, Any], folders: Sequence[Path]) -> Chosen:
    with own_hydra(), hydra.initialize_config_dir(str(FOLDER), version_base="1.3"):
        store = ConfigStore.instance()
        theirs = store.repo
        store.repo = {key: dict(v) if isinstance(v, dict) else v for key, v in theirs.items()}
        try:
            for group in PLUGIN_GROUPS:
                store.store(BLANK, {}, group)
            store.store("_primary", primary, "user")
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
            presets[name] = {f"{key.partition('@')[2]}.{k}": v for k, v in values.items()}
    return Chosen(tree, choices, dict(sorted(presets.items())))


OmegaConf.register_new_resolver(
    "faircfl.unless", lambda chosen, value: value if chosen is None else None, replace=True
)
