"""A thesis-size client's training, plain against tuned, with replay and the consistency losses."""

import time
from collections.abc import Callable
from dataclasses import replace

import torch

from benchmarks.baseline import PlainFedCil
from continual.data.types import Spec
from continual.devices import limit_threads, make_setup
from continual.methods.base import Job, Setup
from continual.methods.fedcil import FedCIL
from continual.state import State, prefixed, under
from faircfl.config import plugins
from faircfl.config.compose import compose

CAPACITY, SAMPLES = 47, 4800


def thesis_client(device: str, steps: int) -> tuple[FedCIL, Setup, Job]:
    """A client in its third task, with two tasks to replay."""
    config = compose(["experiment=thesis", f"device={device}", f"method.local_steps={steps}"])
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
    plain = replace(PlainFedCil(**vars(tuned)), local_steps=plain_steps)
    jobs = [replace(job, client=f"client-{number}") for number in range(clients)]
    replace(plain, local_steps=1).client_weights(setup, jobs[:1])
    (tuned if on_gpu else replace(tuned, local_steps=1)).client_weights(setup, jobs)
    ratios = []
    for _ in range(repeats):
        slow = seconds(lambda: plain.client_weights(setup, jobs[:1]), clock) / plain_steps
        fast = seconds(lambda: tuned.client_weights(setup, jobs), clock) / (steps * clients)
        ratios.append(slow / fast)
        print(
            f"{device}: plain {1e3 * slow:.2f} ms a step, tuned {1e3 * fast:.2f}: {ratios[-1]:.2f}×"
        )
    print(f"{device}: median {sorted(ratios)[repeats // 2]:.2f}×")
