"""This benchmark times rounds with little to compute, on a SuperLink and three SuperNodes."""

import json
import statistics
import subprocess
import tempfile
from itertools import product
from pathlib import Path

from benchmarks.processes import CHECKOUT, FAIRCFL, checkout_environment
from faircfl.federation.processes import Service, stop_processes

SITES, ROUNDS = 3, 6
SCENARIO = f"device=cpu scenario.clients_per_round={SITES} scenario.tasks=1"
# Without the last setting, ridge would stop after its first round.
ROUNDS_OF_ONE_TASK = f"scenario.rounds_per_task={ROUNDS} scenario.learn_every_task=false"
RIDGE = "ridge, with nothing new to send"
JOBS = {
    RIDGE: "method=ridge",
    "FedCIL, 2 steps": "method.local_steps=2 method.server_steps=2",
}
PRIVACY = {"exact": "privacy.exact=true", "private": "privacy.epsilon=3"}


def main() -> None:
    """Start one federation, and print the median and range of each job's rounds on it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [*FAIRCFL, "federation", name, f"scenario.clients={SITES}", "scenario.tasks=1"]
        command.append(PRIVACY["exact"])  # such sites take part in both kinds of run
        federation = Service("the federation", command, checkout_environment(), folder)
        try:
            federation.wait_for("Ready")
            for number, (job, kind) in enumerate(product(JOBS, PRIVACY)):
                overrides = f"{JOBS[job]} {PRIVACY[kind]}"
                if (job, kind) == (RIDGE, "exact"):  # a private ridge has no such option
                    overrides += " method.features=256"
                seconds = _round_seconds(folder, overrides, folder / f"run-{number}")
                print(
                    f"{job}, {kind}: {statistics.median(seconds):.2f} s a round "
                    f"({min(seconds):.2f} to {max(seconds):.2f})",
                    flush=True,
                )
        finally:
            stop_processes([federation.process])


def _round_seconds(federation: Path, overrides: str, output: Path) -> list[float]:
    """Run a job, and return its rounds' times, without the first and last, which do more."""
    environment = checkout_environment() | {"FLWR_HOME": str(federation / "server" / "flower")}
    data = f"data=sites data.schema={federation / 'schema.yaml'} scenario.clients={SITES}"
    settings = f'overrides="{data} {SCENARIO} {ROUNDS_OF_ONE_TASK} {overrides} output={output}"'
    command = [*FAIRCFL, "flower", "flwr", "run", ".", "--stream", "--run-config", settings]
    subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True)
    records = [json.loads(line) for line in (output / "rounds.jsonl").read_text().splitlines()]
    if [len(record["trained"]) for record in records] != [SITES] * ROUNDS:
        raise RuntimeError(f"not every site trained in every round of {overrides}")
    return [record["seconds"]["total"] for record in records[1:-1]]
