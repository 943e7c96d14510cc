"""Times the fairness scores: one live round, and `faircfl audit` on a million rows.

Run it with `python -m benchmarks scoring`.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np

from fairness import GROUP_LOG_HEADER, LOG_HEADER, GroupRow, RoundScore, Row, Tracker, format_rows

# Clients, classes for each client, rounds and groups: a million rows each.
AUDIT_SHAPES = (
    (1000, 10, 100, 0),
    (100, 10, 1000, 0),
    (5, 10, 20_000, 0),
    (5, 2, 100_000, 0),
    (100, 10, 250, 4),
    (5, 2, 50_000, 2),
)


def made_up_rounds(clients: int, classes: int, rounds: int) -> Iterator[list[Row]]:
    """Random counts. Half the classes arrive in round 2, so DAF and DFF are both defined."""
    random = np.random.default_rng(0)
    names = [f"client-{index}" for index in range(clients)]
    for number in range(1, rounds + 1):
        task, met = (1, classes // 2) if number == 1 else (2, classes)
        picked = (random.random(clients) < 0.3).tolist()
        correct = random.integers(50, 101, (clients, met)).tolist()
        yield [
            Row(number, name, task, picked[at], str(label), correct[at][label], 100)
            for at, name in enumerate(names)
            for label in range(met)
        ]


def pair_by_pair(score: RoundScore) -> list[float]:
    """The baseline: both ratios by a Python loop over the pairs, with S already given."""
    similarity, ratios = score.similarity.tolist(), []
    for outcomes in (score.accuracy_change.tolist(), score.forgetting.tolist()):
        fair = [
            round(similarity[i][j] * abs(outcomes[i] - outcomes[j]), 12) < 0.1
            for i, j in combinations(range(len(outcomes)), 2)
        ]
        ratios.append(sum(fair) / len(fair))
    return ratios


def time_live_rounds(clients: int, rounds: int) -> None:
    tracker, scoring, processor, standings = Tracker(), [], [], []
    for rows in made_up_rounds(clients, 10, rounds):
        start, processor_start = time.perf_counter(), time.process_time()
        score = tracker.update(rows)
        processor.append(1000 * (time.process_time() - processor_start))
        scored = time.perf_counter()
        for client in score.clients:
            tracker.standing(client)
        scoring.append(1000 * (scored - start))
        standings.append(1000 * (time.perf_counter() - scored))
    start = time.perf_counter()
    expected = pair_by_pair(score)
    baseline = 1000 * (time.perf_counter() - start)
    if not np.allclose(expected, np.array([score.daf, score.dff], dtype=float)):
        raise SystemExit(f"the baseline gives {expected}, the tracker {score.daf}, {score.dff}")
    print(f"One round of {clients:,} clients with 10 classes each (medians; target 50 ms)")
    print(f"  scoring, rounds 3 to 22       {statistics.median(scoring[2:22]):8.1f} ms")
    print(f"  scoring, last 20 of {rounds:<9,} {statistics.median(scoring[-20:]):8.1f} ms")
    print(f"  scoring, processor time       {statistics.median(processor):8.1f} ms")
    print(f"  every client's standing       {statistics.median(standings):8.1f} ms")
    print(f"  baseline, a loop over pairs   {baseline:8.1f} ms")


def time_audit(clients: int, classes: int, rounds: int, groups: int, folder: Path) -> None:
    path, count = folder / "evaluations.csv", 0
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(GROUP_LOG_HEADER if groups else LOG_HEADER)
        for rows in made_up_rounds(clients, classes, rounds):
            split = [GroupRow(*row, f"g{at}") for row in rows for at in range(groups)]
            file.write(format_rows(split or rows))
            count += len(split or rows)
    command = [sys.executable, "-m", "faircfl", "audit", str(path), "--json"]
    start, before = time.perf_counter(), os.times()
    output = subprocess.run(command, check=True, capture_output=True).stdout
    seconds, after = time.perf_counter() - start, os.times()
    if len(json.loads(output)["rounds"]) != rounds:
        raise SystemExit("the audit did not score every round")
    processor = sum(after[2:4]) - sum(before[2:4])
    print(
        f"  {clients:>5,} clients, {rounds:>7,} rounds, {groups} groups, {count:>9,} rows "
        f"{seconds:6.1f} s ({processor:.1f} s of processor time)"
    )


def main() -> None:
    time_live_rounds(clients=1000, rounds=100)
    print("faircfl audit --json, start-up included (target 10 s)")
    with tempfile.TemporaryDirectory() as folder:
        for shape in AUDIT_SHAPES:
            time_audit(*shape, Path(folder))


if __name__ == "__main__":
    main()
