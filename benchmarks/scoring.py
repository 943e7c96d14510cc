"""This benchmark times the fairness scores: live rounds, and an audit of a million rows."""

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
    """Yield rounds of random counts. Half the classes come in round 2, so DAF and DFF exist."""
    random = np.random.default_rng(0)
    names = [f"client-{index}" for index in range(clients)]
    for number in range(1, rounds + 1):
        task, classes_met = (1, classes // 2) if number == 1 else (2, classes)
        picked = (random.random(clients) < 0.3).tolist()
        correct = random.integers(50, 101, (clients, classes_met)).tolist()
        yield [
            Row(number, name, task, picked[index], str(label), correct[index][label], 100)
            for index, name in enumerate(names)
            for label in range(classes_met)
        ]


def split_by_group(rows: list[Row], groups: int) -> list[GroupRow]:
    """Return a copy of each row for each group."""
    return [GroupRow(*row, f"g{group}") for row in rows for group in range(groups)]


def pair_by_pair(score: RoundScore) -> list[float]:
    """Return DAF and DFF by a Python loop over the pairs, given the similarities, as a baseline."""
    similarity, ratios = score.similarity.tolist(), []
    for outcomes in (score.accuracy_change.tolist(), score.forgetting.tolist()):
        fair = [
            round(similarity[i][j] * abs(outcomes[i] - outcomes[j]), 12) < 0.1
            for i, j in combinations(range(len(outcomes)), 2)
        ]
        ratios.append(sum(fair) / len(fair))
    return ratios


def time_live_rounds(clients: int, rounds: int) -> None:
    """Print the time to score one round, early and late in a run, beside the baseline's."""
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
    """Write a made-up log into `folder`, and print how long `faircfl audit` takes on it."""
    path, count = folder / "evaluations.csv", 0
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(GROUP_LOG_HEADER if groups else LOG_HEADER)
        for rows in made_up_rounds(clients, classes, rounds):
            logged = split_by_group(rows, groups) if groups else rows
            file.write(format_rows(logged))
            count += len(logged)
    command = [sys.executable, "-m", "faircfl", "audit", str(path), "--json"]
    start, before = time.perf_counter(), os.times()
    output = subprocess.run(command, check=True, capture_output=True).stdout
    seconds, after = time.perf_counter() - start, os.times()
    if len(json.loads(output)["rounds"]) != rounds:
        raise SystemExit("the audit did not score every round")
    user = after.children_user - before.children_user
    processor = user + after.children_system - before.children_system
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
