"""These functions tell the user whether, and by which command, a stored run can go on."""

import json
import shlex
from pathlib import Path

from continual.data.names import listed
from faircfl.config.objects import GIVEN, python_resume_call
from faircfl.config.schema import Config
from faircfl.config.sources import is_public
from server_app.checks import check_simulated_service
from server_app.store.data_record import stamp_of, stored_data_record
from server_app.store.stored_run import last_status


def reason_not_to_resume(config: Config) -> str | None:
    """Return why a finished run need not be simulated further, or None if it may have work.

    This reads none of the run's data: it only looks at whether the files have changed.
    """
    folder, path = Path(config.output), config.data.get("path")
    if not (status := last_status(folder)).is_finished:
        return None
    finished, record, stamp = f"{folder} is finished", stored_data_record(folder), stamp_of(config)
    if status.real_sites:
        command = flower_resume_command(config, simulated=False)
        return f"{finished}. To take its sites' new data: {command}"
    if config.service:
        check_simulated_service(config)
    if record and record.pending:
        return None
    lacks_its_data = GIVEN in config.data and "data" not in config.objects
    if is_public(config.data["_target_"]) or lacks_its_data:
        return finished
    if isinstance(path, str) and stamp is None:
        return f"{finished}. Its data is no longer at {path}; data.path says where to look for more"
    if record is None:
        if config.faults.accept_changed_data:
            return None
        return (
            f"{finished}. It has no fingerprints of its data, so it takes new data only with "
            "faults.accept_changed_data=true, by which you vouch for the old"
        )
    is_unchanged = stamp is not None and stamp == record.stamp
    return nothing_new_message(folder) if is_unchanged and not config.service else None


def has_work(folder: Path) -> bool:
    """Return whether a simulation whose data has just been reviewed has any round to play."""
    record, status = stored_data_record(folder), last_status(folder)
    if record and record.pending:
        return True
    return not status.is_finished and status.state != "waiting"


def nothing_new_message(folder: Path) -> str:
    """Return what to say of a finished run whose data holds no new task."""
    withdrawn = last_status(folder).withdrawn
    unread = f". Rows of withdrawn sites are not used: {listed(withdrawn)}" if withdrawn else ""
    return f"{folder} is finished, and its data has nothing new to learn{unread}"


def resume_command(config: Config) -> str:
    """Return the command, or else the Python call, that resumes a simulation."""
    command = f"faircfl resume {shlex.quote(config.output)}"
    if config.service:
        command += " service=true"
    return python_resume_call(config) or command


def flower_resume_command(config: Config, simulated: bool) -> str:
    """Return the command that resumes a run through `flwr run`."""
    settings = f"resume={json.dumps(config.output, ensure_ascii=False)}"
    if config.service:
        settings += ' overrides="service=true"'
    superlink = "" if simulated else "SUPERLINK "
    return f"faircfl flower flwr run . {superlink}--stream --run-config {shlex.quote(settings)}"


def withdraw_command(folder: str, site: str, *others: str) -> str:
    """Return the command that withdraws these sites together."""
    words = ["faircfl", "withdraw", folder, site]
    for other in others:
        words += ["--also", other]
    return shlex.join(words)
