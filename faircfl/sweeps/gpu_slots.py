"""Dealing a machine's GPUs out to the worker processes of a sweep."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from filelock import BaseFileLock, FileLock, Timeout

VISIBLE = "CUDA_VISIBLE_DEVICES"

_held: list[BaseFileLock] = []


@dataclass(frozen=True)
class GpuSlots:
    """Slots go round the GPUs. Each is a lock, so a dead worker's passes to its successor."""

    gpus: tuple[str, ...]
    folder: Path

    def take(self) -> None:
        """For the life of this process: CUDA reads the variable once, and for all threads."""
        slots = count()
        while not _held:
            slot = next(slots)
            lock = FileLock(self.folder / f"{slot}.lock", thread_local=False)
            with suppress(Timeout):
                lock.acquire(timeout=0)
                _held.append(lock)
                os.environ[VISIBLE] = self.gpus[slot % len(self.gpus)]


def gpu_slots(devices: Iterable[str]) -> GpuSlots | None:
    """None if runs with these `device` settings have no GPUs to choose among."""
    found = 0 if {"auto", "cuda"}.isdisjoint(devices) else torch.cuda.device_count()
    if found < 2:
        return None
    names = os.environ[VISIBLE].split(",") if VISIBLE in os.environ else map(str, range(found))
    return GpuSlots(tuple(name.strip() for name in names)[:found], Path(_locks().name))


@cache
def _locks() -> TemporaryDirectory[str]:
    """One for all sweeps of this process, since joblib keeps its workers between them."""
    return TemporaryDirectory(prefix="faircfl-gpus-", ignore_cleanup_errors=True)
