import json
from dataclasses import asdict

import numpy as np
import pytest
from safetensors.numpy import save_file

from fairness import LOG_HEADER, Row, Thresholds, format_rows


def write_run(
    folder,
    *,
    seed=0,
    changes=None,
    skill=0.8,
    noise=0.1,
    clients=("a", "b", "c", "d"),
    tasks=2,
    rounds_per_task=4,
    total=50,
    state="finished",
    samples=False,
    events=None,
):
    """A made-up run folder of format 1. With `noise` 0 it behaves like a frozen model."""
    config = {
        "seed": seed,
        "output": str(folder),
        "control": None,
        "data": {"name": "digits"},
        "model": {"name": "mlp"},
        "method": {"name": "fedcil", "local_steps": 50},
        "strategy": {"name": "random"},
        "engine": {"name": "local"},
        "scenario": {"kind": "class", "clients": len(clients), "clients_per_round": 2},
        "fairness": asdict(Thresholds()),
    }
    for key, value in (changes or {}).items():
        section, _, option = key.rpartition(".")
        (config[section] if section else config)[option] = value
    random = np.random.default_rng([seed, round(1000 * skill), round(1000 * noise)])
    levels = skill + random.uniform(-0.1, 0.1, (len(clients), 2 * tasks))
    log, records = LOG_HEADER, ""
    for number in range(1, tasks * rounds_per_task + 1):
        task = (number - 1) // rounds_per_task + 1
        picked = [
            clients[at] for at in random.permutation(len(clients))[: max(2, len(clients) // 2)]
        ]
        accuracy = np.clip(levels + random.normal(0, noise, (len(clients), 1)), 0, 1)
        log += format_rows(
            Row(
                number,
                name,
                task,
                name in picked,
                f"{label}",
                int(total * accuracy[at, label]),
                total,
            )
            for at, name in enumerate(clients)
            for label in range(2 * task)
        )
        record = {
            "round": number,
            "task": task,
            "picks": [{"client": name, "reason": f"drawn in round {number}"} for name in picked],
            "failures": [],
            "bytes_up": 1000,
            "bytes_down": 3000,
            "seconds": {"total": 0.5},
        } | (events or {}).get(number, {})
        records += json.dumps(record) + "\n"
    status = {
        "state": state,
        "round": number,
        "rounds": number if state == "finished" else number + 5,
        "error": "out of memory" if state == "failed" else None,
        "log_bytes": len(log.encode()),
        "rounds_bytes": len(records),
    }
    overrides = [f"{key}={value}" for key, value in (changes or {}).items()]
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(
        json.dumps({"format": 1, "overrides": overrides, "config": config})
    )
    (folder / "status.json").write_text(json.dumps(status))
    # Each file ends in a torn, uncommitted tail, as after a kill.
    (folder / "evaluations.csv").write_bytes(f"{log}999,a,".encode())
    (folder / "rounds.jsonl").write_bytes(f'{records}{{"round'.encode())
    if samples:
        (folder / "samples").mkdir()
        images = random.integers(0, 256, (6, 1, 8, 8), dtype=np.uint8)
        save_file({clients[0]: images}, folder / "samples" / "task-1.safetensors")
    return folder


@pytest.fixture(scope="session")
def make_run():
    return write_run
