"""This module tries a user's method on made-up samples, to see whether it can take a new class.

What its clients keep is not on the server, so only a trial tells whether that still fits.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from continual.methods.base import Job, Method, Setup, Update
from continual.methods.scratch_memory import ScratchMemory
from continual.runtime.seeding import torch_generator
from continual.state import State
from faircfl.core.errors import UserError

CLIENT = "rehearsal"
SAMPLES_PER_CLASS = 8


def rehearse_widening(
    method: Method, setup: Setup, capacity_before: int, widen: Callable[[State], State]
) -> None:
    """Raise UserError if the method fails on its second task only when the capacity grows first.

    Args:
        method: the method to try.
        setup: the run's constants, with the new capacity.
        capacity_before: the capacity of the first task.
        widen: makes room in the server's state.
    """
    before = replace(setup, capacity=capacity_before)
    failure = _failure(method, before, setup, widen)
    # A method that also fails without growing has only been upset by the made-up samples.
    if failure and not _failure(method, before, before, lambda server: server):
        raise UserError(
            f"{type(method).__name__} keeps something that was made for {capacity_before} classes, "
            f"and fails on it with {setup.capacity} ({type(failure).__name__}: {failure}). "
            "Make it widen such arrays to `setup.capacity` as it reads them"
        )


def _failure(
    method: Method, first: Setup, second: Setup, widen: Callable[[State], State]
) -> Exception | None:
    """Train one client on a task in each setup, and return the exception, if there is one."""
    memory = ScratchMemory()
    try:
        with method.seeded(first, "rehearsal"):
            server, own = _play(method, first, method.initial(first), memory, State(), task=1)
            _play(method, second, widen(server), memory, own, task=2)
    except Exception as error:
        return error
    return None


def _play(
    method: Method, setup: Setup, server: State, memory: ScratchMemory, own: State, task: int
) -> tuple[State, State]:
    """Play a round on the last two classes, and return the server's and the client's states."""
    classes = tuple(range(setup.capacity))[-2:]
    y = torch.tensor(classes, device=setup.device).repeat(SAMPLES_PER_CLASS)
    shape, source = (len(y), *setup.spec.shape), torch_generator(setup.seed, "rehearsal", task)
    if setup.spec.kind == "tokens":
        x = torch.randint(setup.spec.vocabulary, shape, generator=source).to(setup.device)
    else:
        x = torch.rand(shape, generator=source).to(setup.device)
    job = Job(
        client=CLIENT,
        round=task,
        task=task,
        x=x,
        y=y,
        classes=classes,
        known=tuple(range(setup.capacity - 1)) if task > 1 else (),
        shared=method.broadcast(server),
        instructions=method.instructions(setup, server, memory, CLIENT, task),
        state=own,
        groups=np.full(len(y), "") if setup.grouped else None,
    )
    trained = method.train(setup, job)
    update = Update(CLIENT, task, classes, len(y), trained.update, trained.loss)
    return method.aggregate(setup, server, memory, [update], task), trained.state
