"""This module is `hydra/launcher=ray`, which makes each run of a sweep a task on a Ray cluster.

It takes the settings of Hydra's own Ray plug-in, which can neither join a cluster nor be installed
beside joblib's.
"""

import pickle
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from faircfl.config.plan import RunPlan
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.ray.cluster import connected, count_workers, require_shared, usable_gpus
from faircfl.ray.worker import call_pickled
from faircfl.sweeps.job import Outcome, run_job

PREFIX = "hydra.launcher.ray"


def launch_on_ray(
    folder: Path, runs: Sequence[RunPlan], settings: Mapping[str, object]
) -> dict[Path, str]:
    """Carry out these runs, and return by run folder why any failed.

    Args:
        folder: the sweep's folder, which every machine must see.
        runs: the runs that have yet to finish.
        settings: the values of `hydra.launcher.ray.init.KEY` and `hydra.launcher.ray.remote.KEY`.
    """
    init_options, remote_options = _split_settings(settings)
    if any(run.config.engine.name == "ray" for run in runs):
        raise UserError("hydra/launcher=ray gives each run a worker of its own; use engine=local")
    address = init_options.pop("address", None)
    with connected(None if address is None else str(address), init_options):
        import ray

        options_of_runs = [_default_options(run.config) | remote_options for run in runs]
        distinct_options = {str(options): options for options in options_of_runs}
        for options in distinct_options.values():
            _check_cluster(folder, options)

        task = ray.remote(call_pickled)
        pending: dict[Any, Path] = {}
        try:
            for run, options in zip(runs, options_of_runs, strict=True):
                cpu_workers = max(1, int(options["num_cpus"] // run.config.threads))
                job = pickle.dumps(partial(run_job, run, cpu_workers))
                pending[task.options(**options).remote(job)] = Path(run.config.output)
            return _wait_for(pending)
        except KeyboardInterrupt:
            for reference in pending:
                ray.cancel(reference, force=True)
            raise


def _split_settings(settings: Mapping[str, object]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arguments of `ray.init`, and those of `ray.remote`."""
    tree = OmegaConf.create({"init": {}, "remote": {}})
    for key, value in settings.items():
        if not key.startswith((f"{PREFIX}.init.", f"{PREFIX}.remote.")):
            raise UserError(
                f"hydra/launcher=ray takes {PREFIX}.init.KEY and {PREFIX}.remote.KEY, not {key}"
            )
        if value is not None:
            OmegaConf.update(tree, key.removeprefix(f"{PREFIX}."), value)
    sections: Any = OmegaConf.to_container(tree)
    return sections["init"], sections["remote"]


def _default_options(config: Config) -> dict[str, Any]:
    """Return what a run reserves by default: a GPU if it can use one, or cores for its workers."""
    if usable_gpus(config.device):
        return {"num_cpus": config.threads, "num_gpus": 1}
    return {"num_cpus": config.threads * (config.workers or 1), "num_gpus": 0}


def _check_cluster(folder: Path, options: Mapping[str, Any]) -> None:
    """Check that Ray accepts these task options, and has machines for them that see the folder."""
    import ray

    try:
        ray.remote(call_pickled).options(**options)
    except (ValueError, TypeError) as error:
        raise UserError(f"{PREFIX}.remote: {error}") from None
    needs = {
        "CPU": options["num_cpus"],
        "GPU": options["num_gpus"],
        "memory": options.get("memory", 0),
        **options.get("resources", {}),
    }
    count_workers(needs)  # raises if there is room for none
    require_shared(folder, needs)


def _wait_for(pending: dict[Any, Path]) -> dict[Path, str]:
    """Take each task out of `pending` as it ends, and return why any failed.

    Ray starts a killed task again, three times by default, and its run resumes from its folder.
    """
    import ray

    failures = {}
    while pending:
        [reference], _ = ray.wait(list(pending))
        run_folder = pending.pop(reference)
        try:
            outcome = ray.get(reference)
        except ray.exceptions.RayError as error:
            outcome = Outcome(False, f"Ray lost its worker ({type(error).__name__})")
        if outcome.finished:
            print(outcome.text, flush=True)
        else:
            failures[run_folder] = outcome.text
    return failures
