"""What a simulation has read, so that a resume can tell new data from changed data.

A real site keeps such a record itself; see `client_app.site_record`.
"""

import hashlib
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel

from client_app.hosted import HostedClients
from continual.data.fingerprints import (
    Fingerprints,
    TaskPrint,
    changed_tasks,
    displaced_tasks,
)
from continual.data.names import listed
from continual.data.tables.fixed_kinds import StoredKinds, kinds_in
from continual.runtime.storage import write_atomically
from faircfl.config.schema import Config
from faircfl.config.sources import is_public
from faircfl.core.errors import UserError
from faircfl.core.notes import Note
from server_app.store.migrations.folders import upgrade
from server_app.store.migrations.readers import explaining_new_reader, reader_warnings
from server_app.store.records import read_record, record_bytes
from server_app.store.stored_run import StoredRun, last_status
from strategies.federation_state import FederationState, changed_data_warning
from strategies.roster.agreement import mismatch

DATA_FILE = "data.json"
MOST_TO_ADVISE = 5  # sites to withdraw at once

Prints = dict[str, list[TaskPrint]]


class DataRecord(BaseModel):
    tasks: Prints
    path: str | None = None  # where the data was when it was last read
    stamp: str | None = None  # of its files then
    pending: bool = False  # some arrived after the run began, and the run has not finished since
    notes: list[Note] = []
    kinds: StoredKinds = {}


def stored_record(folder: Path) -> DataRecord | None:
    """None for a real federation, and for a run of a release that took no fingerprints."""
    file = folder / DATA_FILE
    return read_record(DataRecord, file) if file.exists() else None


def has_work(folder: Path) -> bool:
    """Whether a simulation whose data has just been reviewed has any round to play."""
    record, status = stored_record(folder), last_status(folder)
    return not (status.is_finished or status.state == "waiting") or bool(record and record.pending)


def save_record(folder: Path, record: DataRecord) -> None:
    upgrade(folder)
    write_atomically(folder / DATA_FILE, record_bytes(record))


def stamp_of(config: Config) -> str | None:
    """It changes whenever a file under `data.path` does. Take it before they are read."""
    path = config.data.get("path")
    if not isinstance(path, str) or is_public(config.data["_target_"]):
        return None
    root, output = Path(path).expanduser(), Path(config.output)
    if not root.exists():
        return None
    return hashlib.sha256(ascii([path, *_files(root, output, set())]).encode()).hexdigest()[:16]


def prints_of(hosted: HostedClients) -> Prints:
    prints = Fingerprints(hosted.streams.spec)
    return {
        client: prints.of_all(hosted.unguarded_tasks(client)) for client in hosted.streams.clients
    }


def first_record(config: Config, hosted: HostedClients, stamp: str | None) -> DataRecord:
    path = config.data.get("path")
    return DataRecord(
        tasks=prints_of(hosted),
        path=path if isinstance(path, str) else None,
        stamp=stamp,
        kinds=kinds_in(hosted.streams.spec),
    )


def differences(before: Prints, now: Prints) -> list[str]:
    """The tasks that are new, gone or changed."""
    found = []
    for client in sorted({*before, *now}):
        old, new = dict(before.get(client, ())), dict(now.get(client, ()))
        found += [f"{task} of {client}" for task in old | new if old.get(task) != new.get(task)]
    return found


def reviewed(
    config: Config,
    hosted: HostedClients,
    stamp: str | None,
    federation: FederationState,
    leaving: Collection[str] = (),
) -> DataRecord:
    """The record of the data as it is now. UserError if the run cannot go on with it."""
    with explaining_new_reader(Path(config.output)):
        return _reviewed(config, hosted, stamp, federation, leaving)


def _reviewed(
    config: Config,
    hosted: HostedClients,
    stamp: str | None,
    federation: FederationState,
    leaving: Collection[str],
) -> DataRecord:
    folder = Path(config.output)
    found, stored = first_record(config, hosted, stamp), stored_record(folder)
    gone = {*leaving, *federation.withdrawn}
    reached = {c: member.task for c, member in federation.members.items() if c not in gone}
    now = {client: tasks for client, tasks in found.tasks.items() if client not in gone}
    if stored is None:  # what it has used can only be taken on trust
        log = StoredRun.open(folder).log()
        doubts = reader_warnings(folder, log, hosted.streams, config.evaluate_on)
        stored = found.model_copy(update={"notes": doubts})
        if config.faults.accept_changed_data and federation.round >= config.scenario.total_rounds:
            stored.tasks = {client: now.get(client, [])[:n] for client, n in reached.items()}
    used = {client: stored.tasks.get(client, [])[:task] for client, task in reached.items()}
    _require_form(hosted, federation)
    if not leaving:  # a withdrawal learns nothing new
        _require_room(hosted, federation, gone)
    accepted = _accepted_changes(config, hosted, federation, used, now, leaving)
    found.notes = [*stored.notes, *accepted]
    news = differences(
        {c: stored.tasks.get(c, [])[reached.get(c, 0) :] for c in now},
        {c: tasks[reached.get(c, 0) :] for c, tasks in now.items()},
    )
    if news and federation.round:
        if config.train_alone:
            raise UserError(
                f"the data has new tasks ({listed(news, 3)}), but a simulation in which each "
                "client trains alone keeps too little to take them. Start a new run"
            )
        found.notes.append(
            Note(f"After round {federation.round}, new data came: {listed(news, 5)}.")
        )
    found.pending = stored.pending or bool(news and federation.round)
    return found


def withdraw_command(folder: str, site: str, *others: str) -> str:
    also = (word for other in others for word in ("--also", other))
    return shlex.join(["faircfl", "withdraw", folder, site, *also])


def _accepted_changes(
    config: Config,
    hosted: HostedClients,
    federation: FederationState,
    used: Prints,
    now: Prints,
    leaving: Collection[str],
) -> list[Note]:
    displaced = {c: displaced_tasks(tasks, now.get(c, [])) for c, tasks in used.items()}
    changed = {c: changed_tasks(tasks, now.get(c, [])) for c, tasks in used.items()}
    if any(displaced.values()):
        raise UserError(
            f"The run has used data that is gone, or that new data now sorts before: "
            f"{_named(displaced)}. Put it back, and give new data a period that sorts last"
            f"{_or_withdraw(config, displaced, leaving)}"
        )
    if not any(changed.values()):
        return []
    if not config.faults.accept_changed_data:
        raise UserError(
            f"The data has changed since the run used it: {_named(changed)}. Put back what was "
            "there, or start a new run. To go on with it as it is, which unlearns nothing, resume "
            f"with faults.accept_changed_data=true"
            f"{_or_withdraw(config, changed, leaving)}"
        )
    for client in filter(changed.get, changed):
        last, tasks = federation.members[client].last, hosted.streams.tasks(client)
        scored = {p.logged_as for task in tasks for p in task if p.count(config.evaluate_on)}
        if lost := sorted(set(last.own if last else ()) - scored):
            raise UserError(
                f"The changed data of {client} has no samples left to score {listed(lost, 5)}, "
                "which its log must go on with. Put them back, or start a new run"
            )
    return [changed_data_warning(_named(changed))]


def _require_form(hosted: HostedClients, federation: FederationState) -> None:
    spec, agreed = hosted.streams.spec, federation.agreement
    if agreed and spec != agreed.spec:
        raise UserError(f"The data no longer fits the run: {mismatch(spec, agreed.spec)}")


def _require_room(
    hosted: HostedClients, federation: FederationState, gone: Collection[str]
) -> None:
    streams, agreed = hosted.streams, federation.agreement
    if agreed is None:
        return
    tasks = (task for c in streams.clients if c not in gone for task in streams.tasks(c))
    new = sorted({part.label for task in tasks for part in task}.difference(agreed.labels))
    if len(agreed.labels) + len(new) > agreed.capacity:
        raise UserError(
            f"The model has room for {agreed.capacity} classes, and so not for all of "
            f"{listed(new, 5)}. Start a new run, and leave it room with scenario.max_classes"
        )


def _named(tasks: Mapping[str, list[str]]) -> str:
    return listed((f"{task} of {client}" for client, own in tasks.items() for task in own), 5)


def _or_withdraw(config: Config, tasks: Mapping[str, list[str]], leaving: Collection[str]) -> str:
    clients = [*leaving, *filter(tasks.get, tasks)]
    if len({*tasks, *clients}) == len(clients) or len(clients) > MOST_TO_ADVISE:
        return ""
    who = "those sites" if len(clients) > 1 else "that site"
    return f". To go on without {who}: {withdraw_command(config.output, *clients)}"


def _files(path: Path, output: Path, seen: set[tuple[int, int]]) -> Iterator[object]:
    """Links are followed, as the readers follow them."""
    try:
        stat = path.stat()
        if not path.is_dir():
            yield path.name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino
        elif path != output and (folder := (stat.st_dev, stat.st_ino)) not in seen:
            yield path.name
            for child in sorted(path.iterdir()):
                yield from _files(child, output, seen | {folder})
    except OSError as error:  # the reader will say what is wrong
        yield path.name, error.errno
