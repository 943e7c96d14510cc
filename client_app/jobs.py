"""This module gives a method a task's training data: the real rows, or what stands in for them."""

from typing import cast

import numpy as np
import torch

from client_app.hosted import HostedClients
from client_app.lazy_inputs import inputs_of
from client_app.protocol.requests import Agreement
from continual.data.scenario.parts import groups_of
from continual.data.types import Task
from continual.methods.base import Job, Method, Setup
from continual.privacy.stand_in import draw_stand_in
from continual.privacy.sums import NoisySums
from continual.privacy.training_release import released_sums
from continual.runtime.seeding import numpy_generator
from continual.state import State
from faircfl.core.errors import UserError


def first_job(
    clients: HostedClients,
    method: Method,
    setup: Setup,
    agreement: Agreement,
    client: str,
    task: int,
) -> Job:
    """Return a job for `Method.train`, with nothing from the server or an earlier round.

    Under privacy it holds no real row, but only what follows from the task's noisy sums.
    """
    parts = parts_to_train_on(clients, client, task)
    if clients.budget is None:
        return exact_job(parts, method, setup, agreement, client, task)
    account = clients.budget.account(client, task, parts)
    numbers = {place: agreement.labels.index(name) for place, name in enumerate(account.labels)}
    sums = NoisySums.of(released_sums(account, parts, clients.spec)).renumbered(numbers)
    x, y = np.zeros((0, *setup.spec.shape), np.float32), np.zeros(0, np.int64)
    if not method.learns_from_sums:
        rng = numpy_generator(setup.seed, "stand-in", client, task)
        x, y = draw_stand_in(clients.spec, sums, rng)
    return Job(
        client=client,
        round=1,
        task=task,
        x=torch.from_numpy(x).to(setup.device),
        y=torch.from_numpy(y).to(setup.device),
        classes=sums.held,
        known=tuple(agreement.known),
        shared=State(),
        instructions=State(),
        state=State(),
        groups=np.full(len(y), "") if setup.grouped else None,
        sums=sums,
    )


def exact_job(
    parts: Task, method: Method, setup: Setup, agreement: Agreement, client: str, task: int
) -> Job:
    """Return a job with a task's real rows. Under privacy, nothing that it gives may be sent."""
    classes = [agreement.labels.index(part.label) for part in parts]
    counts = [part.count("train") for part in parts]
    x = inputs_of(parts, "train", setup, agreement.scaling, method.only_slices_inputs)
    return Job(
        client=client,
        round=1,
        task=task,
        x=cast(torch.Tensor, x),
        y=torch.from_numpy(np.repeat(classes, counts)).to(setup.device),
        classes=tuple(sorted(each for each, count in zip(classes, counts, strict=True) if count)),
        known=tuple(agreement.known),
        shared=State(),
        instructions=State(),
        state=State(),
        groups=np.concatenate([groups_of(p, "train") for p in parts]) if setup.grouped else None,
    )


def parts_to_train_on(clients: HostedClients, client: str, task: int) -> Task:
    """Return a client's task, or raise a `UserError` if its data has been deleted."""
    if not (parts := clients.task(client, task)):
        raise UserError(f"the data of task {task} of {client} has been deleted")
    return parts
