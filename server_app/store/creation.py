"""This module makes the folder of a new run."""

import uuid
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from continual.runtime.storage import UNFINISHED, delete_file, write_atomically
from faircfl.config.plan import RunPlan
from faircfl.core.errors import UserError
from server_app.store.records import FORMAT, RunDescription, Status, record_bytes
from server_app.store.run_folder import LOCK_FILE, locked
from server_app.store.status_file import write_status
from server_app.store.stored_run import RUN_FILE, STATUS_FILE, last_status

_PACKAGES = ("faircfl", "flwr", "torch", "numpy", "hydra-core")


def require_unused(path: Path) -> None:
    """Refuse an output folder that holds anything which a new run could overwrite."""
    if (path / RUN_FILE).exists():
        raise UserError(f"{path} already holds a run; resume it, or choose another output")
    if path.exists() and not path.is_dir():
        raise UserError(f"output is {path}, which is a file")
    harmless = {LOCK_FILE}
    if last_status(path).state == "failed":  # see `record_early_failure`
        harmless.add(STATUS_FILE)
    if any(each.name not in harmless and each.suffix != UNFINISHED for each in path.glob("*")):
        raise UserError(f"{path} is not empty; choose another output")


def create_folder(plan: RunPlan) -> None:
    """Make the plan's output folder, with a `run.json` that describes the run."""
    path = Path(plan.config.output)
    require_unused(path)
    path.mkdir(parents=True, exist_ok=True)
    with locked(path):
        require_unused(path)  # another process may have come first
        delete_file(path / STATUS_FILE)
        description = RunDescription(
            format=FORMAT,
            id=uuid.uuid4().hex,
            packages={name: _version(name) for name in _PACKAGES},
            overrides=plan.overrides,
            notices=plan.notices,
            # A simulation has been fitted to its data by now, but real sites' is unknown.
            open_ended="tasks" in plan.to_fit and plan.config.scenario.rounds is None,
            config=plan.config.model_dump(),
        )
        write_atomically(path / RUN_FILE, record_bytes(description, indent=1))


def record_early_failure(path: Path, cause: str) -> None:
    """Leave a status that says why a run could not begin, unless its folder is in use."""
    with suppress(UserError, OSError):
        require_unused(path)
        write_status(path, Status("failed", error=cause))


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # under `flwr run`, faircfl itself is not installed
        return None
