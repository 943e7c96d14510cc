"""Handing a sweep's runs to a launcher: joblib, Ray, Slurm or another of Hydra's."""

import os
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from pathlib import Path

from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.errors import HydraException
from joblib import cpu_count, effective_n_jobs
from omegaconf import DictConfig

from faircfl.config.choices import FOLDER, own_hydra
from faircfl.config.overrides import parse, quoted
from faircfl.config.plan import RunPlan
from faircfl.core.errors import UserError
from faircfl.offline import ray_environment
from faircfl.sweeps.gpu_slots import GpuSlots, gpu_slots
from faircfl.sweeps.job import carry_out
from faircfl.sweeps.ray_launcher import launch_on_ray
from server_app.store.stored_run import is_finished, is_run_folder

LAUNCHER, JOBLIB_JOBS = "hydra/launcher", "hydra.launcher.n_jobs"
KILLED = f"a worker was killed, perhaps for memory; resume with a lower {JOBLIB_JOBS}"
UNSEEN = "its job ended, but this machine sees no finished run; do all machines share the folder?"

Runs = Sequence[RunPlan]


def is_launcher_setting(key: str) -> bool:
    return key.lstrip("+~").startswith((LAUNCHER, "hydra.launcher"))


def launch(folder: Path, runs: Runs, launcher: Sequence[str]) -> dict[Path, str]:
    """Returns why each failed run failed. One failure does not stop the rest."""
    parsed = parse(launcher)
    if swept := [override.key_or_group for override in parsed if override.is_sweep_override()]:
        raise UserError(f"{swept[0]} takes one value")
    settings = {override.key_or_group: override.value() for override in parsed}
    plugin = settings.pop(LAUNCHER, "joblib")
    if plugin == "ray":
        failures = launch_on_ray(folder, runs, settings)
    elif plugin == "joblib":
        failures = _on_joblib(folder, runs, launcher, settings.get(JOBLIB_JOBS))
    else:
        with ray_environment() if "ray" in str(plugin) else nullcontext():
            failures = _on_hydra(folder, runs, launcher)
    return dict.fromkeys(_unfinished(runs), UNSEEN) | failures


def _on_joblib(folder: Path, runs: Runs, launcher: Sequence[str], jobs: object) -> dict[Path, str]:
    at_once = max(1, cpu_count() // max(run.config.threads for run in runs))
    if jobs is None:
        jobs = min(len(runs), at_once)
        launcher = [*launcher, f"{JOBLIB_JOBS}={jobs}"]
    if not isinstance(jobs, int) or not jobs:
        raise UserError(f"{JOBLIB_JOBS} must be a whole number other than 0")
    # The runs share the cores, so each gets its part and no more.
    share = max(1, at_once // effective_n_jobs(jobs))
    slots = gpu_slots(run.config.device for run in runs)
    failures: dict[Path, str] = {}
    while runs:
        latest = _on_hydra(folder, runs, launcher, share, slots)
        failures = {path: c for path, c in failures.items() if not is_finished(path)} | latest
        # One killed worker ends joblib's pool. The runs that had not begun get a new one.
        waiting = [path for path, c in latest.items() if c == KILLED and not is_run_folder(path)]
        rest = [run for run in runs if Path(run.config.output) in waiting]
        runs = rest if len(rest) < len(runs) else []
    return failures


def _on_hydra(
    folder: Path,
    runs: Runs,
    launcher: Sequence[str],
    share: int | None = None,
    slots: GpuSlots | None = None,
) -> dict[Path, str]:
    caller = os.getpid()

    def task(job: DictConfig) -> str | None:
        if slots and os.getpid() != caller:
            slots.take()
        finished, text = carry_out(runs[job.job], share)
        if finished:
            print(text, flush=True)
        return None if finished else text

    overrides = [*launcher, quoted("hydra.sweep.dir", folder / ".launcher")]
    try:
        with own_hydra():
            hydra = Hydra.create_main_hydra2("faircfl", create_config_search_path(str(FOLDER)))
            [returns] = hydra.multirun(
                "launch",
                task,
                [*overrides, f"job=range({len(runs)})"],
                with_log_configuration=False,
            )
    except HydraException as error:
        raise UserError(f"the launcher cannot start: {error}") from None
    except BrokenProcessPool:
        return dict.fromkeys(_unfinished(runs), KILLED)
    except Exception as error:  # each launcher has its own way to say that a job was killed
        first_line = str(error).strip().partition("\n")[0]
        cause = f"unfinished when the launcher stopped with {type(error).__name__}: {first_line}"
        return dict.fromkeys(_unfinished(runs), cause)
    causes = zip(runs, (result.return_value for result in returns), strict=True)
    return {Path(run.config.output): cause for run, cause in causes if cause is not None}


def _unfinished(runs: Runs) -> list[Path]:
    paths = (Path(run.config.output) for run in runs)
    return [path for path in paths if not is_finished(path)]
