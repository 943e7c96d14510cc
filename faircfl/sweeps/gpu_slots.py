"""This module deals a machine's GPUs out to the worker processes of a sweep."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from filelock import BaseFileLock, FileLock, Timeout

VISIBLE = "CUDA_VISIBLE_DEVICES"

_own_slot: BaseFileLock | None = None  # held until this process ends


@dataclass(frozen=True)
class GpuSlots:
    """Slots 0, 1, 2, ... belong to the GPUs in turn, and each worker takes the first free one.

    A slot is a file lock, so that of a dead worker passes to its successor.

    Attributes:
        gpus: the GPUs, as `CUDA_VISIBLE_DEVICES` names them.
        folder: where the lock files are.
    """

    gpus: tuple[str, ...]
    folder: Path

    def take(self) -> None:
        """Make one GPU the only visible one, for good: CUDA reads the variable just once."""
        global _own_slot
        if _own_slot is not None:
            return
        for slot, gpu in enumerate(cycle(self.gpus)):
            lock = FileLock(self.folder / f"{slot}.lock", thread_local=False)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                continue
            _own_slot = lock
            os.environ[VISIBLE] = gpu
            return


def gpu_slots(devices: Iterable[str]) -> GpuSlots | None:
    """Return the slots for runs with these `device` settings, or None with under two GPUs."""
    if {"auto", "cuda"}.isdisjoint(devices):
        return None
    count = torch.cuda.device_count()
    if count < 2:
        return None
    if VISIBLE in os.environ:
        names = [name.strip() for name in os.environ[VISIBLE].split(",")]
    else:
        names = [str(number) for number in range(count)]
    return GpuSlots(tuple(names[:count]), Path(_lock_folder().name))


@cache
def _lock_folder() -> TemporaryDirectory[str]:
    """Return one folder for all sweeps of this process, since joblib reuses its workers."""
    return TemporaryDirectory(prefix="faircfl-gpus-", ignore_cleanup_errors=True)
