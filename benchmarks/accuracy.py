"""This benchmark compares the digits' final accuracy under each kind of FedCIL client step."""

import tempfile

import numpy as np

import faircfl

STEPS = {
    "plain": ["method._target_=benchmarks.baseline.PlainFedCil", "precision=float32"],
    "tuned": ["precision=float32"],
    "tuned, in bfloat16": ["precision=bfloat16"],  # emulated where the CPU lacks it
}
AVERAGED = ["method.generators=averaged", "device=cpu"]  # the form that the plain step has
SEEDS = range(5)


def main() -> None:
    """Print each step's average accuracy: its mean and deviation over the seeds, and each one."""
    for name, overrides in STEPS.items():
        accuracies = [_average_accuracy(overrides, seed) for seed in SEEDS]
        mean, deviation = np.mean(accuracies), np.std(accuracies, ddof=1)
        by_seed = ", ".join(f"{accuracy:.3f}" for accuracy in accuracies)
        print(f"{name}: AA {mean:.3f} ± {deviation:.3f} ({by_seed})", flush=True)


def _average_accuracy(overrides: list[str], seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        run = faircfl.run([*AVERAGED, *overrides, f"seed={seed}"], output=folder, quiet=True)
        return run.summary.average_accuracy or 0.0
