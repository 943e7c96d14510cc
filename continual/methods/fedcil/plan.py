"""This module draws all the batches of a turn before its first step.

The steps then need no random numbers and no work on the host.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from continual.methods.base import Setup
from continual.methods.fedcil.acgan import Noise, Sampler, input_dtype
from continual.methods.fedcil.step import Batch
from continual.runtime.seeding import numpy_generator, torch_generator
from continual.state import Arrays


class Teacher(NamedTuple):
    """A teacher is a frozen generator's weights, and the classes to ask it for."""

    weights: Arrays
    classes: Sequence[int]


class LossWeights(NamedTuple):
    """These are the weights of the loss's optional parts, as `FedCILOptions` explains them."""

    replay: float
    c1: float
    c2: float
    c3: float
    fake_class: float
    matching: float


class Block(NamedTuple):
    """A block is one part of every step's batch, such as its real samples.

    Attributes:
        indices: each row's position in the bank, of shape (steps, batch size).
        labels: each row's class, of the same shape.
    """

    indices: np.ndarray
    labels: np.ndarray


class WeightedBlock(NamedTuple):
    """This is a block with each row's weight in the class loss and in that of real against fake."""

    block: Block
    class_weight: np.ndarray
    source_weight: np.ndarray


@dataclass(frozen=True)
class Plan:
    """A plan is all the batches of a turn, on the device.

    Attributes:
        bank: every sample that any step uses, once.
        step_inputs: tensors with an entry for each step. They are named as the fields of `Batch`,
            but "index" (for `x`), "twins" and "means" hold positions in the bank.
    """

    bank: Tensor
    step_inputs: dict[str, Tensor]

    def __len__(self) -> int:
        return len(self.step_inputs["noise"])

    def batch(self, read: Callable[[Tensor], Tensor]) -> Batch:
        """Return one step's batch. `read` takes that step's entry from each of `step_inputs`."""
        inputs = {name: read(tensor) for name, tensor in self.step_inputs.items()}
        return Batch(
            noise=inputs["noise"],
            x=self.bank.index_select(0, inputs["index"]),
            y=inputs["y"],
            class_weight=inputs["class_weight"],
            source_weight=inputs["source_weight"],
            c1_weight=inputs.get("c1_weight"),
            twins=self.bank.index_select(0, inputs["twins"]) if "twins" in inputs else None,
            c2_weight=inputs.get("c2_weight"),
            means=self.bank.index_select(0, inputs["means"]) if "means" in inputs else None,
            groups=inputs.get("means"),
            matching_weight=inputs.get("matching_weight"),
            starts=inputs.get("starts"),
        )


class Planner:
    """A planner makes one plan: `real` and `synthetic` fill its bank, and `plan` finishes it.

    Args:
        setup: the run's constants, as the GAN sees them.
        noise: the form of the generator's input.
        shape: the number of steps, and the batch size.
        reuse: about how often each synthetic sample is used.
        align: whether each fake copies one sample, from noise that belongs to that sample.
        *keys: what the random draws follow from, besides the seed.

    Attributes:
        generator_replays: whether the generator learns the replayed classes too.
    """

    generator_replays = True

    def __init__(
        self,
        setup: Setup,
        noise: Noise,
        shape: tuple[int, int],
        reuse: int,
        align: bool,
        *keys: str | int,
    ) -> None:
        self._setup, self._noise, self._shape, self._reuse = setup, noise, shape, reuse
        self._align = align
        self._rng = numpy_generator(setup.seed, "batches", *keys)
        self._noise_source = torch_generator(setup.seed, "noise", *keys, device=setup.device)
        self._bank: list[Tensor] = []
        self._bank_noise: list[Tensor] = []  # with `align`: the noise of each sample in the bank

    @cached_property
    def _sample(self) -> Sampler:
        return Sampler(self._setup, self._noise, self._noise_source)

    def real(self, x: Tensor, y: Tensor) -> Block:
        """Add the client's data to the bank, and return a block of shuffled passes over it."""
        index = self._shuffled_passes(len(x), self._shape[0] * self._shape[1]).reshape(self._shape)
        if self._align:
            self._bank_noise.append(self._noise.encode(x, y, self._noise_source))
        return Block(index + self._add_to_bank(x), y.cpu().numpy()[index])

    def synthetic(self, teachers: Sequence[Teacher]) -> Block:
        """Add the teachers' samples to the bank, and return a block of them.

        Every class comes equally often, and is shared equally among the teachers that have it.
        """
        classes = np.unique(np.concatenate([teacher.classes for teacher in teachers]))
        labels = classes[self._shuffled_passes(len(classes), self._shape[0] * self._shape[1])]
        labels = labels.astype(np.int64).reshape(self._shape)
        has_class = np.stack([np.isin(labels, teacher.classes) for teacher in teachers])
        # The random fractions break the tie between the teachers that have the class.
        chosen = (has_class + self._rng.random(has_class.shape)).argmax(0)
        index = np.zeros_like(labels)
        for number, teacher in enumerate(teachers):
            index[chosen == number] = self._add_samples(teacher, labels[chosen == number])
        return Block(index, labels)

    def plan(
        self,
        real: Block,
        losses: LossWeights,
        replay: Block | None = None,
        reference: Teacher | None = None,
    ) -> Plan:
        """Return the finished plan, with each step's blocks in the order that `Batch` describes.

        Args:
            real: the samples that count as real data.
            losses: the weight of each part of the loss.
            replay: the replayed samples, if there are any.
            reference: the global generator, for the consistency losses, if it has learnt any class.
        """
        uniform = np.full(self._shape, 1 / self._shape[1])  # these weights take a block's mean
        blocks = self._data_blocks(real, replay, losses.replay, uniform)
        # Each fake row has the label of an original sample, which `align` also makes it copy.
        fake_labels, originals = real.labels, real.indices
        if replay is not None and self.generator_replays:
            # Fakes follow the class mix of what counts as real, or their class gives them away.
            from_replay = self._rng.random(self._shape) < losses.replay
            fake_labels = np.where(from_replay, replay.labels, real.labels)
            originals = np.where(from_replay, replay.indices, real.indices)

        inputs = {}
        if losses.matching:
            if self._align:
                inputs["means"] = originals
            else:
                sources = [each.block for each in blocks] if self.generator_replays else [real]
                inputs["means"] = self._add_class_means(sources) + fake_labels
            inputs["matching_weight"] = losses.matching * uniform
        if reference is not None and (losses.c1 or losses.c3):
            anchors, share = self._counterparts(reference, fake_labels)
            blocks.append(WeightedBlock(anchors, losses.c3 * share, np.zeros_like(share)))
            if losses.c1:
                inputs["c1_weight"] = losses.c1 * share
        if reference is not None and losses.c2:
            twins, share = self._counterparts(reference, real.labels)
            inputs |= {"twins": twins.indices, "c2_weight": losses.c2 * share}

        class_weights = [losses.fake_class * uniform, *(each.class_weight for each in blocks)]
        inputs |= {
            "index": np.hstack([each.block.indices for each in blocks]),
            "y": np.hstack([fake_labels, *(each.block.labels for each in blocks)]),
            "class_weight": np.hstack(class_weights),
            "source_weight": np.hstack([-uniform, *(each.source_weight for each in blocks)]),
        }
        on_device = {name: self._to_device(array) for name, array in inputs.items()}
        on_device |= self._fake_inputs(fake_labels, originals)
        # Cast once, and not in every step. The targets of matching keep their precision.
        bank, dtype = torch.cat(self._bank), input_dtype(self._setup)
        on_device["noise"] = on_device["noise"].to(dtype)
        return Plan(bank if losses.matching else bank.to(dtype), on_device)

    def _data_blocks(
        self, real: Block, replay: Block | None, replay_share: float, uniform: np.ndarray
    ) -> list[WeightedBlock]:
        """Return the real block and any replayed one, which takes `replay_share` of the loss."""
        if replay is None:
            return [WeightedBlock(real, uniform, uniform)]
        real_weight, replay_weight = (1 - replay_share) * uniform, replay_share * uniform
        if self.generator_replays:
            return [
                WeightedBlock(real, real_weight, real_weight),
                WeightedBlock(replay, replay_weight, replay_weight),
            ]
        # The replayed samples teach the critic their class, but do not count as real.
        return [
            WeightedBlock(real, real_weight, uniform),
            WeightedBlock(replay, replay_weight, np.zeros_like(uniform)),
        ]

    def _fake_inputs(self, labels: np.ndarray, originals: np.ndarray) -> dict[str, Tensor]:
        """Return the step inputs that the generator reads, to make fakes with these labels.

        `originals` has the position in the bank of the sample that each fake copies under `align`.
        """
        if self._align:
            return {"noise": torch.cat(self._bank_noise)[self._to_device(originals)]}
        return {"noise": self._noise.draw(self._to_device(labels), self._noise_source)}

    def _add_class_means(self, blocks: Sequence[Block]) -> int:
        """Add each class's mean over these blocks to the bank, and return class 0's position."""
        bank = torch.cat(self._bank)
        uses = np.zeros((self._setup.capacity, len(bank)))
        for block in blocks:
            np.add.at(uses, (block.labels, block.indices), 1)
        shares = self._to_device(uses / np.maximum(uses.sum(1, keepdims=True), 1))
        return self._add_to_bank((shares @ bank.flatten(1)).unflatten(1, bank.shape[1:]))

    def _counterparts(self, teacher: Teacher, labels: np.ndarray) -> tuple[Block, np.ndarray]:
        """Return a block of the teacher's samples for these labels, and weights that average it.

        A label that the teacher has not learnt gets the weight 0.
        """
        learnt = np.isin(labels, teacher.classes)
        index = np.zeros_like(labels)
        index[learnt] = self._add_samples(teacher, labels[learnt])
        return Block(index, labels), learnt / np.maximum(learnt.sum(1, keepdims=True), 1)

    def _add_samples(self, teacher: Teacher, labels: np.ndarray) -> np.ndarray:
        """Add the teacher's samples to the bank, and return the position of one for each label."""
        index = np.zeros_like(labels)
        if not len(labels):
            return index
        classes, demand = np.unique(labels, return_counts=True)
        sizes = np.ceil(demand / self._reuse).astype(np.int64)
        starts = np.cumsum(sizes) - sizes
        for label, wanted, size, first in zip(classes, demand, sizes, starts, strict=True):
            index[labels == label] = first + self._shuffled_passes(size, wanted)
        samples, noise = self._sample(teacher.weights, np.repeat(classes, sizes))
        self._bank_noise.append(noise)
        return index + self._add_to_bank(samples)

    def _shuffled_passes(self, size: int, count: int) -> np.ndarray:
        """Return `count` numbers below `size`, from one shuffled pass after another."""
        passes = np.tile(np.arange(size), (math.ceil(count / size), 1))
        return self._rng.permuted(passes, axis=1).ravel()[:count]

    def _add_to_bank(self, samples: Tensor) -> int:
        """Add samples to the bank, and return the position of the first."""
        start = sum(len(earlier) for earlier in self._bank)
        self._bank.append(samples)
        return start

    def _to_device(self, array: np.ndarray) -> Tensor:
        dtype = torch.float32 if array.dtype.kind == "f" else torch.int64
        return torch.from_numpy(array).to(dtype).to(self._setup.device)
