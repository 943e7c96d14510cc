"""What readers produce, and what a client's task stream is made of."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from faircfl.config.schema import Scenario
from faircfl.core.notes import Note

SplitName = Literal["train", "validation", "test"]
# The bits that a deep image file has room for in each pixel.
FULL_DEPTH = 16


@dataclass(frozen=True)
class Spec:
    """The form of one sample: all that the server learns about the data.

    image:  uint8 (channels, height, width); models see float32 in [-1, 1].
    vector: float32 (features,), NaN for an empty cell; `scaled` columns get standardised.
    tokens: int64 (length,), ids below `vocabulary`, padded at the end with 0.
    """

    kind: Literal["image", "vector", "tokens"]
    shape: tuple[int, ...]
    vocabulary: int = 0
    scaled: tuple[int, ...] = ()
    # Names of a vector's columns, so that sites cannot silently disagree on them.
    columns: tuple[str, ...] = ()
    # How many bits of 16-bit image files are in use, so that all are scaled alike.
    bits: int = FULL_DEPTH
    # The shape of the images that an encoder made these vectors from, for reading new ones alike.
    encoded_from: tuple[int, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Scaling:
    """Mean and standard deviation of each of a spec's `scaled` columns."""

    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()


@dataclass(frozen=True)
class Split:
    x: np.ndarray
    y: np.ndarray  # indices into the data set's classes
    client: np.ndarray | None = None  # names, where the data says who holds each sample
    task: np.ndarray | None = None  # indices into the data set's tasks, where it has any
    group: np.ndarray | None = None  # names of groups of people, "" where unknown
    source: np.ndarray | None = None  # with an encoder, a checksum of what it saw of each sample


@dataclass(frozen=True)
class Dataset:
    spec: Spec
    classes: tuple[str, ...]
    train: Split
    validation: Split
    test: Split
    tasks: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()  # how the files were read, for the user


class Part(Protocol):
    """One class of one task of one client."""

    @property
    def label(self) -> str:
        """What the model should answer. Sites agree on labels by this name."""

    @property
    def logged_as(self) -> str:
        """The class in the evaluation log: the label, or `7@rotated30` where it returns."""

    def count(self, split: SplitName) -> int: ...

    def raw(self, split: SplitName) -> np.ndarray:
        """The samples as the spec describes them, before scaling and any domain shift."""

    def inputs(self, split: SplitName, scaling: Scaling) -> np.ndarray:
        """The samples as models take them."""

    def key(self, split: SplitName) -> Hashable:
        """Equal for parts of one `Streams` with the same inputs, which are then scored once."""


Task = Sequence[Part]


class Streams(Protocol):
    """The task streams of the clients that one process hosts."""

    @property
    def spec(self) -> Spec: ...

    @property
    def clients(self) -> Sequence[str]: ...

    @property
    def class_count(self) -> int:
        """How many distinct labels all the streams' tasks hold."""

    @property
    def notes(self) -> Sequence[Note]: ...

    def tasks(self, client: str) -> Sequence[Task]: ...


class Source(Protocol):
    """An entry of the `data` group."""

    def streams(self, scenario: Scenario, seed: int) -> Streams: ...
