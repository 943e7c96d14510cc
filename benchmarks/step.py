"""A thesis-size client's training, plain against tuned, with replay and the consistency losses."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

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

CAPACITY, SAMPLES = 47, 4800


def thesis_client(
    device: str, steps: int, overrides: Sequence[str] = ("precision=float32",)
) -> tuple[FedCIL, Setup, Job]:
    """A client in its third task, with two tasks to replay."""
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


def seconds(work: Callable[[], object], clock: Callable[[], float]) -> float:
    start = clock()
    work()  # ends with the weights on the host, so the device has finished
    return clock() - start


def main(device: str, repeats: int = 3) -> None:
    """Whole turns are timed: building the model, drawing the pools and copying the weights too."""
    on_gpu = device == "cuda"
    steps, plain_steps, clients = (400, 100, 3) if on_gpu else (24, 8, 1)
    # On one thread, processor time is wall time without other programs' share.
    clock = time.perf_counter if on_gpu else time.process_time
    limit_threads(1)
    tuned, setup, job = thesis_client(device, steps)
    setups = {"float32": setup}
    if has_bfloat16(setup.device):
        setups["bfloat16"] = replace(setup, bfloat16=True)
    else:
        print(f"{device}: no native bfloat16 here, so only float32 is measured")
    plain = replace(PlainFedCil(**vars(tuned)), local_steps=plain_steps)
    jobs = [replace(job, client=f"client-{number}") for number in range(clients)]

    def plainly(method: FedCIL) -> None:
        with autotuning():  # as the tuned step is
            method.client_weights(setup, jobs[:1])

    # A GPU's first turn tunes each shape, and captures the graphs.
    plainly(plain if on_gpu else replace(plain, local_steps=1))
    for precision, precise in setups.items():
        (tuned if on_gpu else replace(tuned, local_steps=1)).client_weights(precise, jobs)
        ratios = []
        for _ in range(repeats):
            slow = seconds(partial(plainly, plain), clock) / plain_steps
            fast = seconds(partial(tuned.client_weights, precise, jobs), clock) / (steps * clients)
            ratios.append(slow / fast)
            print(
                f"{device}: plain {1e3 * slow:.2f} ms a step, "
                f"tuned in {precision} {1e3 * fast:.2f}: {ratios[-1]:.2f}×"
            )
        print(f"{device}, {precision}: median {sorted(ratios)[repeats // 2]:.2f}×")
