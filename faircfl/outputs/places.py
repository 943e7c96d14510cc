"""This module refuses the places in which an output would harm a run or its data."""

from pathlib import Path

from client_app.hosted import CLIENTS_FOLDER
from continual.runtime.numbered_models import MODELS_FOLDER
from faircfl.config.compose import absolute
from faircfl.config.schema import Config
from faircfl.config.sources import is_public
from faircfl.core.errors import UserError
from faircfl.outputs.report_files import REPORT_ENTRIES
from server_app.store import stored_run
from server_app.store.checkpoints import CHECKPOINTS_FOLDER, MEMORY_FOLDER
from server_app.table_rules import SCHEMA_FILE

# A run may write or clear these at any time, so they are its own even while they do not exist.
_RUN_ENTRIES = {
    stored_run.LOG_FILE,
    stored_run.STEERING_FILE,
    stored_run.PARTITION_FILE,
    stored_run.SAMPLES_FOLDER,
    SCHEMA_FILE,
    MODELS_FOLDER,
    CHECKPOINTS_FOLDER,
    MEMORY_FOLDER,
    CLIENTS_FOLDER,
    *REPORT_ENTRIES,
}


def output_path(path: str | Path) -> Path:
    """Return where an output would go, with links followed, unless any run has that place."""
    output = Path(absolute(path))
    for entry in (output, *output.parents):
        if entry.name in _RUN_ENTRIES and stored_run.is_run_folder(entry.parent):
            raise UserError(f"{entry} belongs to the run {entry.parent}. Name another output")
    return output


def require_outside_data(output: Path, config: Config) -> None:
    """Refuse an `output_path` that is a run's training data, or that it would read as more."""
    path = config.data.get("path")
    if not path or not isinstance(path, str) or is_public(config.data["_target_"]):
        return
    data = Path(absolute(path))
    if is_same_file(output, data):
        raise UserError(f"{output} is the run's training data. Name another output")
    if output.is_relative_to(data) and not output.is_relative_to(config.output):
        raise UserError(f"{output} is inside the run's training data. Name another output")


def is_same_file(first: Path, second: Path) -> bool:
    """Return whether two paths lead to one file that exists, by whatever links."""
    return first.exists() and second.exists() and first.samefile(second)
