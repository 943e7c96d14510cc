"""This benchmark times one FedAvg job as a whole process, on stock Flower and on faircfl."""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import FAIRCFL, cost_of
from benchmarks.stock_job import BATCH, CLIENTS, PICKS, RATE, ROUNDS, STEPS, WIDTH
from faircfl.offline import ray_environment
from server_app.store.stored_run import StoredRun

REPEATS = 5
JOB = [
    *("method=fedavg", "method.optimizer=sgd", f"method.learning_rate={RATE}"),
    *(f"method.local_steps={STEPS}", f"method.batch_size={BATCH}", "strategy=random"),
    *("model=mlp", f"model.width={WIDTH}", "device=cpu"),
    *(f"scenario.clients={CLIENTS}", f"scenario.clients_per_round={PICKS}", "scenario.tasks=1"),
    *("scenario.classes_per_task=10", f"scenario.rounds_per_task={ROUNDS}"),
]


def main() -> None:
    """Run the two by turns, and print each one's times beside stock Flower's."""
    engines = {"stock Flower": _run_stock, "faircfl": _run_faircfl}
    seconds: dict[str, list[float]] = {engine: [] for engine in engines}
    accuracy = {}
    with ray_environment():
        for _ in range(REPEATS):
            for engine, run in engines.items():
                with tempfile.TemporaryDirectory() as folder:
                    taken, accuracy[engine] = run(Path(folder))
                seconds[engine].append(taken)
    stock = statistics.median(seconds["stock Flower"])
    for engine, times in seconds.items():
        median = statistics.median(times)
        print(
            f"{engine}: {median:.1f} s ({min(times):.1f} to {max(times):.1f}), "
            f"{stock / median:.1f} times as fast, accuracy {accuracy[engine]:.3f}"
        )


def _run_stock(folder: Path) -> tuple[float, float | None]:
    """Return the seconds and the final accuracy of the job on Flower's strategy and simulation."""
    cost = cost_of([sys.executable, "-m", "benchmarks.stock_job", str(folder / "accuracy")])
    return cost.seconds, float((folder / "accuracy").read_text())


def _run_faircfl(folder: Path) -> tuple[float, float | None]:
    """Return the seconds and the final accuracy of the job on faircfl."""
    cost = cost_of([*FAIRCFL, "run", *JOB, f"output={folder}"])
    return cost.seconds, StoredRun.open(folder).audit().summary.average_accuracy
