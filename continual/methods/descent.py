"""What the methods that train a classifier by gradient descent have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from continual.methods.base import BadUpdate, Job, Method, Setup, Update
from continual.seeding import numpy_generator
from faircfl.config.fields import Count, Fraction, Positive


@dataclass(frozen=True)
class Descent(Method):
    local_steps: Count = 20  # optimiser steps each time a client is picked
    batch_size: Count = 32  # samples in a step
    learning_rate: Positive = 0.003  # of the optimiser
    optimizer: Literal["adam", "sgd"] = "adam"  # adam or sgd; it starts afresh each round
    # passes over the client's current task, in place of `local_steps`
    local_epochs: Count | None = field(default=None, kw_only=True)
    # SGD's momentum, or Adam's first beta; None is torch's default, 0 or 0.9
    local_momentum: Fraction | None = field(default=None, kw_only=True)

    def new_optimizer(self, tensors: Sequence[Tensor]) -> torch.optim.Optimizer:
        momentum = self.local_momentum
        if self.optimizer == "sgd":
            return torch.optim.SGD(tensors, self.learning_rate, momentum or 0)
        betas = (0.9 if momentum is None else momentum, 0.999)
        return torch.optim.Adam(tensors, self.learning_rate, betas, fused=True)

    def batches(self, setup: Setup, job: Job) -> Iterator[tuple[Tensor, Tensor]]:
        generator = numpy_generator(setup.seed, "batches", job.round, job.client)
        rows, size = len(job.y), self.batch_size
        # Batch norm cannot train on one sample, so an epoch's last batch never holds only one.
        count = rows + (rows % size == 1) if self.local_epochs else self.local_steps * size
        for _ in range(self.local_epochs or 1):
            for batch in draw_rows(generator, rows, count).to(setup.device).split(size):
                yield job.x[batch], job.y[batch]


def draw_rows(generator: np.random.Generator, rows: int, count: int) -> Tensor:
    """`count` row numbers in random order. None comes again before all have come."""
    passes, rest = divmod(count, rows)
    drawn = [generator.permutation(rows) for _ in range(passes)]
    return torch.from_numpy(np.concatenate([*drawn, generator.choice(rows, rest, replace=False)]))


def competing_classes(setup: Setup, job: Job) -> Sequence[int]:
    """The classes that a prediction on this task's data would choose among."""
    return job.classes if setup.kind == "task" else job.classes + job.known


def require_plain(update: Update) -> None:
    """Raise BadUpdate unless the update is arrays alone, with a weight to average them by."""
    if update.state.values:
        raise BadUpdate(f"unexpected value {min(update.state.values)!r}")
    if update.samples < 1:
        raise BadUpdate(f"trained on {update.samples} samples")
