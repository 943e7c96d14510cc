"""This benchmark measures the server's part of a round, as its archive of generators grows."""

import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from continual.data.types import Spec
from continual.methods.base import Job, Setup, Update
from continual.methods.fedcil import FedCIL
from continual.methods.fedcil.archive import Archive, owner_of
from continual.methods.fedcil.state import KeptGenerator, KeptServer
from continual.models.auto import Auto
from continual.runtime.devices import limit_threads
from continual.runtime.memory import RoundMemory
from continual.runtime.storage import StateStore, Writer
from continual.state import State

SIZES = (50, 500, 5000)
CLASSES, COLUMNS, SAMPLES, REPEATS = 46, 216, 200, 9
METHOD, SETUP = FedCIL(local_steps=10), Setup(Spec("vector", (COLUMNS,)), CLASSES, Auto())


def main() -> None:
    """Grow one archive to each size, and print what it costs to aggregate one update there."""
    limit_threads(1)
    updates = [_trained_update((label, label + 1)) for label in range(0, CLASSES, 2)]
    archive, writer, times = Archive(), Writer(), []
    versions: dict[str, list[int]] = {}
    with tempfile.TemporaryDirectory() as folder:
        store = StateStore(Path(folder), writer)

        def aggregate(server: State, round_: int) -> None:
            METHOD.aggregate(SETUP, server, RoundMemory(store, versions), updates[:1], round_)

        for size in SIZES:
            for number in range(len(archive.owners), size):
                update, owner = updates[number % len(updates)], owner_of(f"client-{number}", 1)
                generator = KeptGenerator.of(update.state)
                store.write(owner, 0, generator.pack(), ())
                versions[owner] = [0]
                archive = archive.with_generator(owner, update.classes, generator.counts)
            writer.wait()
            server = replace(KeptServer.of(METHOD.initial(SETUP)), archive=archive.pack()).pack()
            rounds = [partial(aggregate, server, round_) for round_ in range(REPEATS)]
            times.append(statistics.median(map(_processor_seconds, rounds)))
            peak = _peak_bytes(rounds[0])
            print(
                f"{size} generators: {1000 * times[-1]:.0f} ms ({times[-1] / times[0]:.2f}×), "
                f"peak {peak / 1e6:.1f} MB outside torch, state {server.nbytes / 1e6:.2f} MB"
            )


def _trained_update(classes: tuple[int, int]) -> Update:
    """Return the update of a client that trained on random samples of two classes."""
    x, y = torch.randn(SAMPLES, COLUMNS), torch.tensor(classes).repeat(SAMPLES // 2)
    shared = METHOD.broadcast(METHOD.initial(SETUP))
    job = Job("picked", 1, 1, x, y, classes, (), shared, State(), State())
    return Update(job.client, job.task, classes, SAMPLES, METHOD.train(SETUP, job).update)


def _processor_seconds(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def _peak_bytes(work: Callable[[], None]) -> int:
    """Return the most memory that Python and NumPy held during the work. torch's is not traced."""
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak
