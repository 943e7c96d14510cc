"""This module turns a sweep's overrides into its runs, each composed, checked and given a folder.

A grid is a list of overrides, of which some have several values. Its runs are all combinations of
those values. A sweep is one grid, or one for each entry of its experiment's `sweeps`.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.types import Override

from faircfl.config.compose import absolute, compose, new_folder, outline
from faircfl.config.controls import CONTROLS
from faircfl.config.digests import code_digests
from faircfl.config.overrides import as_text, by_key, config_dir_overrides, for_shell, parse
from faircfl.config.plan import RunPlan
from faircfl.config.schema import OPERATIONAL_KEYS
from faircfl.config.sources import is_public
from faircfl.core.errors import UserError
from faircfl.sweeps.launching import check_launcher, is_launcher_setting
from faircfl.sweeps.run_folders import run_folder
from server_app.checks import check_plugins
from server_app.private_options import IN_A_SWEEP, checked_for_privacy
from server_app.store.stored_run import RUN_FILE
from server_app.store.sweep_file import planned_runs

MAX_RUNS = 10_000
# Only these keys decide where a sweep goes, and with `experiment` which grids it has.
_OUTLINE_KEYS = ("hydra.searchpath", "config_file", "sweeps", "data_root")

Grid = Sequence[Override]


class SweepRequest(NamedTuple):
    """A request is a sweep's overrides, sorted by what they are for.

    Attributes:
        overrides: by key, those for the runs.
        folder: the sweep's folder, from `output`.
        launcher: those for the launcher, as they were typed.
        primary_metric: the metric that the report is to rest on, if any.
    """

    overrides: dict[str, Override]
    folder: Path
    launcher: list[str]
    primary_metric: str | None


def read_request(overrides: Sequence[str], config_dir: str | Path | None) -> SweepRequest:
    """Sort a sweep's overrides, and choose its folder."""
    for_runs, launcher = {}, []
    for override in parse([*config_dir_overrides(config_dir), *overrides]):
        if is_launcher_setting(override.key_or_group):
            launcher.append(str(override.input_line))
        else:
            for_runs[override.key_or_group] = override
    check_launcher(launcher)

    output = for_runs.pop("output", None)
    if output and output.is_sweep_override():
        raise UserError(
            "output is the folder of a sweep's runs, and takes one value. "
            f"If that is its name, write {for_shell('output', as_text(output))}"
        )
    path = as_text(output) if output else _outline(for_runs, _OUTLINE_KEYS)["output"]
    folder = Path(absolute(path or new_folder("sweep")))
    if (folder / RUN_FILE).exists():
        raise UserError(f"{folder} holds a single run; choose another output for the sweep")
    primary_metric = _primary_metric(for_runs)
    for_runs.pop("primary_metric", None)
    return SweepRequest(for_runs, folder, launcher, primary_metric)


def _primary_metric(overrides: Mapping[str, Override]) -> str | None:
    """Return the primary metric that the user, the user's config or the one experiment names."""
    single = {key: each for key, each in overrides.items() if not each.is_sweep_override()}
    name = _outline(single, (*_OUTLINE_KEYS, "experiment", "primary_metric"))["primary_metric"]
    if "primary_metric" in overrides.keys() - single.keys() or not isinstance(name, str | None):
        raise UserError("primary_metric is the name of one metric, such as worst_tenth_accuracy")
    return name


def plan_sweep(overrides: Mapping[str, Override], folder: Path) -> list[RunPlan]:
    """Return the runs of these overrides, laid over each of the experiment's grids."""
    return plan_grids(_grids(overrides), folder)


def plan_grids(
    grids: Sequence[Grid], folder: Path, named_keys: Collection[str] = ()
) -> list[RunPlan]:
    """Return the distinct runs of these grids, and print their notices.

    A run goes without any option that its method, model, selector or data set lacks. An option
    that no run has is an error.

    Args:
        grids: the grids.
        folder: the sweep's folder, in which each run gets one of its own.
        named_keys: the keys that go into a run's name, beside the swept ones, seed and control.
    """
    runs: dict[str, RunPlan] = {}  # by fingerprint
    errors: dict[str, UserError] = {}  # by option, from the first run that lacks it
    lacking: dict[str, list[str]] = defaultdict(list)  # by option, the choices that lack it
    earlier_runs = planned_runs(folder)
    for grid in grids:
        size = _size(grid)
        if size + len(runs) > MAX_RUNS:
            raise UserError(f"the sweep has at least {size:,} runs; the limit is {MAX_RUNS:,}")
        swept = [override.key_or_group for override in grid if override.is_sweep_override()]
        name_keys = {*swept, *named_keys, "seed", "control"}
        # The fingerprint in an earlier run's name may be of an older format's configuration.
        earlier: dict[str, list[Path]] = defaultdict(list)
        for run in earlier_runs:
            earlier[_fingerprint(run, name_keys)].append(Path(run.config.output))
        for lines in _combinations(grid):
            run, unknown_options = _plan_run(lines)
            for option, error in unknown_options.items():
                errors.setdefault(option, error)
                lacking[option].append(_entry_of(run, option)["name"])
            fingerprint = _fingerprint(run, name_keys)
            words = [line for line in run.overrides if key_of(line) in name_keys]
            output = run_folder(folder, words, fingerprint, run.code or {}, earlier[fingerprint])
            runs.setdefault(fingerprint, run.with_settings(output=str(output)))

    for option, choices in lacking.items():
        if not any(option.partition(".")[2] in _entry_of(run, option) for run in runs.values()):
            raise errors[option]
        names = ", ".join(dict.fromkeys(choices))
        print(f"{option} is not an option of {names}, whose runs go without it")
    for notice in dict.fromkeys(notice for run in runs.values() for notice in run.notices):
        print(notice)
    return list(runs.values())


def key_of(line: str) -> str:
    """Return the key of an override that has not been parsed."""
    return line.lstrip("+").partition("=")[0]


def _outline(overrides: Mapping[str, Override], keys: Collection[str]) -> dict[str, Any]:
    """Return the configuration as far as the overrides of these keys decide it."""
    return outline([str(overrides[key].input_line) for key in overrides if key in keys])


def _grids(overrides: Mapping[str, Override]) -> list[Grid]:
    """Return each grid of each chosen experiment, with the user's overrides laid over it."""
    grids: list[Grid] = []
    experiment = overrides.get("experiment")
    if experiment and experiment.is_sweep_override():
        for choice in parse(_single_overrides(experiment)):
            grids += _grids({**overrides, "experiment": choice})
        return grids
    entries = _outline(overrides, (*_OUTLINE_KEYS, "experiment"))["sweeps"]
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UserError("sweeps must be a list of grids, as in conf/experiment/study.yaml")
    for entry in entries or [{}]:
        grid = by_key(parse(f"{key}={value}" for key, value in entry.items()))
        grid.update(overrides)
        grids.append(list(grid.values()))
    return grids


def _size(grid: Grid) -> int:
    """Count a grid's runs. Of a very long range, only enough is counted to exceed the limit."""
    size = 1
    for override in grid:
        if override.is_sweep_override():
            if not override.is_discrete_sweep():
                raise UserError(f"{override.input_line} is not a list of values")
            size *= len(list(islice(override.sweep_iterator(), MAX_RUNS + 1)))
    return size


def _combinations(grid: Grid) -> list[list[str]]:
    """Return the overrides of each of a grid's runs."""
    return [list(lines) for lines in product(*map(_single_overrides, grid))]


def _single_overrides(override: Override) -> list[str]:
    """Return one override for each value of this one."""
    if not override.is_sweep_override():
        return [str(override.input_line)]  # as it was typed; Hydra would write 1.50 as 1.5
    [batch] = BasicSweeper.split_arguments([override], max_batch_size=None)
    return [line for [line] in batch]


def _plan_run(lines: list[str]) -> tuple[RunPlan, dict[str, UserError]]:
    """Return one checked run, and the error for each option that it had to go without."""
    unknown_options: dict[str, UserError] = {}
    run = compose(_without_overrides_of_control(lines), unknown_options=unknown_options)
    check_plugins(run.config)
    run = checked_for_privacy(run, IN_A_SWEEP)
    used = tuple(line for line in run.overrides if key_of(line) not in unknown_options)
    return replace(run, overrides=used, code=code_digests(run.config)), unknown_options


def _without_overrides_of_control(lines: list[str]) -> list[str]:
    """Leave out the overrides that would change the selector or the method of a run's control."""
    values = dict(line.partition("=")[::2] for line in lines)
    control = CONTROLS.get(values.get("control", ""))
    if control is None:
        return lines
    fixed_groups = {"strategy"}
    # Options for FedCIL, the default method, still apply to the controls that are made of it.
    if "method" in control.choices and control.choices["method"] != values.get("method", "fedcil"):
        fixed_groups.add("method")
    return [line for line in lines if key_of(line).partition(".")[0] not in fixed_groups]


def _entry_of(run: RunPlan, option: str) -> dict[str, Any]:
    """Return a run's entry for the group of an option, such as `method` for `method.mu`."""
    return getattr(run.config, option.partition(".")[0])


def _fingerprint(run: RunPlan, name_keys: Collection[str]) -> str:
    """Return a hash of what a run is. How it is carried out counts only if that is in its name."""
    ignored = {*OPERATIONAL_KEYS, "experiment"} - {key.partition(".")[0] for key in name_keys}
    # Public data is fitted only where it could not run, so there a default is as good as set.
    to_fit = {} if is_public(run.config.data["_target_"]) else run.to_fit
    tree = run.config.model_dump(exclude=ignored) | {"to_fit": to_fit}
    # A run from before an option was added lacks it. Only its class knows that, and it may be a
    # user's, so no migration can fill it in.
    tree["method"] = {key: value for key, value in tree["method"].items() if value is not None}
    return hashlib.sha256(json.dumps(tree, sort_keys=True).encode()).hexdigest()[:10]
