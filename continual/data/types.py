"""This module defines what readers produce, and what a client's stream of tasks is made of.

A `Dataset` has three `Split`s of samples, whose form a `Spec` describes. Dealt out, it becomes
`Streams`: each client has a sequence of `Task`s, and a task has one `Part` for each of its classes.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from continual.data.schema.layout import Layout
from faircfl.config.schema import Scenario
from faircfl.core.notes import Note

SplitName = Literal["train", "validation", "test"]
# A deep image file has room for this many bits in each pixel.
FULL_DEPTH = 16


@dataclass(frozen=True)
class Spec:
    """A spec describes the form of one sample, on which all the clients must agree.

    Attributes:
        kind: what a sample is.
            An `image` is uint8, and models see it as float32 from -1 to 1.
            A `vector` is float32, with NaN for an empty cell. A table's is widened for models.
            `tokens` are int64 ids, padded at the end with 0.
        shape: (channels, height, width) of an image, (features,) of a vector, or (length,) of
            tokens, as models take them.
        vocabulary: for tokens, how many ids there are, 0 included.
        scaled: the positions of a vector's features that are to be standardised.
        columns: the names of a vector's features, if they have any, so that sites cannot
            silently disagree on them.
        bits: how many bits of 16-bit image files are in use, so that all are scaled alike.
        encoded_from: the shape of the images that an encoder made these vectors from, so that
            new ones are read alike. Specs that differ only in this are equal.
        table: a table's schema and layout. A raw sample then has one number for each of `columns`,
            which `scaled` indexes too. Specs that differ only in this are equal, as it may grow.
    """

    kind: Literal["image", "vector", "tokens"]
    shape: tuple[int, ...]
    vocabulary: int = 0
    scaled: tuple[int, ...] = ()
    columns: tuple[str, ...] = ()
    bits: int = FULL_DEPTH
    encoded_from: tuple[int, ...] = field(default=(), compare=False)
    table: Layout | None = field(default=None, compare=False)

    @property
    def raw_shape(self) -> tuple[int, ...]:
        """This is the shape of a sample before it is prepared for a model."""
        return (len(self.columns),) if self.table and self.kind == "vector" else self.shape

    @property
    def measurements(self) -> int:
        """This is how many of a model's inputs are measurements, which vary by about 1."""
        ranks = sum(inputs.form == "rank" for inputs in self.table.inputs) if self.table else 0
        return len(self.scaled) + ranks


@dataclass(frozen=True)
class Scaling:
    """A scaling holds the mean and standard deviation of each of a spec's `scaled` features."""

    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()


@dataclass(frozen=True)
class Split:
    """A split is a set of samples with their labels. Each array has one entry for each sample.

    Attributes:
        x: the samples, in the form that the spec describes.
        y: the labels, as indices into the data set's classes.
        client: the name of the client that holds the sample, if the data says.
        task: the sample's task as an index into the data set's tasks, if the data says.
        group: the name of the sample's group of people, or "" if that is unknown. None if the
            data has no groups.
        source: a checksum of the sample's row in a table, or of what an encoder made it from.
        person: a number that the sample shares with exactly its person's other samples. None if
            the data names no persons.
    """

    x: np.ndarray
    y: np.ndarray
    client: np.ndarray | None = None
    task: np.ndarray | None = None
    group: np.ndarray | None = None
    source: np.ndarray | None = None
    person: np.ndarray | None = None


@dataclass(frozen=True)
class HeldOutClient:
    """A held-out client takes no part in a run, whose final model is scored on all its samples.

    Attributes:
        name: its name in the data.
        x: its samples, in the form that the other clients' spec describes.
        labels: the name of each sample's class, which no other client need have.
        notes: any warnings about how they were read.
    """

    name: str
    x: np.ndarray
    labels: np.ndarray
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Dataset:
    """A data set is what a `DataSource` loads: three splits, not yet dealt out to clients.

    Attributes:
        spec: the form of one sample.
        classes: the names of the classes, which each split's `y` indexes.
        train: the samples to train on.
        validation: the held-out samples that may steer, tune and calibrate a run.
        test: the held-out samples that a run is scored on.
        tasks: the names of the tasks in their order, if the splits' `task` indexes any.
        notes: what to tell the user of how the data was read.
        held_out: the clients of `scenario.held_out`, whose samples are in none of the splits.
    """

    spec: Spec
    classes: tuple[str, ...]
    train: Split
    validation: Split
    test: Split
    tasks: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
    held_out: tuple[HeldOutClient, ...] = ()


class Part(Protocol):
    """A part is the samples of one class in one task of one client."""

    @property
    def label(self) -> str:
        """The label is what the model should answer. Sites agree on labels by this name."""

    @property
    def logged_as(self) -> str:
        """The evaluation log names the class so: its label, or `7@rotated30` where it returns."""

    def count(self, split: SplitName) -> int:
        """Return how many samples the part has in a split."""

    def raw(self, split: SplitName) -> np.ndarray:
        """Return the samples as the spec describes them, before scaling and any domain shift."""

    def inputs(self, split: SplitName, scaling: Scaling) -> np.ndarray:
        """Return the samples as models take them."""

    def key(self, split: SplitName) -> Hashable:
        """Return a key that parts of one `Streams` share only if they have the same inputs.

        Such parts are scored once.
        """


Task = Sequence[Part]


class Streams(Protocol):
    """Streams are the sequences of tasks of the clients that one process hosts."""

    @property
    def spec(self) -> Spec:
        """All the clients' samples have this form."""

    @property
    def clients(self) -> Sequence[str]:
        """These are the clients' names."""

    @property
    def class_count(self) -> int:
        """All the tasks together hold this many distinct labels."""

    @property
    def notes(self) -> Sequence[Note]:
        """These notes tell the user how the data was read and dealt out."""

    def tasks(self, client: str) -> Sequence[Task]:
        """Return a client's tasks, in the order in which it meets them."""


class Source(Protocol):
    """A source is whatever `data=NAME` picks: a `DataSource`, or `Sites`."""

    def streams(self, scenario: Scenario, seed: int) -> Streams:
        """Return the streams of all the clients of a simulation."""
