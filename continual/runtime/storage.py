"""Files that are whole or absent, written off the critical path."""

import hashlib
import json
import math
import os
import re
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

UNFINISHED = ".unfinished"


class Unreadable(UserError):
    """A stored state is missing or damaged."""


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def save_state(path: Path, state: State) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in state.arrays.items()}
    values = json.dumps(state.values)
    # One entry, because safetensors writes several in a random order.
    metadata = {"faircfl": f"{_checksum(arrays, values):08x} {values}"}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def load_state(path: Path) -> State:
    try:
        with safetensors.safe_open(path, "np") as file:
            checksum, values = file.metadata()["faircfl"].split(" ", 1)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if int(checksum, 16) != _checksum(arrays, values):
            raise ValueError("its checksum does not match")
    except FileNotFoundError:
        raise Unreadable(f"{path} is missing") from None
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise Unreadable(f"{path} is damaged: {error}") from None
    return State(arrays, json.loads(values))


def _checksum(arrays: dict[str, np.ndarray], values: str) -> int:
    checksum = zlib.crc32(values.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return checksum


class Writer:
    """Does writes in order on one thread. After one fails, no later one is done."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "writer")
        self._last: Future[None] | None = None
        self._paced: Future[None] | None = None
        self._failure: Exception | None = None

    def submit(self, write: Callable[[], None]) -> None:
        def attempt() -> None:
            try:
                if self._failure is None:
                    write()
            except Exception as error:
                self._failure = error

        self._last = self._thread.submit(attempt)

    def submit_after_previous(self, write: Callable[[], None]) -> None:
        """First waits for the last write made this way, which bounds how far the disk lags."""
        self._join(self._paced)
        self.submit(write)
        self._paced = self._last

    def wait(self) -> None:
        self._join(self._last)

    def _join(self, write: Future[None] | None) -> None:
        if write is not None:
            write.result()
        if self._failure is not None:
            raise self._failure


class StateStore:
    """States by key and by the round that wrote them. The server says which round counts."""

    def __init__(self, folder: Path, writer: Writer) -> None:
        self._folder, self._writer = folder, writer
        self._pending: dict[tuple[str, int], State] = {}

    def read(self, key: str, round_: int) -> State:
        return self._pending.get((key, round_)) or load_state(self._path(key, round_))

    def write(self, key: str, round_: int, state: State, keep: Collection[int]) -> None:
        """Also drops the key's earlier states, except those of the rounds in `keep`."""
        self._pending[key, round_] = state

        def store() -> None:
            save_state(self._path(key, round_), state)
            # Never later ones: a turn that timed out may end after the next has been accepted.
            self.prune(key, keep, before=round_)
            if self._pending.get((key, round_)) is state:
                del self._pending[key, round_]

        self._writer.submit(store)

    def wait(self) -> None:
        self._writer.wait()

    def prune(self, key: str, keep: Collection[int], before: float = math.inf) -> None:
        for path in self.folder_of(key).glob("*.safetensors"):
            if path.stem.isdecimal() and int(path.stem) < before and int(path.stem) not in keep:
                path.unlink(missing_ok=True)

    def folder_of(self, key: str) -> Path:
        readable = re.sub(r"[^A-Za-z0-9_-]", "_", key)[:40]
        digest = hashlib.sha256(key.encode()).hexdigest()[:12]
        return self._folder / f"{readable}-{digest}"

    def _path(self, key: str, round_: int) -> Path:
        return self.folder_of(key) / f"{round_}.safetensors"
