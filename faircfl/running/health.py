"""This module tells whether a run is well, from its folder alone."""

import socket
import time
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import psutil

from faircfl.core.notes import harm_warning
from server_app.store.records import Process, Status, read_record
from server_app.store.stored_run import STATUS_FILE, StoredRun, is_run_folder
from server_app.store.write_failures import write_failure

WELL, NEEDS_ATTENTION, STOPPED = 0, 1, 2  # exit statuses
LAST_FAILURES = 10  # that are shown
START_TOLERANCE = 2  # seconds by which two readings of one process's start may differ


@dataclass(frozen=True)
class RunHealth:
    """A run's health is what `faircfl status` reports.

    Attributes:
        folder: the run folder.
        status: the last one that the run wrote.
        state: that status's state, or "dead" if the run has ended without saying so.
        failures: those of all rounds, each with its `round`.
    """

    folder: Path
    status: Status
    state: str
    failures: list[dict[str, Any]]

    @classmethod
    def of(cls, folder: Path) -> Self:
        """Return the health of a run, also of one that was refused and left only a status."""
        if not is_run_folder(folder) and (folder / STATUS_FILE).is_file():
            status, records = read_record(Status, folder / STATUS_FILE), []
        else:
            stored = StoredRun.open(folder)
            status, records = stored.status, stored.rounds()
        failures = []
        for record in records:
            failures += [{"round": record.get("round")} | f for f in record.get("failures", ())]
        if cause := write_failure(folder):
            return cls(folder, replace(status, state="failed", error=cause), "failed", failures)
        is_dead = status.claims_to_be_live and _is_dead(status)
        return cls(folder, status, "dead" if is_dead else status.state, failures)

    @property
    def is_live(self) -> bool:
        return self.status.claims_to_be_live and self.state != "dead"

    @property
    def warnings(self) -> list[str]:
        """These need a look now. A failure that its site has got over is not among them."""
        status = self.status
        found = [status.error] if status.error else []
        if self.state == "dead":
            found.append("The run's process is gone, or has long been silent. Resume it.")
        if status.withdrawing:
            found.append(f"The withdrawal of {status.withdrawing} is not complete. Run it again.")
        for name, site in status.sites.items():
            if site.problem:
                found.append(f"{name} fails at {site.problem}")
            elif site.absent and status.real_sites and self.is_live:
                found.append(f"{name} is not connected.")
            if site.harm:
                found.append(harm_warning(name, site.harm, site.weight))
            found += [f"Drift at {name}. {text}" for text in site.drift]
        return found

    @property
    def exit_status(self) -> int:
        if not self.is_live and self.state != "finished":
            return STOPPED
        return NEEDS_ATTENTION if self.warnings else WELL

    def as_json(self) -> dict[str, Any]:
        """Return what `faircfl status --json` prints."""
        status = self.status
        return {
            "state": self.state,
            "exit_status": self.exit_status,
            "round": status.round,
            "rounds": status.rounds,
            "model": status.model or None,
            "updated": iso_time(status.updated),
            "sites": {
                name: asdict(site) | {"last_contact": iso_time(site.last_contact)}
                for name, site in status.sites.items()
            },
            "warnings": self.warnings,
            "failure_count": len(self.failures),
            "last_failures": self.failures[-LAST_FAILURES:],
            "notes": [str(note) for note in status.notes],
        }


def iso_time(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(int(seconds), UTC).isoformat()


def _is_dead(status: Status) -> bool:
    """Return whether the status is overdue, or its process is known to have ended."""
    if status.updated and status.patience and time.time() > status.updated + status.patience:
        return True
    process = status.process
    return process is not None and process.host == socket.gethostname() and _has_ended(process)


def _has_ended(process: Process) -> bool:
    try:
        found = psutil.Process(process.id)
        started = found.create_time() - psutil.boot_time()
        id_was_reused = abs(started - process.started) > START_TOLERANCE
        return id_was_reused or found.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False
