"""This module writes `status.json`, which tells readers and monitors where a run stands."""

import socket
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import psutil

from continual.runtime.storage import write_atomically
from faircfl.config.schema import Config
from server_app.store.checkpoints import LogMarks
from server_app.store.records import Process, SiteStatus, Status, record_bytes
from server_app.store.stored_run import LOG_FILE, ROUNDS_FILE, STATUS_FILE, STEERING_FILE
from strategies.federation_state import FederationState, Member
from strategies.roster.health import Health

SiteStatuses = Mapping[str, SiteStatus]


def write_status(folder: Path, status: Status) -> None:
    """Write a status, stamped with the time and with this process."""
    own = psutil.Process()
    process = Process(socket.gethostname(), own.pid, own.create_time() - psutil.boot_time())
    stamped = replace(status, updated=round(time.time(), 3), process=process)
    write_atomically(folder / STATUS_FILE, record_bytes(stamped, indent=1))


def status_of(config: Config, federation: FederationState, sites: SiteStatuses) -> Status:
    """Return the status of a running federation, as yet without its logs' lengths.

    Args:
        config: the run's configuration.
        federation: the strategy's state.
        sites: supplies the contacts, absences and problems, which that state does not hold.
    """
    planned = federation.planned_rounds(config.scenario) or 0
    return Status(
        round=federation.round,
        rounds=max(planned, federation.round),
        notes=tuple(federation.all_notes),
        model=len(federation.models),
        real_sites=federation.has_real_sites,
        sites={
            name: _site(federation, name, sites.get(name, SiteStatus()))
            for name in sorted({*sites, *federation.members})
        },
        privacy=federation.spending,
    )


def with_log_lengths(status: Status, marks: LogMarks) -> Status:
    """Return a status that tells readers how many bytes of each log are committed."""
    lengths = {name: length for name, (length, _) in marks.items()}
    return replace(
        status,
        log_bytes=lengths[LOG_FILE],
        rounds_bytes=lengths[ROUNDS_FILE],
        steering_bytes=lengths.get(STEERING_FILE, 0),
    )


def site_health(federation: FederationState, health: Health) -> SiteStatuses:
    """Return the contacts, absences and problems of the members, and of nodes that cannot join."""
    problems = {
        name: f"{problem.stage}: {problem.cause}"
        for name, problem in health.problems.items()
        if problem.stage != "aggregate"  # which is the server's own
    }
    absent = set(health.absent)
    return {
        name: SiteStatus(
            last_contact=health.contacts.get(name),
            absent=name in absent,
            problem=problems.get(name),
        )
        for name in {*federation.members, *problems}
    }


def patience(config: Config, state: str) -> float:
    """Return the most seconds that a live run in this state can go without writing its status."""
    faults = config.faults
    queries = 4 * faults.query_timeout  # a greeting, a roll call and the notices
    if state == "waiting":
        return 2 * config.poll_seconds + queries
    attempt = queries + 2 * faults.timeout + faults.retry_pause
    return faults.join_timeout + config.poll_seconds + (faults.retries + 2) * attempt


def _site(federation: FederationState, name: str, health: SiteStatus) -> SiteStatus:
    member = federation.members.get(name, Member())
    if member.withdrawal:
        return SiteStatus(member.task, member.period, health.last_contact, withdrawn=True)
    value, weight, harm = federation.contributions.get(name, (None, 1.0, None))
    health = replace(health, value=value, weight=weight, harm=harm)
    return replace(health, task=member.task, period=member.period, drift=tuple(member.drift))
