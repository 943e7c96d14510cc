"""Final accuracy of the digits' federation with each kind of client step."""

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
    for name, overrides in STEPS.items():
        finals = []
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                settings = [*AVERAGED, *overrides, f"seed={seed}", f"output={folder}"]
                finals.append(faircfl.run(settings, quiet=True).summary.average_accuracy or 0.0)
        each = ", ".join(f"{final:.3f}" for final in finals)
        print(
            f"{name}: AA {np.mean(finals):.3f} ± {np.std(finals, ddof=1):.3f} ({each})", flush=True
        )
