"""Whether a run is well, from its folder alone."""

import socket
import time
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from server_app.store.records import Process, Status, read_record
from server_app.store.stored_run import STATUS_FILE, StoredRun, is_run_folder

WELL, NEEDS_ATTENTION, STOPPED = 0, 1, 2
LAST_FAILURES = 10
LIVE = ("running", "waiting")


@dataclass(frozen=True)
class Health:
    folder: Path
    status: Status
    state: str  # the status's, or "dead" if the run ended without saying so
    failures: list[dict[str, Any]]  # of all rounds

    @classmethod
    def of(cls, folder: Path) -> "Health":
        if not is_run_folder(folder) and (folder / STATUS_FILE).is_file():
            status, records = read_record(Status, folder / STATUS_FILE), []
        else:
            stored = StoredRun.open(folder)
            status, records = stored.status, stored.rounds()
        failures = [{"round": r.get("round")} | f for r in records for f in r.get("failures", ())]
        is_dead = status.state in LIVE and _is_dead(status)
        return cls(folder, status, "dead" if is_dead else status.state, failures)

    @property
    def warnings(self) -> list[str]:
        """What somebody should look into now. Failures that a site has got over are not."""
        status = self.status
        found = [status.error] if status.error else []
        if self.state == "dead":
            found.append("The run's process is gone, or has long been silent. Resume it.")
        if status.withdrawing:
            found.append(f"The withdrawal of {status.withdrawing} is not complete. Run it again.")
        for name, site in status.sites.items():
            if site.problem:
                found.append(f"{name} fails at {site.problem}")
            elif site.absent and status.real_sites and self.state in LIVE:
                found.append(f"{name} is not connected.")
            found += [f"Drift at {name}. {text}" for text in site.drift]
        return found

    @property
    def exit_status(self) -> int:
        if self.state not in (*LIVE, "finished"):
            return STOPPED
        return NEEDS_ATTENTION if self.warnings else WELL

    def as_json(self) -> dict[str, Any]:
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
    if status.updated and status.patience and time.time() > status.updated + status.patience:
        return True
    process = status.process
    return process is not None and process.host == socket.gethostname() and _has_ended(process)


def _has_ended(process: Process) -> bool:
    try:
        found = psutil.Process(process.id)
        is_another = abs(found.create_time() - psutil.boot_time() - process.started) > 2
        return is_another or found.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False
