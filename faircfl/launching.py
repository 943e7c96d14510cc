"""Handing a sweep's runs to a Hydra launcher plugin: joblib, Ray, Slurm or another."""

import logging
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from pathlib import Path

from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.errors import HydraException
from joblib import cpu_count
from omegaconf import DictConfig

from continual.devices import choose_device
from faircfl.config.choices import FOLDER, own_hydra
from faircfl.config.overrides import parse, quoted
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.offline import ray_environment
from faircfl.runs import start
from server_app.results import mark_of
from server_app.stored_run import is_finished, is_run_folder

JOBLIB_JOBS = "hydra.launcher.n_jobs"


def is_launcher_setting(key: str) -> bool:
    return key.lstrip("+~").startswith(("hydra/launcher", "hydra.launcher"))


def launch(
    folder: Path, runs: Sequence[tuple[Config, list[str]]], launcher: Sequence[str]
) -> dict[Path, str]:
    """Returns why each failed run failed. One failure does not stop the rest."""
    settings = {override.key_or_group: override.value() for override in parse(launcher)}
    overrides = [*launcher, quoted("hydra.sweep.dir", folder / ".launcher")]
    plugin = settings.get("hydra/launcher", "joblib")
    if plugin == "joblib":
        threads = max(config.threads for config, _ in runs)
        jobs = settings.get(JOBLIB_JOBS)
        if jobs is None:
            jobs = max(1, min(len(runs), cpu_count() // threads))
            overrides.append(f"{JOBLIB_JOBS}={jobs}")
        if not isinstance(jobs, int) or not jobs:
            raise UserError(f"{JOBLIB_JOBS} must be a whole number other than 0")
        # The runs share the cores, so each gets its part and no more.
        share = max(1, cpu_count() // threads // jobs)
        runs = [(_with_workers(config, share), lines) for config, lines in runs]

    def task(job: DictConfig) -> str | None:
        return _carry_out(*runs[job.job])

    try:
        with own_hydra(), ray_environment() if "ray" in str(plugin) else nullcontext():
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
        # The system killed a worker, and joblib then ends the others. Their rounds are safe.
        cause = "a worker was killed, perhaps for memory; resume with a lower " + JOBLIB_JOBS
        paths = [Path(config.output) for config, _ in runs]
        return {path: cause for path in paths if not is_finished(path)}
    causes = zip(runs, (result.return_value for result in returns), strict=True)
    return {Path(config.output): cause for (config, _), cause in causes if cause is not None}


def _with_workers(config: Config, share: int) -> Config:
    on_cpu = choose_device(config.device).type == "cpu"
    return config.model_copy(update={"workers": config.workers or share}) if on_cpu else config


def _carry_out(config: Config, overrides: list[str]) -> str | None:
    path = Path(config.output)
    try:
        summary = start(config, None if is_run_folder(path) else overrides, quiet=True).summary
    except (UserError, OSError) as error:
        return str(error)
    except Exception as error:
        logging.getLogger(__name__).debug("%s failed", path, exc_info=True)
        return repr(error)
    mark = f". {mark}" if (mark := mark_of(config.model_dump())) else ""
    print(f"finished {path.name}: AA {summary.average_accuracy or 0:.3f}{mark}", flush=True)
    return None
