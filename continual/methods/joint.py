"""This module holds the control that pools every client's data on the server."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from continual.methods.augmenting import Augmenting
from continual.methods.base import Job, Predictor, Setup, Trained, Update, require_like
from continual.methods.class_weights import class_weights
from continual.methods.classifier import loaded_classifier, new_classifier
from continual.methods.limits import MAX_SAMPLES, Epochs, require_converging
from continual.methods.widening import widened_head
from continual.runtime import optimisers
from continual.runtime.seeding import torch_generator
from continual.state import Memory, State, TypedState, to_array, weights_of
from faircfl.config.fields import Fraction, Positive, Weight


@dataclass(frozen=True)
class Pool(TypedState):
    """The pool is the server's record of the uploads, beside the classifier's arrays.

    Attributes:
        pooled: the client, task and classes of each upload. Its samples are in the memory.
        weights: what a right answer in each class is worth, or None before the first training.
    """

    pooled: Sequence[tuple[str, int, list[int]]] = ()
    weights: list[float] | None = None


@dataclass(frozen=True)
class Joint(Augmenting):
    """This control trains one model on all clients' raw samples, as a ceiling for other methods.

    A client uploads each task's data once, so this is for simulations only. Whenever new data
    arrives, the server goes on training its model on all the data so far, with AdamW. It has
    the options `augment` and `crop_padding` of the gradient methods too.

    Attributes:
        epochs: the passes over all data in each training.
        batch_size: the most samples in a step.
        learning_rate: the peak of a triangular schedule.
        weight_decay: AdamW's weight decay.
        jitter: images are shifted, sheared and scaled at random by up to this share.
        smoothing: the amount of label smoothing.
        balance: the power of the class weights in predictions. At 1 every task of every client
            counts alike, and at 0 every sample does.
        only_at_end: whether to train only once, in the last round. That is quicker, but only the
            final average accuracy then means anything.
    """

    pools_data: ClassVar[bool] = True

    epochs: Epochs = 4
    batch_size: Annotated[int, Field(ge=2, le=MAX_SAMPLES)] = 128
    learning_rate: Positive = 3e-3
    weight_decay: Weight = 0.05
    jitter: Fraction = 0.0
    smoothing: Fraction = 0.0
    balance: Weight = 1.0
    only_at_end: bool = False

    def initial(self, setup: Setup) -> State:
        self.check_augment(setup)
        return State(weights_of(new_classifier(setup)), Pool([]).pack().values)

    def broadcast(self, server: State) -> State:
        return State()

    def instructions(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        return State(values={"wanted": _is_wanted(server, client, task)})

    def can_correct(self, setup: Setup, server: State, client: str, task: int) -> bool:
        return True

    def instructions_to_correct(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        return State(values={"wanted": True})

    def train(self, setup: Setup, job: Job) -> Trained:
        """Send the task's raw samples, unless the server has them."""
        if not job.instructions.values["wanted"]:
            return Trained(State(), State())
        return Trained(State({"x": to_array(job.x), "y": to_array(job.y)}), State())

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        dtype = np.int64 if setup.spec.kind == "tokens" else np.float32
        template = {
            "x": np.empty((update.samples, *setup.spec.shape), dtype),
            "y": np.empty(update.samples, np.int64),
        }
        wanted = update.corrects or _is_wanted(server, update.client, update.task)
        require_like(update.state.arrays, template if wanted else {})

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        """Store the uploads, and train on the whole pool if that is due."""
        pool = Pool.of(server)
        corrected = {(update.client, update.task) for update in updates if update.corrects}
        pooled = [upload for upload in pool.pooled if tuple(upload[:2]) not in corrected]
        for update in updates:
            if update.state.arrays:
                memory.put(_memory_key(update.client, update.task), update.state)
                pooled.append((update.client, update.task, list(update.classes)))
        has_new_data = len(pooled) > len(pool.pooled)
        is_due = round_ >= setup.rounds if self.only_at_end else has_new_data
        starts_afresh = bool(corrected) and pool.weights is not None
        if not (is_due or starts_afresh):
            return State(server.arrays, Pool(pooled, pool.weights).pack().values)
        uploads = [memory.get(_memory_key(client, task)).arrays for client, task, _ in pooled]
        x = np.concatenate([upload["x"] for upload in uploads])
        y = np.concatenate([upload["y"] for upload in uploads])
        counts = np.bincount(y, minlength=setup.capacity)
        weights = class_weights([classes for *_, classes in pooled], counts) ** self.balance
        start, epochs = server.arrays, self.epochs
        if starts_afresh:
            # The model that the wrong data taught was trained once for each task.
            trainings = 1 if self.only_at_end else len({task for _, task, _ in pooled})
            start, epochs = self.initial(setup).arrays, trainings * self.epochs
        model = loaded_classifier(setup, start)
        replace(self, epochs=epochs)._fit(
            setup, model, torch.from_numpy(x), torch.from_numpy(y), round_
        )
        require_converging(model.parameters(), self.learning_rate)
        return State(weights_of(model), Pool(pooled, weights.tolist()).pack().values)

    def widened(self, setup: Setup, server: State, memory: Memory, capacity_before: int) -> State:
        pool = Pool.of(server)
        if pool.weights is not None:
            pool = replace(pool, weights=pool.weights + [1.0] * (setup.capacity - capacity_before))
        return State(widened_head(server.arrays, setup.capacity), pool.pack().values)

    def release(self, server: State) -> State:
        return State(server.arrays, {"weights": Pool.of(server).weights})

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        classifier = loaded_classifier(setup, model.arrays).eval()
        # Adding a weight's logarithm to a score multiplies that class's probability by it.
        shift = torch.tensor(Pool.of(model).weights or 1.0, device=setup.device).log()
        return lambda x, task: classifier(x) + shift

    def _fit(self, setup: Setup, model: torch.nn.Module, x: Tensor, y: Tensor, round_: int) -> None:
        """Train `model` in place on the pooled samples."""
        model.to(memory_format=torch.channels_last)
        x, y = x.to(setup.device), y.to(setup.device)
        rng = torch_generator(setup.seed, "joint", round_)
        # Batch norm cannot train on one sample.
        batches = min(math.ceil(len(x) / self.batch_size), max(1, len(x) // 2))
        optimiser = optimisers.AdamW(model.parameters(), weight_decay=self.weight_decay, fused=True)
        steps = self.epochs * batches
        for epoch in range(self.epochs):
            order = torch.randperm(len(x), generator=rng).to(setup.device)
            for step, index in enumerate(order.tensor_split(batches), epoch * batches):
                # The rate rises for a tenth of the steps, and then falls to nothing.
                share = min(10 * (step + 1) / steps, (1 - step / steps) / 0.9, 1)
                optimiser.param_groups[0]["lr"] = share * self.learning_rate
                inputs = self.augmented(setup, x[index], round_, step)
                if self.jitter and setup.spec.kind == "image":
                    inputs = _jittered(inputs, self.jitter, rng)
                optimiser.zero_grad()
                F.cross_entropy(model(inputs), y[index], label_smoothing=self.smoothing).backward()
                optimiser.step()


def _is_wanted(server: State, client: str, task: int) -> bool:
    """Return whether the pool still lacks this task of this client."""
    uploaded = [(name, number) for name, number, _ in Pool.of(server).pooled]
    return (client, task) not in uploaded


def _memory_key(client: str, task: int) -> str:
    return f"{task} {client}"


def _jittered(images: Tensor, amount: float, rng: torch.Generator) -> Tensor:
    """Return the images, each under a random affine map within `amount` of the identity."""
    affine = torch.eye(2, 3) + amount * (2 * torch.rand(len(images), 2, 3, generator=rng) - 1)
    grid = F.affine_grid(affine.to(images.device), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
