"""`data.json` records what a simulation has read, so that a resume can tell new data from changed.

A real site keeps such a record itself; see `client_app.site.periods`.
"""

import hashlib
from collections.abc import Container, Iterator
from pathlib import Path

from pydantic import BaseModel

from client_app.hosted import HostedClients
from continual.data.fingerprints import held_out_digest
from continual.data.history import TaskRecord
from continual.data.scenario.parts import held_out_of
from continual.runtime.storage import write_atomically
from faircfl.config.schema import Config
from faircfl.config.sources import is_public
from faircfl.core.notes import Note
from server_app.store.migrations.folders import upgrade_format
from server_app.store.records import read_record, record_bytes

DATA_FILE = "data.json"

# For each client, a record of each of its tasks, in their order.
TaskRecords = dict[str, list[TaskRecord]]


class DataRecord(BaseModel):
    """This record describes a simulation's data as it was when it was last read.

    Attributes:
        tasks: the records of all tasks, also of those that the run has not reached.
        path: where the data was, if it came from files.
        stamp: the `stamp_of` those files.
        pending: whether tasks have come, gone or changed, and the run has not finished since.
        notes: when new data came, and which changes of used data were accepted.
        held_out: a digest of each held-out client's rows.
    """

    tasks: TaskRecords
    path: str | None = None
    stamp: str | None = None
    pending: bool = False
    notes: list[Note] = []
    held_out: dict[str, str] = {}

    def changed_held_out(self, now: "DataRecord") -> list[str]:
        """Return the held-out clients whose rows are different `now`."""
        return [name for name, digest in self.held_out.items() if digest != now.held_out.get(name)]


def stored_data_record(folder: Path) -> DataRecord | None:
    """Return a run's record of its data, or None if it has none, as on real sites."""
    file = folder / DATA_FILE
    return read_record(DataRecord, file) if file.exists() else None


def save_data_record(folder: Path, record: DataRecord) -> None:
    upgrade_format(folder)
    write_atomically(folder / DATA_FILE, record_bytes(record))


def record_of(
    config: Config, clients: HostedClients, stamp: str | None, without: Container[str] = ()
) -> DataRecord:
    """Return a record of the data as it is now, of all clients but those named, with no notes."""
    path = config.data.get("path")
    names = [name for name in clients.streams.clients if name not in without]
    return DataRecord(
        tasks={name: clients.review(name) for name in names},
        path=path if isinstance(path, str) else None,
        stamp=stamp,
        held_out={
            each.name: held_out_digest(clients.spec, each)
            for each in held_out_of(clients.unguarded)
        },
    )


def differences(before: TaskRecords, now: TaskRecords) -> list[str]:
    """Return the tasks that are new, gone or changed, each as "TASK of CLIENT"."""
    found = []
    for client in sorted({*before, *now}):
        old, new = _digests(before.get(client, [])), _digests(now.get(client, []))
        found += [f"{task} of {client}" for task in old | new if old.get(task) != new.get(task)]
    return found


def _digests(records: list[TaskRecord]) -> dict[str, str]:
    return {record.name: record.digest for record in records if not record.is_gone}


def stamp_of(config: Config) -> str | None:
    """Return a digest that changes whenever a file under `data.path` does. It opens no file.

    Take it before the files are read, so that no later change is missed. It is None for public
    data, for data in memory, and for a path that does not exist.
    """
    path = config.data.get("path")
    if not isinstance(path, str) or is_public(config.data["_target_"]):
        return None
    root = Path(path).expanduser()
    if not root.exists():
        return None
    listing = [path, *_listing(root, skipped=Path(config.output), ancestors=set())]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()[:16]


def _listing(path: Path, skipped: Path, ancestors: set[tuple[int, int]]) -> Iterator[object]:
    """Yield the names, sizes and times of all under `path`. Links are followed, as by readers."""
    try:
        stat = path.stat()
        identity = (stat.st_dev, stat.st_ino)
        if not path.is_dir():
            yield path.name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino
        elif path != skipped and identity not in ancestors:
            yield path.name
            for child in sorted(path.iterdir()):
                yield from _listing(child, skipped, ancestors | {identity})
    except OSError as error:  # the reader will say what is wrong
        yield path.name, error.errno
