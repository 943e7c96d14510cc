"""`hydra/launcher=ray`: each run of a sweep as a task on a Ray cluster.

It takes the settings of Hydra's plug-in, which can neither join a cluster nor be installed beside
joblib.
"""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from faircfl.config.plan import RunPlan
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.ray.app import run_in_worker
from faircfl.ray.cluster import connected, gpus_for, require_shared, room_for

PREFIX = "hydra.launcher.ray"


def launch_on_ray(
    folder: Path, runs: Sequence[RunPlan], settings: Mapping[str, object]
) -> dict[Path, str]:
    """Returns why each failed run failed."""
    init, remote = _sections(settings)
    if any(run.config.engine.name == "ray" for run in runs):
        raise UserError("hydra/launcher=ray gives each run a worker of its own; use engine=local")
    address = init.pop("address", None)
    with connected(None if address is None else str(address), init):
        import ray

        defaults = [_default_options(run.config) for run in runs]
        for options in {str(each): each | remote for each in defaults}.values():
            needs = _needs(options)
            room_for(needs)
            require_shared(folder, needs)
        task, pending = ray.remote(run_in_worker), {}
        try:
            for run, default in zip(runs, defaults, strict=True):
                options = default | remote
                share = max(1, int(options["num_cpus"] // run.config.threads))
                job = task.options(**options).remote(pickle.dumps((run, share)))
                pending[job] = Path(run.config.output)
            return _collect(pending)
        except KeyboardInterrupt:
            for job in pending:
                ray.cancel(job, force=True)
            raise


def _sections(settings: Mapping[str, object]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of `ray.init`, and those of `ray.remote`."""
    tree = OmegaConf.create({"init": {}, "remote": {}})
    for key, value in settings.items():
        if not key.startswith((f"{PREFIX}.init.", f"{PREFIX}.remote.")):
            raise UserError(
                f"hydra/launcher=ray takes {PREFIX}.init.KEY and {PREFIX}.remote.KEY, not {key}"
            )
        if value is not None:
            OmegaConf.update(tree, key.removeprefix(f"{PREFIX}."), value)
    plain: Any = OmegaConf.to_container(tree)
    return plain["init"], plain["remote"]


def _default_options(config: Config) -> dict[str, Any]:
    if gpus_for(config.device):
        return {"num_cpus": config.threads, "num_gpus": 1}
    return {"num_cpus": config.threads * (config.workers or 1), "num_gpus": 0}


def _needs(options: Mapping[str, Any]) -> dict[str, float]:
    import ray

    try:
        ray.remote(run_in_worker).options(**options)
    except (ValueError, TypeError) as error:
        raise UserError(f"{PREFIX}.remote: {error}") from None
    needs = {"CPU": options["num_cpus"], "GPU": options["num_gpus"]}
    return needs | {"memory": options.get("memory", 0)} | options.get("resources", {})


def _collect(pending: dict[Any, Path]) -> dict[Path, str]:
    """Ray starts a killed run again, three times by default, and it resumes from its folder."""
    import ray

    failures = {}
    while pending:
        [job], _ = ray.wait(list(pending))
        path = pending.pop(job)
        try:
            finished, text = ray.get(job)
        except ray.exceptions.RayError as error:
            finished, text = False, f"Ray lost its worker ({type(error).__name__})"
        if finished:
            print(text, flush=True)
        else:
            failures[path] = text
    return failures
