"""One FedAvg job as a whole process: on Flower's stock strategy and simulation, and on faircfl."""

import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.released import FAIRCFL, cost_of, versions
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
    seconds: dict[str, list[float]] = defaultdict(list)
    accuracy: dict[str, float | None] = {}
    with tempfile.TemporaryDirectory() as name, ray_environment():
        folder = Path(name)
        roots = versions(folder)
        for repeat in range(REPEATS):
            command = [sys.executable, "-m", "benchmarks.stock_job", str(folder / "accuracy")]
            seconds["stock"].append(cost_of(command).seconds)
            accuracy["stock"] = float((folder / "accuracy").read_text())
            for version, root in roots.items():
                output = folder / f"{version}-{repeat}"
                cost = cost_of([*FAIRCFL, "run", *JOB, f"output={output}"], root)
                seconds[version].append(cost.seconds)
                accuracy[version] = StoredRun.open(output).audit().summary.average_accuracy
    stock = statistics.median(seconds["stock"])
    for version, each in seconds.items():
        print(
            f"{version}: {statistics.median(each):.1f} s ({min(each):.1f} to {max(each):.1f}), "
            f"{stock / statistics.median(each):.1f} times as fast, accuracy {accuracy[version]:.3f}"
        )
