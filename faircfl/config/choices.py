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
from hydra.types import RunMode
from hydra.version import VersionBase, setbase
from omegaconf import OmegaConf

from faircfl.config import resolvers
from faircfl.config.overrides import single_value
from faircfl.config.primary import BLANK, PRIMARY, Primary
from faircfl.config.schema import GROUPS, PLUGIN_GROUPS, Config
from faircfl.config.validation import unknown
from faircfl.core.errors import UserError
from faircfl.core.places import ROOT

FOLDER = ROOT / "conf"

resolvers.register()
_HYDRA = threading.RLock()  # Hydra keeps its state in globals


class Chosen(NamedTuple):
    tree: dict[str, Any]  # not resolved, and without the classes' defaults
    choices: dict[str, str]
    presets: dict[str, tuple[str, dict[str, Any]]]  # by name, the section and what it sets there
    bases: dict[str, str]  # by group, the class of the built-in file that its choice is or extends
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
    if not isinstance(search := given.pop("hydra.searchpath", []), list):
        raise UserError("hydra.searchpath must be a list, as in [file:///full/path]")
    search += [*primary.searchpath, *([f"file://{primary.folder}"] if primary.folder else [])]
    folders = [*filter(None, (config_folder(str(location)) for location in search))]
    rest = [override for override in overrides if not _is_for_hydra(override, folders)]
    for override in overrides:
        if override not in rest:
            single_value(override)  # Hydra would name its own flag for a sweep
    first = primary.choices.keys() & {"experiment", "control"} - given.keys()
    lines = [f"{group}={primary.choices[group]}" for group in first]
    lines += [str(o.input_line) for o in overrides if o not in rest and o.key_or_group in given]
    lines += [f"{group}={BLANK}" for group in blank]
    lines += [f"hydra.searchpath={json.dumps(search, ensure_ascii=False)}"] if search else []
    if not (primary.name or search):  # the user's files may change, so only ours are cached
        return _built_in(tuple(lines))._replace(rest=rest)
    place = "before_experiment" if "experiment" in given else "after_experiment"
    chosen = _composed(lines, primary.entries | {place: primary.node()}, folders)
    # Options that were written for one choice do not pass to another.
    named = [group for group in PLUGIN_GROUPS if group in primary.choices]
    dropped = [primary.drop(g) for g in named if chosen.choices[g] != primary.choices[g]]
    if any(dropped):
        chosen = _composed(lines, primary.entries | {place: primary.node()}, folders)
    return chosen._replace(folders=folders, rest=rest)


def unread_files(chosen: Chosen) -> list[str]:
    """A line for each of the user's files that looks as if it applied, and does not."""
    names = [f"{group}/{chosen.choices[group]}" for group in GROUPS]
    names += [f"preset/{name}" for name in chosen.presets]
    reasons = {
        f"{name}.yaml": "faircfl has a file of that name"
        for name in names
        if (FOLDER / f"{name}.yaml").is_file()
    }
    by_method = "preset/data/{data}_{method}.yaml".format(**chosen.choices)
    reasons[by_method] = "choosing a method never changes the data"
    reasons["config.yml"] = "Hydra reads only .yaml files"
    files = ((folder / name, why) for folder in chosen.folders for name, why in reasons.items())
    return sorted({f"not used: {file}, since {why}" for file, why in files if _is_users(file)})


def _is_users(file: Path) -> bool:
    return file.is_file() and not file.is_relative_to(FOLDER)


def _is_for_hydra(override: Override, folders: Sequence[Path]) -> bool:
    key = override.key_or_group
    is_theirs = key not in Config.model_fields and any((f / key).is_dir() for f in folders)
    is_group = key in GROUPS or "/" in key or override.package is not None or is_theirs
    return key.startswith("hydra") or (is_group and not isinstance(override.value(), dict))


def config_folder(location: str) -> Path | None:
    """The folder of an entry of `hydra.searchpath`. Hydra warns of one that has none."""
    if not location.startswith("pkg://"):
        return Path(location.removeprefix("file://")).absolute()
    package, *inside = location.removeprefix("pkg://").replace("/", ".").split(".")
    try:
        return Path(str(resources.files(package).joinpath(*inside)))
    except (ImportError, TypeError):
        return None


def built_in_name(group: str, target: str) -> str | None:
    """The choice that is this class with its defaults."""
    for file in sorted((FOLDER / group).glob("*.yaml")):
        entry: Any = OmegaConf.load(file)
        if entry == {"_target_": target}:
            return file.stem
    return None


@cache
def _built_in(lines: tuple[str, ...]) -> Chosen:
    return _composed(lines, {}, ())


def _composed(lines: Sequence[str], nodes: dict[str, Any], folders: Sequence[Path]) -> Chosen:
    with own_hydra(), hydra.initialize_config_dir(str(FOLDER), version_base="1.3"):
        store = ConfigStore.instance()
        theirs = store.repo
        store.repo = {key: dict(v) if isinstance(v, dict) else v for key, v in theirs.items()}
        try:
            for group in PLUGIN_GROUPS:
                store.store(BLANK, {}, group)
            for group, node in nodes.items():
                store.store(PRIMARY, node, group)
            node = hydra.compose("config", list(lines), return_hydra_config=True)
            used = [f"{group}/{node.hydra.runtime.choices[group]}" for group in PLUGIN_GROUPS]
            if folders:
                loader = GlobalHydra.instance().config_loader()
                entries = loader.compute_defaults_list("config", list(lines), RunMode.RUN).defaults
                used = [str(entry.config_path).removesuffix(".yaml") for entry in entries]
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
    ours = [FOLDER / f"{path}.yaml" for path in used if path.partition("/")[0] in PLUGIN_GROUPS]
    bases = {f.parent.name: OmegaConf.load(f)._target_ for f in ours if f.is_file()}
    return Chosen(tree, choices, presets, bases)
