"""This module writes files whole or not at all, and stores states on a background thread."""

import hashlib
import json
import math
import os
import re
import time
import uuid
import zlib
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from continual.state import State
from faircfl.core.errors import UserError
from faircfl.core.private import create_folders, private_opener

UNFINISHED = ".unfinished"  # the suffix of a file that is still being written
# The seconds between attempts to replace or delete a file that another program has open.
RETRY_DELAYS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.5)


class UnreadableState(UserError):
    """A stored state is missing or damaged."""


def replace_file(source: Path, target: Path) -> None:
    """Move `source` onto `target` in one step, waiting briefly for any reader of either."""
    _retry_while_shared(lambda: source.replace(target))


def delete_file(path: Path) -> None:
    """Delete a file if it exists, waiting briefly for any reader of it."""
    _retry_while_shared(lambda: path.unlink(missing_ok=True))


def _retry_while_shared(change: Callable[[], object]) -> None:
    """Make a change that Windows refuses, as a lack of permission, while the file is open."""
    for delay in RETRY_DELAYS:
        try:
            change()
            return
        except PermissionError:
            time.sleep(delay)
    change()


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file so that a reader, even after a crash, finds all of the old or of the new one.

    Only its owner can read it. This is for faircfl's own files; `faircfl.outputs` writes a user's.
    """
    create_folders(path.parent)
    temporary = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    try:
        with open(temporary, "wb", opener=private_opener) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        replace_file(temporary, path)
    finally:
        delete_file(temporary)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Put a folder's list of names on disk, without which a renaming may not survive a crash."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def save_state(path: Path, state: State) -> None:
    """Write a state as a safetensors file, with its values and a checksum in the metadata."""
    arrays = {name: np.asarray(array, order="C") for name, array in state.arrays.items()}
    values = json.dumps(state.values)
    # One entry, because safetensors writes several in a random order.
    metadata = {"faircfl": f"{_checksum(arrays, values):08x} {values}"}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def load_state(path: Path) -> State:
    """Return the state that `save_state` wrote, or raise `UnreadableState`."""
    try:
        with safetensors.safe_open(path, "np") as file:
            checksum, values = file.metadata()["faircfl"].split(" ", 1)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if int(checksum, 16) != _checksum(arrays, values):
            raise ValueError("its checksum does not match")
    except FileNotFoundError:
        raise UnreadableState(f"{path} is missing") from None
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise UnreadableState(f"{path} is damaged: {error}") from None
    return State(arrays, json.loads(values))


def _checksum(arrays: dict[str, np.ndarray], values: str) -> int:
    checksum = zlib.crc32(values.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return checksum


class Writer:
    """A writer does writes in order on a background thread. After one fails, it does no more.

    The failure is raised by every later `wait` and `submit_after_previous`.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "writer")
        self._last: Future[None] | None = None
        self._last_paced: Future[None] | None = None
        self._failure: Exception | None = None

    def submit(self, write: Callable[[], None]) -> None:
        """Queue a write, and return at once."""

        def attempt() -> None:
            try:
                if self._failure is None:
                    write()
            except Exception as error:
                self._failure = error

        self._last = self._thread.submit(attempt)

    def submit_after_previous(self, write: Callable[[], None]) -> None:
        """Queue a write once the last one queued this way is done, so the disk cannot lag far."""
        self._join(self._last_paced)
        self.submit(write)
        self._last_paced = self._last

    def wait(self) -> None:
        """Return when all queued writes are done."""
        self._join(self._last)

    def _join(self, write: Future[None] | None) -> None:
        if write is not None:
            write.result()
        if self._failure is not None:
            raise self._failure


class StateStore:
    """A store keeps a file for each key and each round that wrote a state under that key.

    It does not know which round's state counts: the server does.
    """

    def __init__(self, folder: Path, writer: Writer) -> None:
        self._folder, self._writer = folder, writer
        self._pending: dict[tuple[str, int], State] = {}  # queued, but not yet on disk

    def read(self, key: str, round_: int) -> State:
        """Return the state that a round wrote under `key`, or raise `UnreadableState`."""
        return self._pending.get((key, round_)) or load_state(self._path(key, round_))

    def write(self, key: str, round_: int, state: State, keep: Collection[int]) -> None:
        """Queue a write, which also deletes the key's states of earlier rounds not in `keep`."""
        self._pending[key, round_] = state

        def store() -> None:
            save_state(self._path(key, round_), state)
            # Later states stay: a turn that timed out may end after the next has been accepted.
            self.prune(key, keep, before=round_)
            if self._pending.get((key, round_)) is state:
                del self._pending[key, round_]

        self._writer.submit(store)

    def wait(self) -> None:
        self._writer.wait()

    def prune(self, key: str, keep: Collection[int], before: float = math.inf) -> None:
        """Delete the key's states of the rounds below `before`, except those in `keep`."""
        for path in self.folder_of(key).glob("*.safetensors"):
            if path.stem.isdecimal() and int(path.stem) < before and int(path.stem) not in keep:
                delete_file(path)

    def folder_of(self, key: str) -> Path:
        """Return the folder of a key's states. Its name is safe, whatever text the key is."""
        readable = re.sub(r"[^A-Za-z0-9_-]", "_", key)[:40]
        digest = hashlib.sha256(key.encode()).hexdigest()[:12]
        return self._folder / f"{readable}-{digest}"

    def _path(self, key: str, round_: int) -> Path:
        return self.folder_of(key) / f"{round_}.safetensors"
