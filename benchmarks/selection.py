"""This benchmark times one round's selection among 1,000 clients, for every selector."""

import gc
import time
from typing import Any

import numpy as np

import faircfl
from faircfl.config.choices import CONF_FOLDER
from faircfl.config.compose import compose
from faircfl.config.plugins import load
from fairness import Row, Tracker
from strategies.selectors.checks import checked_picks, checked_state

CLIENTS, LABELS, PICKS = 1000, 100, 100
TASKS, LABELS_PER_TASK, ROUNDS_PER_TASK = 5, 2, 2


def slowest_round(selector: faircfl.Selector) -> float:
    """Play made-up rounds, and return the most seconds that one took to select and to observe."""
    random, history, slowest = np.random.default_rng(0), Tracker(), 0.0
    state: dict[str, Any] = {}
    held = {f"client-{n}": [*map(str, random.permutation(LABELS))] for n in range(CLIENTS)}
    gc.collect()  # or one selector would pay for collecting what start-up left
    for number in range(1, TASKS * ROUNDS_PER_TASK + 1):
        task = (number - 1) // ROUNDS_PER_TASK + 1
        met = task * LABELS_PER_TASK
        candidates = {}
        for name, labels in held.items():
            counts = (*random.integers(1, 100, LABELS_PER_TASK).tolist(),)
            current = (*labels[met - LABELS_PER_TASK : met],)
            candidates[name] = faircfl.Candidate(name, task, current, sum(counts), counts)
        context = faircfl.SelectionContext(number, history, [*candidates.values()], PICKS, random)

        start = time.perf_counter()
        picks, state = checked_picks(selector, context, state, held)
        seconds = time.perf_counter() - start

        trained = {pick.client: candidates[pick.client] for pick in picks}
        history.update(
            [
                Row(number, name, task, name in trained, label, int(random.integers(101)), 100)
                for name, labels in held.items()
                for label in labels[:met]
            ]
        )
        start = time.perf_counter()
        state = checked_state(
            selector, faircfl.Outcome(number, history, [*trained.values()]), state
        )
        slowest = max(slowest, seconds + time.perf_counter() - start)
    return slowest


def main() -> None:
    """Print each selector's slowest round, also as a multiple of that of `round_robin`."""
    names = sorted(path.stem for path in (CONF_FOLDER / "strategy").glob("*.yaml"))
    seconds = {
        name: slowest_round(load(compose([f"strategy={name}"]).config, "strategy"))
        for name in names
    }
    print(f"The slowest round of {PICKS} picks among {CLIENTS:,} clients (target 1,000 ms)")
    for name, own in seconds.items():
        print(f"  {name:20}{1000 * own:7.1f} ms {own / seconds['round_robin']:6.1f} × round_robin")
