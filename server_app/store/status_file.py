"""Writing `status.json`, which tells readers and monitors where a run stands."""

import socket
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import psutil

from continual.runtime.storage import write_atomically
from faircfl.config.schema import Config
from server_app.store.checkpoints import Marks
from server_app.store.records import Process, SiteStatus, Status, record_bytes
from server_app.store.stored_run import LOG_FILE, ROUNDS_FILE, STATUS_FILE, STEERING_FILE
from strategies.federation_state import FederationState, Member
from strategies.roster.health import Health

Sites = Mapping[str, SiteStatus]


def write_status(folder: Path, status: Status) -> None:
    me = psutil.Process()
    process = Process(socket.gethostname(), me.pid, me.create_time() - psutil.boot_time())
    stamped = replace(status, updated=round(time.time(), 3), process=process)
    write_atomically(folder / STATUS_FILE, record_bytes(stamped, indent=1))


def progress(config: Config, federation: FederationState, seen: Sites) -> Status:
    """Of `seen`, it keeps what a checkpoint does not hold: contacts, absences and problems."""
    planned = 0 if federation.open_ended else config.scenario.total_rounds
    names = sorted({*seen, *federation.members})
    return Status(
        round=federation.round,
        rounds=max(planned, federation.round),
        notes=tuple(federation.all_notes),
        model=len(federation.models),
        real_sites=federation.has_real_sites,
        sites={
            name: _site(federation.members.get(name, Member()), seen.get(name, SiteStatus()))
            for name in names
        },
    )


def covering(status: Status, marks: Marks) -> Status:
    log, rounds, steering = (marks.get(n, [0])[0] for n in (LOG_FILE, ROUNDS_FILE, STEERING_FILE))
    return replace(status, log_bytes=log, rounds_bytes=rounds, steering_bytes=steering)


def sightings(federation: FederationState, health: Health) -> Sites:
    """The members, and the nodes that cannot join."""
    problems = {
        name: f"{stage}: {cause}"
        for name, (stage, cause, _) in health.problems.items()
        if stage != "aggregate"  # the server's own
    }
    away = set(health.absent)
    return {
        name: SiteStatus(
            last_contact=health.contacts.get(name),
            absent=name in away,
            problem=problems.get(name),
        )
        for name in {*federation.members, *problems}
    }


def patience(config: Config, state: str) -> float:
    """The longest that a live run in this state can go without writing its status."""
    faults = config.faults
    look = 4 * faults.query_timeout  # a greeting, a roll call and the notices
    if state == "waiting":
        return 2 * config.poll_seconds + look
    attempt = look + 2 * faults.timeout + faults.retry_pause
    return faults.join_timeout + config.poll_seconds + (faults.retries + 2) * attempt


def _site(member: Member, seen: SiteStatus) -> SiteStatus:
    if member.withdrawal:
        return SiteStatus(member.task, member.period, seen.last_contact, withdrawn=True)
    return replace(seen, task=member.task, period=member.period, drift=tuple(member.drift))
