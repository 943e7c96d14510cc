"""Sweeps: many runs through one of Hydra's launchers, then the report."""

import hashlib
import json
import re
import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.types import Override

from conf.compose import (
    CONTROLS,
    OPERATIONAL,
    absolute,
    amend,
    compose,
    compose_tree,
    new_folder,
    validate,
)
from conf.errors import UserError
from conf.overrides import parse
from conf.schema import Config
from conf.upgrades import upgraded
from continual.storage import write_atomically
from faircfl.launching import is_launcher_setting, launch
from faircfl.report import write_report
from server_app.opening import check_plugins, is_finished
from server_app.stored_run import FORMAT, RUN_FILE

SWEEP_FILE = "sweep.json"
MAX_RUNS = 10_000


class Planned(NamedTuple):
    config: Config
    overrides: list[str]


@dataclass(frozen=True)
class Sweep:
    folder: Path
    finished: list[Path]
    failures: dict[Path, str]


def sweep(overrides: Sequence[str]) -> Sweep:
    """Run every combination that the overrides name, except those already finished there."""
    parsed = parse(overrides)
    launcher = [str(o.input_line) for o in parsed if is_launcher_setting(o.key_or_group)]
    given = {o.key_or_group: o for o in parsed if not is_launcher_setting(o.key_or_group)}
    output = given.pop("output", None)
    if output and output.is_sweep_override():
        raise UserError("output is the folder of a sweep's runs, and takes one value")
    folder = Path(absolute(output.value() if output else new_folder("sweep")))
    if (folder / RUN_FILE).exists():
        raise UserError(f"{folder} holds a single run; choose another output for the sweep")
    runs = _plan(given, folder)
    _remember(folder, runs, launcher)
    return _carry_out(folder, runs, launcher)


def resume_sweep(folder: Path, overrides: Sequence[str] = ()) -> Sweep:
    """Finish every run that any sweep into this folder has planned."""
    folder = folder.resolve()
    stored = _stored(folder)
    launcher = [text for text in overrides if is_launcher_setting(text)]
    changes = [text for text in overrides if text not in launcher]
    runs = [
        Planned(
            amend(validate(upgraded(run["config"]) | {"output": str(folder / name)}), changes),
            run["overrides"],
        )
        for name, run in stored["runs"].items()
    ]
    return _carry_out(folder, runs, launcher or stored["launcher"])


def _plan(given: Mapping[str, Override], folder: Path) -> list[Planned]:
    runs: dict[str, Planned] = {}
    for grid in _grids(given):
        if (size := _size(grid)) + len(runs) > MAX_RUNS:
            raise UserError(f"the sweep has at least {size:,} runs; the limit is {MAX_RUNS:,}")
        swept = {o.key_or_group for o in grid if o.is_sweep_override()} | {"seed", "control"}
        for lines in _combinations(grid):
            config = compose(lines := _fitting_control(lines))
            check_plugins(config)
            mark = _fingerprint(config, swept)
            words = [line for line in lines if line.lstrip("+").partition("=")[0] in swept]
            name = re.sub(r"[^A-Za-z0-9_.=,]+", "_", ",".join(words))[:150].lstrip(".") or "run"
            # An earlier sweep may have made this run under another name.
            path = min(folder.glob(f"*-{mark}"), default=folder / f"{name}-{mark}")
            runs.setdefault(mark, Planned(config.model_copy(update={"output": str(path)}), lines))
    return list(runs.values())


def _grids(given: Mapping[str, Override]) -> list[list[Override]]:
    """The user's grid, laid over each of the experiment's."""
    if "experiment" in given and given["experiment"].is_sweep_override():
        choices = parse(line for [line] in _combinations([given["experiment"]]))
        return [grid for choice in choices for grid in _grids({**given, "experiment": choice})]
    naming = ("experiment", "hydra.searchpath", "sweeps", "data_root")
    grids = compose_tree([str(given[key].input_line) for key in naming if key in given])["sweeps"]
    merged = []
    for grid in grids or [{}]:
        own = {o.key_or_group: o for o in parse(f"{key}={value}" for key, value in grid.items())}
        merged.append(list((own | dict(given)).values()))
    return merged


def _size(grid: Sequence[Override]) -> int:
    size = 1
    for override in grid:
        if override.is_sweep_override():
            if not override.is_discrete_sweep():
                raise UserError(f"{override.input_line} is not a list of values")
            values = zip(override.sweep_iterator(), range(MAX_RUNS + 1), strict=False)
            size *= sum(1 for _ in values)
    return size


def _combinations(grid: Sequence[Override]) -> list[list[str]]:
    return BasicSweeper.split_arguments(list(grid), None)[0]


def _fitting_control(lines: list[str]) -> list[str]:
    """A control keeps the method and selector that define it, whatever else is swept."""
    chosen = dict(line.partition("=")[::2] for line in lines)
    if (control := CONTROLS.get(chosen.get("control", ""))) is None:
        return lines
    method = control.get("method")
    # FedCIL's options still apply to the controls that are made of it.
    same_method = method is None or method == chosen.get("method", "fedcil")
    groups = ("strategy",) if same_method else ("strategy", "method")
    return [line for line in lines if re.split(r"[.=]", line.lstrip("+"))[0] not in groups]


def _fingerprint(config: Config, swept: Collection[str]) -> str:
    """The same for runs that differ only in how they are carried out, unless that is swept."""
    ignored = {*OPERATIONAL, "experiment"} - {key.partition(".")[0] for key in swept}
    tree = config.model_dump(exclude=ignored)
    return hashlib.sha256(json.dumps(tree, sort_keys=True).encode()).hexdigest()[:10]


def _stored(folder: Path) -> dict[str, Any]:
    file = folder / SWEEP_FILE
    if not file.exists():
        return {"format": FORMAT, "launcher": [], "runs": {}}
    try:
        stored = dict(json.loads(file.read_bytes()))
        if stored["format"] > FORMAT:
            raise UserError(f"{file} has format {stored['format']}; upgrade faircfl to open it")
        return stored | {"launcher": list(stored["launcher"]), "runs": dict(stored["runs"])}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} is damaged: {error!r}") from None


def _remember(folder: Path, runs: Sequence[Planned], launcher: list[str]) -> None:
    stored = _stored(folder)
    stored |= {"format": FORMAT, "launcher": launcher}
    for config, overrides in runs:
        entry = {"config": config.model_dump(), "overrides": overrides}
        stored["runs"][Path(config.output).name] = entry
    write_atomically(folder / SWEEP_FILE, json.dumps(stored).encode())


def _carry_out(folder: Path, runs: Sequence[Planned], launcher: Sequence[str]) -> Sweep:
    paths = [Path(run.config.output) for run in runs]
    due = [run for run, path in zip(runs, paths, strict=True) if not is_finished(path)]
    print(f"{len(runs)} runs in {folder}, of which {len(due)} are still to do", flush=True)
    try:
        failures = launch(folder, due, launcher) if due else {}
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"To go on: faircfl resume {shlex.quote(str(folder))}") from None
    for path, cause in failures.items():
        print(f"faircfl: {path.name} failed: {cause}", file=sys.stderr)
    finished = [path for path in paths if is_finished(path)]
    if finished:
        print(f"report: {write_report([folder])}")
    return Sweep(folder, finished, failures)
