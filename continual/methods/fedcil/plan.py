"""All of a round's batches, drawn before its first step."""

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
    """A frozen generator and the classes to ask it for."""

    weights: Arrays
    classes: Sequence[int]


class Losses(NamedTuple):
    """The weight of each optional part of the loss."""

    replay: float
    c1: float
    c2: float
    c3: float
    fake_class: float
    matching: float


class Rows(NamedTuple):
    """One block of every step's batch: places in the bank and labels, each (steps, batch)."""

    places: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Plan:
    """A bank of samples on the device, and tapes with one entry for each step."""

    bank: Tensor
    tapes: dict[str, Tensor]

    def __len__(self) -> int:
        return len(self.tapes["noise"])

    def batch(self, read: Callable[[Tensor], Tensor]) -> Batch:
        """`read` takes one step's entry from a tape."""
        now = {name: read(tape) for name, tape in self.tapes.items()}
        return Batch(
            noise=now["noise"],
            x=self.bank.index_select(0, now["index"]),
            y=now["y"],
            class_weight=now["class_weight"],
            source_weight=now["source_weight"],
            c1_weight=now.get("c1_weight"),
            twins=self.bank.index_select(0, now["twins"]) if "twins" in now else None,
            c2_weight=now.get("c2_weight"),
            means=self.bank.index_select(0, now["means"]) if "means" in now else None,
            groups=now.get("means"),
            matching_weight=now.get("matching_weight"),
            starts=now.get("starts"),
        )


class Planner:
    """Fills the bank and writes the tapes. Each synthetic sample is used about `reuse` times."""

    generator_replays = True  # the generator learns the replayed classes too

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
        self._causes: list[Tensor] = []  # with `align`: the noise of each sample in the bank

    @cached_property
    def _sample(self) -> Sampler:
        return Sampler(self._setup, self._noise, self._noise_source)

    def real(self, x: Tensor, y: Tensor) -> Rows:
        """Shuffled passes over the data."""
        index = self._passes(len(x), self._shape[0] * self._shape[1]).reshape(self._shape)
        if self._align:
            self._causes.append(self._noise.explain(x, y, self._noise_source))
        return Rows(index + self._deposit(x), y.cpu().numpy()[index])

    def synthetic(self, teachers: Sequence[Teacher]) -> Rows:
        """Every class equally often, shared equally among the teachers that have it."""
        classes = np.unique(np.concatenate([teacher.classes for teacher in teachers]))
        labels = classes[self._passes(len(classes), self._shape[0] * self._shape[1])]
        labels = labels.astype(np.int64).reshape(self._shape)
        able = np.stack([np.isin(labels, teacher.classes) for teacher in teachers])
        chosen = (able + self._rng.random(able.shape)).argmax(0)
        index = np.zeros_like(labels)
        for number, teacher in enumerate(teachers):
            index[chosen == number] = self._pool(teacher, labels[chosen == number])
        return Rows(index, labels)

    def plan(
        self,
        real: Rows,
        losses: Losses,
        replay: Rows | None = None,
        reference: Teacher | None = None,
    ) -> Plan:
        """`reference` is the global generator, for the consistency losses."""
        mean = np.full(self._shape, 1 / self._shape[1])
        # (rows, weight in the class loss, weight in the source loss)
        blocks = [(real, mean, mean)]
        fake_labels, models = real.labels, real.places
        kept, replayed = (1 - losses.replay) * mean, losses.replay * mean
        if replay is not None and not self.generator_replays:
            blocks = [
                (real, kept, mean),
                (replay, replayed, 0 * mean),
            ]
        elif replay is not None:
            blocks = [(real, kept, kept), (replay, replayed, replayed)]
            # Fakes follow the class mix of what counts as real, or their class gives them away.
            from_replay = self._rng.random(self._shape) < losses.replay
            fake_labels = np.where(from_replay, replay.labels, real.labels)
            models = np.where(from_replay, replay.places, real.places)

        tapes = {}
        if losses.matching:
            sources = [rows for rows, _, _ in blocks] if self.generator_replays else [real]
            tapes["means"] = models if self._align else self._class_means(sources) + fake_labels
            tapes["matching_weight"] = losses.matching * mean
        c1, c2, c3 = losses.c1, losses.c2, losses.c3
        if reference is not None and (c1 or c3):
            anchors, share = self._counterparts(reference, fake_labels)
            blocks.append((anchors, c3 * share, 0 * share))
            if c1:
                tapes["c1_weight"] = c1 * share
        if reference is not None and c2:
            twins, share = self._counterparts(reference, real.labels)
            tapes |= {"twins": twins.places, "c2_weight": c2 * share}

        rows, class_weights, source_weights = zip(*blocks, strict=True)
        tapes |= {
            "index": np.hstack([block.places for block in rows]),
            "y": np.hstack([fake_labels, *(block.labels for block in rows)]),
            "class_weight": np.hstack([losses.fake_class * mean, *class_weights]),
            "source_weight": np.hstack([-mean, *source_weights]),
        }
        on_device = {name: self._upload(tape) for name, tape in tapes.items()}
        on_device |= self._fake_inputs(fake_labels, models)
        # Cast once, and not in every step. The targets of matching keep their precision.
        bank, dtype = torch.cat(self._bank), input_dtype(self._setup)
        on_device["noise"] = on_device["noise"].to(dtype)
        return Plan(bank if losses.matching else bank.to(dtype), on_device)

    def _fake_inputs(self, labels: np.ndarray, models: np.ndarray) -> dict[str, Tensor]:
        """The tapes that the generator reads. `models` are the samples that fakes should copy."""
        if self._align:
            return {"noise": torch.cat(self._causes)[self._upload(models)]}
        return {"noise": self._noise.draw(self._upload(labels), self._noise_source)}

    def _class_means(self, blocks: Sequence[Rows]) -> int:
        """Add the mean of each class's rows to the bank. Returns the place of class 0's."""
        bank = torch.cat(self._bank)
        uses = np.zeros((self._setup.capacity, len(bank)))
        for index, labels in blocks:
            np.add.at(uses, (labels, index), 1)
        shares = self._upload(uses / np.maximum(uses.sum(1, keepdims=True), 1))
        return self._deposit((shares @ bank.flatten(1)).unflatten(1, bank.shape[1:]))

    def _counterparts(self, teacher: Teacher, labels: np.ndarray) -> tuple[Rows, np.ndarray]:
        """A sample for each label that the teacher has learnt, and weights that average these."""
        learnt = np.isin(labels, teacher.classes)
        index = np.zeros_like(labels)
        index[learnt] = self._pool(teacher, labels[learnt])
        return Rows(index, labels), learnt / np.maximum(learnt.sum(1, keepdims=True), 1)

    def _pool(self, teacher: Teacher, labels: np.ndarray) -> np.ndarray:
        """Add the teacher's samples to the bank. Returns the place of one for each label."""
        index = np.zeros_like(labels)
        if not len(labels):
            return index
        classes, demand = np.unique(labels, return_counts=True)
        sizes = -(-demand // self._reuse)
        starts = np.cumsum(sizes) - sizes
        for label, wanted, size, first in zip(classes, demand, sizes, starts, strict=True):
            index[labels == label] = first + self._passes(size, wanted)
        samples, noise = self._sample(teacher.weights, np.repeat(classes, sizes))
        self._causes.append(noise)
        return index + self._deposit(samples)

    def _passes(self, size: int, count: int) -> np.ndarray:
        passes = np.tile(np.arange(size), (-(-count // size), 1))
        return self._rng.permuted(passes, axis=1).ravel()[:count]

    def _deposit(self, samples: Tensor) -> int:
        start = sum(len(earlier) for earlier in self._bank)
        self._bank.append(samples)
        return start

    def _upload(self, tape: np.ndarray) -> Tensor:
        dtype = torch.float32 if tape.dtype.kind == "f" else torch.int64
        return torch.from_numpy(tape).to(dtype).to(self._setup.device)
