"""Sweeps: many runs through one of Hydra's launchers, then the report."""

import hashlib
import json
import re
import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.types import Override

from continual.data.names import listed
from continual.runtime.storage import write_atomically
from faircfl.config.compose import absolute, amend, compose, compose_tree, new_folder, validate
from faircfl.config.controls import CONTROLS
from faircfl.config.overrides import as_text, config_dir_overrides, for_shell, parse, quoted
from faircfl.config.plan import RunPlan
from faircfl.config.schema import OPERATIONAL, Config, Plugin
from faircfl.config.sources import is_public
from faircfl.core.errors import UserError
from faircfl.report import write_report
from faircfl.sweeps.launching import is_launcher_setting, launch
from server_app.checks import check_plugins
from server_app.opening import stored_clients, stored_config
from server_app.store.data_record import (
    differences,
    prints_of,
    save_record,
    stamp_of,
    stored_record,
)
from server_app.store.records import FORMAT, PlannedRun, SweepPlan, read_record, record_bytes
from server_app.store.stored_run import RUN_FILE, StoredRun, find_runs, is_finished

SWEEP_FILE = "sweep.json"
MAX_RUNS = 10_000


@dataclass(frozen=True)
class Sweep:
    """A sweep's folder, its finished runs, and why any failed."""

    folder: Path
    finished: list[Path]
    failures: dict[Path, str]


def sweep(overrides: Sequence[str], *, config_dir: str | Path | None = None) -> Sweep:
    """Run every combination that the overrides name, except those already finished there."""
    given, folder, launcher = read_request(overrides, config_dir)
    return run_planned(folder, plan(given, folder), launcher)


def read_request(
    overrides: Sequence[str], config_dir: str | Path | None
) -> tuple[dict[str, Override], Path, list[str]]:
    """The runs' overrides by key, the sweep's folder, and the launcher's overrides."""
    parsed = parse([*config_dir_overrides(config_dir), *overrides])
    launcher = [str(o.input_line) for o in parsed if is_launcher_setting(o.key_or_group)]
    given = {o.key_or_group: o for o in parsed if not is_launcher_setting(o.key_or_group)}
    output = given.pop("output", None)
    if output and output.is_sweep_override():
        raise UserError(
            "output is the folder of a sweep's runs, and takes one value. "
            f"If that is its name, write {for_shell('output', as_text(output))}"
        )
    chosen = as_text(output) if output else _outline(given, "experiment")["output"]
    folder = Path(absolute(chosen or new_folder("sweep")))
    if (folder / RUN_FILE).exists():
        raise UserError(f"{folder} holds a single run; choose another output for the sweep")
    return given, folder, launcher


def run_planned(folder: Path, runs: Sequence[RunPlan], launcher: list[str]) -> Sweep:
    _require_same_data(folder, runs)
    if _stored(folder).format < FORMAT:
        print(f"An older release's runs in {folder} had other defaults, and are not reused")
    _remember(folder, runs, launcher)
    return _carry_out(folder, runs, launcher)


def resume_sweep(folder: Path, overrides: Sequence[str] = ()) -> Sweep:
    """Finish every run that any sweep into this folder has planned."""
    folder = folder.resolve()
    stored = _stored(folder)
    launcher = [text for text in overrides if is_launcher_setting(text)]
    changes = [text for text in overrides if text not in launcher]
    runs = [
        RunPlan(
            amend(validate(run.config | {"output": str(folder / name)}), changes),
            tuple(run.overrides),
            tuple(run.notices),
            run.to_fit,
        )
        for name, run in stored.runs.items()
    ]
    _require_same_data(folder, runs)
    return _carry_out(folder, runs, launcher or stored.launcher)


def plan(given: Mapping[str, Override], folder: Path) -> list[RunPlan]:
    return plan_grids(_grids(given), folder)


def plan_grids(
    grids: Sequence[Sequence[Override]], folder: Path, named: Collection[str] = ()
) -> list[RunPlan]:
    """A run leaves out the options that its method, model, selector or data set lacks.

    Its folder is named after the keys that are swept or `named`.
    """
    runs: dict[str, RunPlan] = {}
    lacking: dict[str, tuple[UserError, dict[str, None]]] = {}
    for grid in grids:
        if (size := _size(grid)) + len(runs) > MAX_RUNS:
            raise UserError(f"the sweep has at least {size:,} runs; the limit is {MAX_RUNS:,}")
        swept = {o.key_or_group for o in grid if o.is_sweep_override()} | {
            "seed",
            "control",
            *named,
        }
        for lines in _combinations(grid):
            foreign: dict[str, UserError] = {}
            run = compose(_fitting_control(lines), foreign=foreign)
            config = run.config
            lines = [line for line in run.overrides if key_of(line) not in foreign]
            for key, error in foreign.items():
                lacking.setdefault(key, (error, {}))[1][_entry(config, key)["name"]] = None
            check_plugins(config)
            mark = _fingerprint(run, swept)
            words = [line for line in lines if key_of(line) in swept]
            name = re.sub(r"[^A-Za-z0-9_.=,]+", "_", ",".join(words))[:150].lstrip(".") or "run"
            # An earlier sweep may have made this run under another name.
            path = min(folder.glob(f"*-{mark}"), default=folder / f"{name}-{mark}")
            runs.setdefault(
                mark, replace(run, overrides=tuple(lines)).with_settings(output=str(path))
            )
    for key, (error, names) in lacking.items():
        if not any(key.partition(".")[2] in _entry(run.config, key) for run in runs.values()):
            raise error
        print(f"{key} is not an option of {', '.join(names)}, whose runs go without it")
    for notice in dict.fromkeys(notice for run in runs.values() for notice in run.notices):
        print(notice)
    return list(runs.values())


def key_of(line: str) -> str:
    return line.lstrip("+").partition("=")[0]


def _entry(config: Config, key: str) -> Plugin:
    return dict(getattr(config, key.partition(".")[0]))


def _grids(given: Mapping[str, Override]) -> list[list[Override]]:
    """The user's grid, laid over each of the experiment's."""
    if "experiment" in given and given["experiment"].is_sweep_override():
        choices = parse(line for [line] in _combinations([given["experiment"]]))
        return [grid for choice in choices for grid in _grids({**given, "experiment": choice})]
    grids = _outline(given)["sweeps"]
    if not isinstance(grids, list) or not all(isinstance(grid, dict) for grid in grids):
        raise UserError("sweeps must be a list of grids, as in conf/experiment/study.yaml")
    merged = []
    for grid in grids or [{}]:
        own = {o.key_or_group: o for o in parse(f"{key}={value}" for key, value in grid.items())}
        merged.append(list((own | dict(given)).values()))
    return merged


def _outline(given: Mapping[str, Override], without: str = "") -> dict[str, Any]:
    """The configuration as far as it says which runs there are, and where."""
    keys = {"experiment", "hydra.searchpath", "config_file", "sweeps", "data_root"} - {without}
    lines = [str(override.input_line) for key, override in given.items() if key in keys]
    return compose_tree(lines, foreign={}, partly=True)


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
    """A single value stays as it was typed, where Hydra would write 1.50 as 1.5."""
    choices = (
        [line for [line] in BasicSweeper.split_arguments([override], None)[0]]
        if override.is_sweep_override()
        else [str(override.input_line)]
        for override in grid
    )
    return [list(lines) for lines in product(*choices)]


def _fitting_control(lines: list[str]) -> list[str]:
    """A control keeps the method and selector that define it, whatever else is swept."""
    chosen = dict(line.partition("=")[::2] for line in lines)
    if (control := CONTROLS.get(chosen.get("control", ""))) is None:
        return lines
    method = control.choices.get("method")
    # FedCIL's options still apply to the controls that are made of it.
    same_method = method is None or method == chosen.get("method", "fedcil")
    groups = ("strategy",) if same_method else ("strategy", "method")
    return [line for line in lines if re.split(r"[.=]", line.lstrip("+"))[0] not in groups]


def _fingerprint(run: RunPlan, swept: Collection[str]) -> str:
    """The same for runs that differ only in how they are carried out, unless that is swept."""
    ignored = {*OPERATIONAL, "experiment"} - {key.partition(".")[0] for key in swept}
    # Public data is fitted only where it could not run, so there a default is as good as set.
    to_fit = {} if is_public(run.config.data["_target_"]) else run.to_fit
    tree = run.config.model_dump(exclude=ignored) | {"to_fit": to_fit}
    return hashlib.sha256(json.dumps(tree, sort_keys=True).encode()).hexdigest()[:10]


def _require_same_data(folder: Path, runs: Sequence[RunPlan]) -> None:
    """The report compares all runs in the folder, so one path must mean one data set to them."""
    if any(run.config.service for run in runs):
        raise UserError("a sweep's runs must finish, so none can have service=true")
    planned = {run.config.output: run.config for run in runs}
    paths = {config.data.get("path") for config in planned.values()}
    stamps: dict[object, str | None] = {}
    for each in find_runs(folder) if folder.is_dir() else ():
        if (record := stored_record(each)) is None or not record.stamp:
            continue
        if str(each) not in planned and record.path not in paths:
            continue
        config = planned.get(str(each))
        path = config.data.get("path") if config else record.path
        if path not in stamps:
            stamps[path] = stamp_of(config or stored_config(each))
        if stamps[path] in (None, record.stamp):
            continue
        clients = stored_clients(stored_config(each, [quoted("data.path", path)]))
        if changed := differences(record.tasks, prints_of(clients)):
            raise UserError(
                f"{path} has changed since the run {each.name} read it, in {listed(changed, 5)}. "
                "A verdict on both would mean nothing: choose another output, or put it back"
            )
        save_record(each, record.model_copy(update={"stamp": stamps[path]}))


def _stored(folder: Path) -> SweepPlan:
    file, empty = folder / SWEEP_FILE, SweepPlan(format=FORMAT, launcher=[], runs={})
    return read_record(SweepPlan, file) if file.exists() else empty


def _remember(folder: Path, runs: Sequence[RunPlan], launcher: list[str]) -> None:
    planned = _stored(folder).runs | {
        Path(run.config.output).name: PlannedRun(
            config=run.config.model_dump(),
            overrides=list(run.overrides),
            notices=list(run.notices),
            to_fit=run.to_fit,
        )
        for run in runs
    }
    plan = SweepPlan(format=FORMAT, launcher=launcher, runs=planned)
    write_atomically(folder / SWEEP_FILE, record_bytes(plan))


def _carry_out(folder: Path, runs: Sequence[RunPlan], launcher: Sequence[str]) -> Sweep:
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
    planned = {notice for run in runs for notice in run.notices}
    stored = (notice for path in finished for notice in StoredRun.open(path).notices)
    for notice in dict.fromkeys(notice for notice in stored if notice not in planned):
        print(notice)  # what was fitted to the data
    if finished:
        print(f"report: {write_report([folder])}")
    return Sweep(folder, finished, failures)
