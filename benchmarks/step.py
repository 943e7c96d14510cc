"""This benchmark times a thesis-size client's training, with the plain step and the tuned one."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import replace

import torch

from benchmarks.baseline import PlainFedCil
from continual.building import make_setup
from continual.data.types import Spec
from continual.methods.base import Job, Setup
from continual.methods.fedcil import FedCIL
from continual.methods.fedcil.graphs import autotuning
from continual.runtime.devices import has_bfloat16, limit_threads
from continual.state import State, prefixed, under
from faircfl.config import plugins
from faircfl.config.compose import compose

CAPACITY, SAMPLES, REPEATS = 47, 4800, 3


def thesis_client(
    device: str, steps: int, overrides: Sequence[str] = ("precision=float32",)
) -> tuple[FedCIL, Setup, Job]:
    """Return the method, setup and job of a client in its third task, with two tasks to replay."""
    size = ["experiment=thesis", f"device={device}", f"method.local_steps={steps}"]
    config = compose([*size, *overrides]).config
    method = plugins.build("method", config.method)
    setup = make_setup(config, Spec("image", (1, 32, 32)), CAPACITY)
    weights = method.initial(setup).arrays
    generator = prefixed("generator", under("generator", weights))
    job = Job(
        client="client",
        round=81,
        task=3,
        x=torch.rand(SAMPLES, *setup.spec.shape, device=setup.device) * 2 - 1,
        y=torch.randint(4, 6, (SAMPLES,), device=setup.device),
        classes=(4, 5),
        known=tuple(range(6)),
        shared=State(weights, {"classes": list(range(6))}),
        instructions=State(values={"held": 2}),
        state=State(generator, {"task": 2, "learnt": [0, 1, 2, 3]}),
    )
    return method, setup, job


def main(device: str) -> None:
    """Print the time of a step, plain and tuned, in each precision that the device has.

    Whole turns are timed: building the model, drawing the pools and copying the weights too.
    """
    if device == "cuda":
        steps, plain_steps, clients, clock = 400, 100, 3, time.perf_counter
    else:
        # On one thread, processor time is wall time without other programs' share.
        steps, plain_steps, clients, clock = 24, 8, 1, time.process_time
    limit_threads(1)
    tuned, float32, job = thesis_client(device, steps)
    plain = replace(PlainFedCil(**vars(tuned)), local_steps=plain_steps)
    jobs = [replace(job, client=f"client-{number}") for number in range(clients)]
    setups = {"float32": float32}
    if has_bfloat16(float32.device):
        setups["bfloat16"] = replace(float32, bfloat16=True)
    else:
        print(f"{device}: no native bfloat16 here, so only float32 is measured")

    def seconds_per_step(method: FedCIL, setup: Setup, jobs: list[Job]) -> float:
        start = clock()
        method.client_weights(setup, jobs)  # ends with a copy to the host, so the device is done
        return (clock() - start) / (method.local_steps * len(jobs))

    def warm_up(method: FedCIL, setup: Setup, jobs: list[Job]) -> None:
        # A GPU needs a whole turn, to tune each shape and capture the graphs.
        brief = method if device == "cuda" else replace(method, local_steps=1)
        brief.client_weights(setup, jobs)

    with autotuning():  # the tuned step turns this on by itself
        warm_up(plain, float32, jobs[:1])
    for precision, setup in setups.items():
        warm_up(tuned, setup, jobs)
        ratios = []
        for _ in range(REPEATS):
            with autotuning():
                slow = seconds_per_step(plain, float32, jobs[:1])
            fast = seconds_per_step(tuned, setup, jobs)
            ratios.append(slow / fast)
            print(
                f"{device}: plain {1e3 * slow:.2f} ms a step, "
                f"tuned in {precision} {1e3 * fast:.2f}: {ratios[-1]:.2f}×"
            )
        print(f"{device}, {precision}: median {statistics.median(ratios):.2f}×")
