"""What the methods that train a classifier by gradient descent have in common."""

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
    local_steps: Steps = 20  # optimiser steps each time a client is picked
    batch_size: SampleCount = 32  # samples in a step
    learning_rate: Positive = 0.003  # of the optimiser
    optimizer: Literal["adam", "sgd"] = "adam"  # adam or sgd; it starts afresh each round
    # passes over the client's current task, in place of `local_steps`
    local_epochs: Epochs | None = field(default=None, kw_only=True)
    # SGD's momentum, or Adam's first beta; None is torch's default, 0 or 0.9
    local_momentum: Fraction | None = field(default=None, kw_only=True)

    def check_batches(self, setup: Setup) -> None:
        """UserError unless the model can train on what `batches` would give."""
        if not self.local_epochs:  # an epoch's batch is at most all of the client's samples
            require_drawable(setup.spec, self.batch_size, self.local_steps)
        if self.batch_size == 1 and _needs_two_samples(setup):
            raise UserError("method.batch_size must be 2 or more: this model has batch norm")

    def new_optimizer(self, tensors: Sequence[Tensor]) -> torch.optim.Optimizer:
        momentum = self.local_momentum
        if self.optimizer == "sgd":
            return optimisers.SGD(tensors, self.learning_rate, momentum or 0)
        betas = (0.9 if momentum is None else momentum, 0.999)
        return optimisers.Adam(tensors, self.learning_rate, betas, fused=True)

    def batches(self, setup: Setup, job: Job) -> Iterator[tuple[Tensor, Tensor]]:
        generator = numpy_generator(setup.seed, "batches", job.round, job.client)
        rows, size = len(job.y), self.batch_size
        # Batch norm cannot train on one sample, so an epoch's last batch never holds only one.
        count = rows + (rows % size == 1) if self.local_epochs else self.local_steps * size
        for _ in range(self.local_epochs or 1):
            for batch in draw_rows(generator, rows, count).to(setup.device).split(size):
                yield job.x.index_select(0, batch), job.y.index_select(0, batch)


def _needs_two_samples(setup: Setup) -> bool:
    """Batch norm can do with one image, unless its maps shrink to a point. A trial tells."""
    dtype = torch.int64 if setup.spec.kind == "tokens" else torch.float32
    try:
        new_classifier(setup)(torch.zeros(1, *setup.spec.shape, dtype=dtype))
    except ValueError as error:
        return "more than 1 value per channel" in str(error)
    return False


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
