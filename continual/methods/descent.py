"""This module holds what the methods that train a classifier by gradient descent share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from continual.methods.augmenting import Augmenting
from continual.methods.base import BadUpdate, Job, Setup, Update
from continual.methods.classifier import new_classifier
from continual.methods.limits import Epochs, SampleCount, Steps, require_drawable
from continual.runtime import optimisers
from continual.runtime.seeding import numpy_generator
from faircfl.config.fields import Fraction, Positive, Weight
from faircfl.core.errors import UserError

OptimizerName = Literal["adam", "adamw", "sgd"]


@dataclass(frozen=True)
class Descent(Augmenting):
    """This base class gives a method the options of local training, its batches and optimiser.

    It has the options `augment` and `crop_padding` too, which `Augmenting` explains.

    Attributes:
        local_steps: the optimiser steps that a client takes each time it is picked.
        batch_size: the samples in a step.
        learning_rate: the optimiser's learning rate.
        optimizer: "adam", "adamw" or "sgd". It starts afresh in each round.
        local_epochs: passes over the client's current task, in place of `local_steps`.
        local_momentum: SGD's momentum, or Adam's first beta. None is torch's default, which is 0
            for SGD and 0.9 for Adam.
        weight_decay: that of torch's optimiser, on all that trains. SGD and Adam add it to the
            gradient, and AdamW shrinks the weights directly. None is 0, also for AdamW.
        schedule: how the learning rate falls, along half a cosine wave. With "cosine" it falls
            from round to round, and starts again with each task. With "local_cosine" it falls from
            step to step, and starts again in each round. None keeps it constant.
        final_learning_rate: the rate that the schedule falls towards. None is 0.
    """

    local_steps: Steps = 20
    batch_size: SampleCount = 32
    learning_rate: Positive = 0.003
    optimizer: OptimizerName = "adam"
    local_epochs: Epochs | None = field(default=None, kw_only=True)
    local_momentum: Fraction | None = field(default=None, kw_only=True)
    weight_decay: Weight | None = field(default=None, kw_only=True)
    schedule: Literal["cosine", "local_cosine"] | None = field(default=None, kw_only=True)
    final_learning_rate: Weight | None = field(default=None, kw_only=True)

    def check_batches(self, setup: Setup) -> None:
        """Raise UserError unless the model can train on what `batches` would yield."""
        self.check_augment(setup)
        if self.final_learning_rate is not None and self.schedule is None:
            raise UserError("method.final_learning_rate needs method.schedule; or set it to null")
        if (self.final_learning_rate or 0) > self.learning_rate:
            raise UserError("method.final_learning_rate must not be above method.learning_rate")
        if not self.local_epochs:  # an epoch's batch is at most all of the client's samples
            require_drawable(setup.spec, self.batch_size, self.local_steps)
        if self.batch_size == 1 and _needs_two_samples(setup):
            raise UserError("method.batch_size must be 2 or more: this model has batch norm")

    def new_optimizer(self, tensors: Sequence[Tensor]) -> torch.optim.Optimizer:
        """Return a fresh optimiser of these tensors, as the options describe it."""
        momentum, decay = self.local_momentum, self.weight_decay or 0
        if self.optimizer == "sgd":
            return optimisers.SGD(tensors, self.learning_rate, momentum or 0, weight_decay=decay)
        betas = (0.9 if momentum is None else momentum, 0.999)
        adam = optimisers.AdamW if self.optimizer == "adamw" else optimisers.Adam
        return adam(tensors, self.learning_rate, betas, weight_decay=decay, fused=True)

    def scheduled_batches(
        self, setup: Setup, job: Job, optimizer: torch.optim.Optimizer
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the turn's `batches`, each after giving the optimiser that step's learning rate."""
        step_count = self._step_count(len(job.y))
        for step, batch in enumerate(self.batches(setup, job)):
            if self.schedule:
                progress = job.progress if self.schedule == "cosine" else step / step_count
                for group in optimizer.param_groups:
                    group["lr"] = self._cosine_rate(progress)
            yield batch

    def batches(self, setup: Setup, job: Job) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the inputs and labels of each step of a client's turn, in a seeded order."""
        generator = numpy_generator(setup.seed, "batches", job.round, job.client)
        samples = len(job.y)
        for epoch in range(self.local_epochs or 1):
            rows = draw_rows(generator, samples, self._rows_per_epoch(samples)).to(setup.device)
            for step, batch in enumerate(rows.split(self.batch_size)):
                x, y = job.x.index_select(0, batch), job.y.index_select(0, batch)
                yield self.augmented(setup, x, job.round, job.client, epoch, step), y

    def _rows_per_epoch(self, samples: int) -> int:
        """Return the rows that an epoch draws. Without `local_epochs`, the turn is one epoch."""
        if not self.local_epochs:
            return self.local_steps * self.batch_size
        if samples % self.batch_size == 1:
            return samples + 1  # batch norm cannot train on a last batch of one sample
        return samples

    def _step_count(self, samples: int) -> int:
        return (self.local_epochs or 1) * math.ceil(self._rows_per_epoch(samples) / self.batch_size)

    def _cosine_rate(self, progress: float) -> float:
        """Return the learning rate once this share of the schedule has passed."""
        final = self.final_learning_rate or 0
        return final + (self.learning_rate - final) * (1 + math.cos(math.pi * progress)) / 2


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
