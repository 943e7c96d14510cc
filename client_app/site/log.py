"""A site's log records all that has left the site, and all that the site has refused.

It is a file of JSON lines, which is only ever appended to. A reply is entered before it is sent, so
the log may list one that a broken network then lost, but it never lacks one that left.
"""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from faircfl.core.private import create_folders, private_opener

FILE = "log.jsonl"

Event = Literal["sent", "refused", "failed", "notice", "spent", "left"]


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Entry(BaseModel):
    """An entry is one line of a site's log.

    Attributes:
        time: when it was written.
        event: `sent` is a reply that left. `refused` is something that the site's rules forbid,
            and `failed` something that it could not do. A `notice` came from the server. `spent` is
            a new release from the privacy budget. `left` marks the site's withdrawal.
        run: the run's id. It is Flower's number for the run if none of its messages was opened.
        round: the round that the request belongs to.
        request: what the server asked for, such as `train`.
        text: what was sent, or the whole cause of a refusal or a failure. It stays at the site.
        bytes: the size of what was sent.
        sha256: the checksum of what was sent.
        fields: all that was sent besides arrays, as its JSON.
    """

    time: datetime = Field(default_factory=_now)
    event: Event
    run: str | None = None
    round: int | None = None
    request: str | None = None
    text: str
    bytes: int | None = None
    sha256: str | None = None
    fields: str | None = None


def append_entries(site_folder: Path, *entries: Entry) -> None:
    """Add entries to a site's log, and wait until they are on disk."""
    create_folders(site_folder)
    lines = "".join(entry.model_dump_json(exclude_none=True) + "\n" for entry in entries)
    with open(site_folder / FILE, "a+b", opener=private_opener) as file:
        if file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # a full disk or a power cut tore the last line
                lines = "\n" + lines
        file.write(lines.encode())
        file.flush()
        os.fsync(file.fileno())


def read_entries(site_folder: Path) -> Iterator[Entry | int]:
    """Yield a site's entries, oldest first. A damaged line gives its number in place of one."""
    if not (site_folder / FILE).exists():
        return
    with (site_folder / FILE).open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                yield Entry.model_validate_json(line)
            except ValidationError:
                yield number


def count_entries(site_folder: Path, event: Event) -> int:
    """Return how many entries of one kind a site's log has, without parsing them."""
    if not (site_folder / FILE).exists():
        return 0
    mark = f'"event":"{event}"'.encode()  # within a text, the quotes would be escaped
    with (site_folder / FILE).open("rb") as file:
        return sum(mark in line for line in file)
