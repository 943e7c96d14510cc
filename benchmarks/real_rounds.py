"""A round with little to compute, on a SuperLink and three SuperNodes, beside the release's."""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.released import FAIRCFL, RELEASED, environment_of, versions
from faircfl.federation.processes import Service, end

ROUNDS = 6
SCENARIO = (
    f"data=sites device=cpu scenario.clients=3 scenario.clients_per_round=3 scenario.tasks=1 "
    f"scenario.rounds_per_task={ROUNDS}"
)
JOBS = {
    "ridge, with nothing new to send": "method=ridge method.features=256",
    "FedCIL, 2 steps": "method.local_steps=2 method.server_steps=2",
}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        roots = versions(Path(name))
        seconds = {v: _measured(root, Path(name, f"of-{v}")) for v, root in roots.items()}
    for job in JOBS:
        then, now = seconds[RELEASED][job], seconds["now"][job]
        print(f"{job}: {then:.1f} s a round at {RELEASED}, {now:.2f} s now, {then / now:.1f} times")


def _measured(root: Path, folder: Path) -> dict[str, float]:
    """The median round of each job, without the first and the last, which do more."""
    folder.mkdir()
    environment, found = environment_of(root), {}
    command = [*FAIRCFL, "federation", str(folder), "scenario.clients=3", "scenario.tasks=1"]
    federation = Service("the federation", command, environment, folder)
    try:
        federation.wait_for("Ready")
        environment["FLWR_HOME"] = str(folder / "server" / "flower")
        for number, (job, overrides) in enumerate(JOBS.items()):
            run = folder / f"run-{number}"
            settings = f'overrides="{SCENARIO} {overrides} output={run}"'
            words = ["flower", "flwr", "run", ".", "--stream", "--run-config", settings]
            subprocess.run([*FAIRCFL, *words], cwd=root, env=environment, capture_output=True)
            records = [*map(json.loads, (run / "rounds.jsonl").read_text().splitlines())]
            if [len(record["trained"]) for record in records] != [3] * ROUNDS:
                raise RuntimeError(f"not every site trained in every round of {job}")
            found[job] = statistics.median(r["seconds"]["total"] for r in records[1:-1])
    finally:
        end([federation.process])
    return found
