"""This module runs or resumes a sweep: it records the plan, launches the runs, and reports."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from continual.data.names import listed
from faircfl.config.named_code import imports_of
from faircfl.config.overrides import quoted
from faircfl.config.plan import RunPlan
from faircfl.config.schema import PLUGIN_GROUPS, Config
from faircfl.core.errors import UserError
from faircfl.report import write_report
from faircfl.report.study.choices import check_primary
from faircfl.report.study.columns import METRICS
from faircfl.sweeps.folders import prepare_sweep_folder
from faircfl.sweeps.launching import is_launcher_setting, launch
from faircfl.sweeps.planning import plan_sweep, read_request
from server_app.adopting import adopt
from server_app.opening import stored_clients, stored_config
from server_app.results.held_out_figures import HELD_OUT_METRICS
from server_app.store.data_record import (
    differences,
    record_of,
    save_data_record,
    stamp_of,
    stored_data_record,
)
from server_app.store.stored_run import StoredRun, find_runs, is_finished
from server_app.store.sweep_file import add_to_plan, planned_runs, stored_sweep
from server_app.table_rules import stored_rules
from server_app.trust.gate import UnnamedCode, admitted, admitted_launcher
from server_app.trust.new_runs import signed
from server_app.trust.user_code import Code


@dataclass(frozen=True)
class Sweep:
    """A sweep is many runs in one folder. This is how they ended.

    Attributes:
        folder: holds a folder for each run, and the report on them all.
        finished: the folders of the runs that have finished, now or earlier.
        failures: by run folder, why each of the other runs failed.
    """

    folder: Path
    finished: list[Path]
    failures: dict[Path, str]


def sweep(overrides: Sequence[str], *, config_dir: str | Path | None = None) -> Sweep:
    """Run every combination of values that the overrides name, and write the report.

    A run that has finished in the output folder is skipped, and one that has begun is resumed.

    Args:
        overrides: Hydra overrides in its sweep syntax, such as `seed=0,1,2`. `output` names the
            sweep's folder, and `hydra/launcher` and `hydra.launcher.KEY` set up the launcher.
            `primary_metric` names the metric that the report's verdict rests on.
        config_dir: a folder with your own choices, and optionally a primary config.

    Returns:
        The folder, the finished runs and the failures. A run that fails raises nothing.

    Raises:
        UserError: for bad input, which is found before any run starts.
    """
    request = read_request(overrides, config_dir)
    runs = plan_sweep(request.overrides, request.folder)
    return run_planned(request.folder, runs, request.launcher, request.primary_metric)


def run_planned(
    folder: Path, runs: Sequence[RunPlan], launcher: list[str], primary_metric: str | None = None
) -> Sweep:
    """Add these runs to the folder's plan, and carry them out with the launcher's overrides."""
    _require_no_service(runs)
    check_primary_metric(primary_metric, runs)
    _require_primary_metric_in_time(folder, primary_metric, runs)
    # The user has named the planned runs' code by asking for them.
    named = {each.path for run in runs for each in imports_of(run.config)}
    _require_same_data(folder, runs, sorted(named))
    runs = [signed(run) for run in runs]
    outputs, overrides = {run.config.output for run in runs}, {run.overrides for run in runs}
    earlier = planned_runs(folder)
    if any(run.overrides in overrides and run.config.output not in outputs for run in earlier):
        print(f"Earlier runs in {folder} ran other code or had other defaults, and are not reused")
    prepare_sweep_folder(folder)
    add_to_plan(folder, runs, launcher, primary_metric)
    return _carry_out(folder, runs, launcher)


def check_primary_metric(name: str | None, runs: Sequence[RunPlan]) -> None:
    """Refuse a primary metric that is neither built in nor one of these runs' own."""
    if name is not None:
        own = {path.rpartition(".")[2] for run in runs for path in run.config.metrics}
        if any(run.config.scenario.held_out for run in runs):
            own |= HELD_OUT_METRICS.keys()
        check_primary(name, [*METRICS, *sorted(own)])


def _require_primary_metric_in_time(
    folder: Path, name: str | None, runs: Sequence[RunPlan]
) -> None:
    """Refuse a new primary metric for runs that have finished, as it would pass for the plan."""
    is_new = name is not None and name != stored_sweep(folder).primary_metric
    if is_new and any(is_finished(Path(run.config.output)) for run in runs):
        raise UserError(
            f"Some of these runs have finished, and were not planned with primary_metric={name}. "
            f"Set it to null, and then give `faircfl report` the flag --primary {name}"
        )


def resume_sweep(folder: Path, overrides: Sequence[str] = (), code: Code = ()) -> Sweep:
    """Finish every run that any sweep into this folder has planned.

    Args:
        folder: the sweep's folder.
        overrides: new values for the keys that may change, and for the launcher.
        code: the files, folders or installed modules of its plug-ins, if it was made elsewhere.
    """
    folder = folder.resolve()
    launcher = [text for text in overrides if is_launcher_setting(text)]
    changes = [text for text in overrides if text not in launcher]
    runs = [_resumed(run, changes, code) for run in planned_runs(folder)]
    _require_no_service(runs)
    if not launcher and not all(is_finished(Path(run.config.output)) for run in runs):
        stored = stored_sweep(folder)
        launcher = admitted_launcher(folder, stored.launcher, stored.launcher_signature)
    _require_same_data(folder, runs, code)
    for run_folder in find_runs(folder):
        adopt(run_folder, code)
    prepare_sweep_folder(folder)
    return _carry_out(folder, runs, launcher)


def _resumed(run: RunPlan, overrides: Sequence[str], code: Code) -> RunPlan:
    """Return a stored plan with these overrides, once the code that it names has been admitted."""
    if is_finished(Path(run.config.output)):
        return replace(run, config=admitted(run.config, run.signature, overrides, needs=()))
    config = admitted(run.config, run.signature, overrides, code=code)
    return signed(replace(run, config=config, signature=""))


def _require_no_service(runs: Sequence[RunPlan]) -> None:
    if any(run.config.service for run in runs):
        raise UserError("a sweep's runs must finish, so none can have service=true")


def _require_same_data(folder: Path, runs: Sequence[RunPlan], code: Code) -> None:
    """Refuse data that has changed since a run in the folder read it.

    The report compares all runs in the folder, so one path must mean one data set to them. The
    data is read only if its files' stamp has changed, and then the run records the new stamp.
    """
    if not folder.is_dir():
        return
    planned = {run.config.output: run.config for run in runs}
    planned_paths = {config.data.get("path") for config in planned.values()}
    stamps: dict[object, str | None] = {}  # by data path
    for run_folder in find_runs(folder):
        record = stored_data_record(run_folder)
        if record is None or not record.stamp:
            continue
        config = planned.get(str(run_folder))
        path = config.data.get("path") if config else record.path
        if path not in planned_paths:
            continue
        if path not in stamps:
            stamps[path] = stamp_of(config or stored_config(run_folder, needs=()))
        if stamps[path] in (None, record.stamp):
            continue
        stored = _config_for_reading(run_folder, path, code)
        clients = stored_clients(stored, stored_rules(stored, simulated=True))
        now = record_of(stored, clients, stamp=None)
        if changed := differences(record.tasks, now.tasks) + record.changed_held_out(now):
            raise UserError(
                f"{path} has changed since the run {run_folder.name} read it, "
                f"in {listed(changed, 5)}. "
                "A verdict on both would mean nothing: choose another output, or put it back"
            )
        save_data_record(run_folder, record.model_copy(update={"stamp": stamps[path]}))


def _config_for_reading(run_folder: Path, path: object, code: Code) -> Config:
    """Return the configuration by which an earlier run would read the data that is at `path`."""
    overrides = [quoted("data.path", path), "callbacks=[]"]
    try:
        return stored_config(run_folder, overrides, code=code, needs=PLUGIN_GROUPS)
    except UnnamedCode as refusal:
        raise UnnamedCode(
            f"{refusal}\nThe files at {path} are newer than that run, and comparing them takes its "
            "code. Give it once to `faircfl resume` on the sweep, or choose another output."
        ) from None


def _carry_out(folder: Path, runs: Sequence[RunPlan], launcher: Sequence[str]) -> Sweep:
    """Launch the runs that have not finished, say how they ended, and write the report."""
    run_folders = [Path(run.config.output) for run in runs]
    due = [run for run in runs if not is_finished(Path(run.config.output))]
    print(f"{len(runs)} runs in {folder}, of which {len(due)} are still to do", flush=True)
    try:
        failures = launch(folder, due, launcher) if due else {}
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"To go on: faircfl resume {shlex.quote(str(folder))}") from None
    for run_folder, cause in failures.items():
        print(f"faircfl: {run_folder.name} failed: {cause}", file=sys.stderr)
    finished = [run_folder for run_folder in run_folders if is_finished(run_folder)]
    _print_new_notices(runs, finished)
    if finished:
        print(f"report: {write_report([folder])}")
    return Sweep(folder, finished, failures)


def _print_new_notices(runs: Sequence[RunPlan], finished: Sequence[Path]) -> None:
    """Print, once each, the notices that runs gained when they were fitted to their data."""
    seen = {notice for run in runs for notice in run.notices}
    for run_folder in finished:
        for notice in StoredRun.open(run_folder).notices:
            if notice not in seen:
                seen.add(notice)
                print(notice)
