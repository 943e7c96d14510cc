"""This benchmark measures the share of an EMNIST run that is neither training nor evaluation."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import faircfl
from client_app.evaluator import Evaluator
from continual.methods.fedcil import FedCIL

# The learning itself. Messages, data, checks, selection, scores and commits are all outside.
WORK = {
    "clients' training": (FedCIL, "train_together"),
    "averaging and consolidation": (FedCIL, "aggregate"),
    "evaluation": (Evaluator, "evaluate"),
}


def main(emnist: list[str]) -> None:
    """Run with a timer around each method of `WORK`, and print their shares of the whole time."""
    spent: Counter[str] = Counter()

    def timed(name: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **named: Any) -> Any:
            start = time.perf_counter_ns()
            try:
                return work(*arguments, **named)
            finally:
                spent[name] += time.perf_counter_ns() - start

        return wrapper

    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        for name, (owner, method) in WORK.items():
            stack.enter_context(patch.object(owner, method, timed(name, getattr(owner, method))))
        start = time.perf_counter_ns()
        run = faircfl.run(["data=emnist", "device=cpu", *emnist], output=folder, quiet=True)
        total = time.perf_counter_ns() - start
        print(f"{total / 1e9:.0f} s, AA {run.summary.average_accuracy:.3f}")
    spent["everything else"] = total - spent.total()
    for name, nanoseconds in spent.items():
        print(f"{name}: {nanoseconds / total:.1%}")
