"""The server's time and memory for one round, as its archive of kept generators grows."""

import statistics
import tempfile
import time
import tracemalloc
from dataclasses import replace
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


def trained(classes: tuple[int, int]) -> Update:
    x, y = torch.randn(SAMPLES, COLUMNS), torch.tensor(classes).repeat(SAMPLES // 2)
    shared = METHOD.broadcast(METHOD.initial(SETUP))
    job = Job("picked", 1, 1, x, y, classes, (), shared, State(), State())
    return Update(job.client, job.task, classes, SAMPLES, METHOD.train(SETUP, job).update)


def main() -> None:
    limit_threads(1)
    updates = [trained((label, label + 1)) for label in range(0, CLASSES, 2)]
    archive, first, writer = Archive(), 0.0, Writer()
    versions: dict[str, list[int]] = {}
    with tempfile.TemporaryDirectory() as folder:
        store = StateStore(Path(folder), writer)
        for size in SIZES:
            for number in range(len(archive.owners), size):
                update, owner = updates[number % len(updates)], owner_of(f"client-{number}", 1)
                generator, versions[owner] = KeptGenerator.of(update.state), [0]
                store.write(owner, 0, generator.pack(), ())
                archive = archive.with_generator(owner, update.classes, generator.counts)
            writer.wait()
            server = replace(KeptServer.of(METHOD.initial(SETUP)), archive=archive.pack()).pack()

            def seconds(round_: int, server: State = server) -> float:
                start = time.process_time()
                METHOD.aggregate(SETUP, server, RoundMemory(store, versions), updates[:1], round_)
                return time.process_time() - start

            spent = statistics.median(map(seconds, range(REPEATS)))
            first = first or spent
            tracemalloc.start()
            seconds(0)
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            print(
                f"{size} generators: {1000 * spent:.0f} ms ({spent / first:.2f}×), "
                f"peak {peak / 1e6:.1f} MB outside torch, state {server.nbytes / 1e6:.2f} MB"
            )
