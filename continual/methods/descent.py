"""What the methods that train a classifier by gradient descent have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from continual.methods.base import BadUpdate, Job, Method, Setup, Update
from continual.seeding import numpy_generator
from faircfl.config.fields import Count, Positive


@dataclass(frozen=True)
class Descent(Method):
    local_steps: Count = 20  # optimiser steps each time a client is picked
    batch_size: Count = 32  # samples in a step
    learning_rate: Positive = 0.003  # of the optimiser
    optimizer: Literal["adam", "sgd"] = "adam"  # adam or sgd; it starts afresh each round

    def new_optimizer(self, tensors: Sequence[Tensor]) -> torch.optim.Optimizer:
        if self.optimizer == "sgd":
            return torch.optim.SGD(tensors, self.learning_rate)
        return torch.optim.Adam(tensors, self.learning_rate, fused=True)

    def batches(self, setup: Setup, job: Job) -> Iterator[tuple[Tensor, Tensor]]:
        generator = numpy_generator(setup.seed, "batches", job.round, job.client)
        rows = draw_rows(generator, len(job.y), self.local_steps * self.batch_size)
        for batch in rows.to(setup.device).split(self.batch_size):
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
