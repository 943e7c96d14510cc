"""This module holds what the methods that train a classifier by gradient descent share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from continual.methods.base import BadUpdate, Job, Method, Setup, Update
from continual.methods.classifier import new_classifier
from continual.methods.limits import Epochs, SampleCount, Steps, require_drawable
from continual.runtime import optimisers
from continual.runtime.seeding import numpy_generator
from faircfl.config.fields import Fraction, Positive
from faircfl.core.errors import UserError


@dataclass(frozen=True)
class Descent(Method):
    """This base class gives a method the options of local training, its batches and optimiser.

    Attributes:
        local_steps: the optimiser steps that a client takes each time it is picked.
        batch_size: the samples in a step.
        learning_rate: the optimiser's learning rate.
        optimizer: "adam" or "sgd". It starts afresh in each round.
        local_epochs: passes over the client's current task, in place of `local_steps`.
        local_momentum: SGD's momentum, or Adam's first beta. None is torch's default, which is 0
            for SGD and 0.9 for Adam.
    """

    local_steps: Steps = 20
    batch_size: SampleCount = 32
    learning_rate: Positive = 0.003
    optimizer: Literal["adam", "sgd"] = "adam"
    local_epochs: Epochs | None = field(default=None, kw_only=True)
    local_momentum: Fraction | None = field(default=None, kw_only=True)

    def check_batches(self, setup: Setup) -> None:
        """Raise UserError unless the model can train on what `batches` would yield."""
        if not self.local_epochs:  # an epoch's batch is at most all of the client's samples
            require_drawable(setup.spec, self.batch_size, self.local_steps)
        if self.batch_size == 1 and _needs_two_samples(setup):
            raise UserError("method.batch_size must be 2 or more: this model has batch norm")

    def new_optimizer(self, tensors: Sequence[Tensor]) -> torch.optim.Optimizer:
        """Return a fresh optimiser of these tensors, as the options describe it."""
        momentum = self.local_momentum
        if self.optimizer == "sgd":
            return optimisers.SGD(tensors, self.learning_rate, momentum or 0)
        betas = (0.9 if momentum is None else momentum, 0.999)
        return optimisers.Adam(tensors, self.learning_rate, betas, fused=True)

    def batches(self, setup: Setup, job: Job) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the inputs and labels of each step of a client's turn, in a seeded order."""
        generator = numpy_generator(setup.seed, "batches", job.round, job.client)
        samples = len(job.y)
        if self.local_epochs:
            epochs, rows_per_epoch = self.local_epochs, samples
            if samples % self.batch_size == 1:
                rows_per_epoch += 1  # batch norm cannot train on a last batch of one sample
        else:
            epochs, rows_per_epoch = 1, self.local_steps * self.batch_size
        for _ in range(epochs):
            rows = draw_rows(generator, samples, rows_per_epoch).to(setup.device)
            for batch in rows.split(self.batch_size):
                yield job.x.index_select(0, batch), job.y.index_select(0, batch)


def _needs_two_samples(setup: Setup) -> bool:
    """Return whether the model has batch norm that cannot train on one sample.

    Batch norm can train on one image unless its maps shrink to a point, so only a trial tells.
    """
    dtype = torch.int64 if setup.spec.kind == "tokens" else torch.float32
    try:
        new_classifier(setup)(torch.zeros(1, *setup.spec.shape, dtype=dtype))
    except ValueError as error:
        # Torch has no type of its own for this error.
        return "more than 1 value per channel" in str(error)
    return False


def draw_rows(generator: np.random.Generator, rows: int, count: int) -> Tensor:
    """Return `count` random numbers below `rows`. None comes again before all have come."""
    passes, rest = divmod(count, rows)
    drawn = [generator.permutation(rows) for _ in range(passes)]
    return torch.from_numpy(np.concatenate([*drawn, generator.choice(rows, rest, replace=False)]))


def competing_classes(setup: Setup, job: Job) -> Sequence[int]:
    """Return the classes that a prediction on this task's data would choose among."""
    return job.classes if setup.kind == "task" else job.classes + job.known


def require_plain(update: Update) -> None:
    """Raise BadUpdate unless the update is arrays alone, with a weight to average them by."""
    if update.state.values:
        raise BadUpdate(f"unexpected value {min(update.state.values)!r}")
    if update.samples < 1:
        raise BadUpdate(f"trained on {update.samples} samples")
