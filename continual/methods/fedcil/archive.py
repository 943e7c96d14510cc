"""This module holds the server's archive, which has a generator for each task of each client."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from continual.state import Memory, State, TypedState


@dataclass(frozen=True)
class Archive(TypedState):
    """An archive is an index of the generators that lie on disk, in the method's memory.

    Its three arrays have a row for each class of each generator.

    Attributes:
        owners: each generator's key in the memory, from `owner_of`.
        numbers: the row's generator, as a position in `owners`.
        labels: the row's class.
        shares: that class's share of the training samples of the generator's task.
    """

    owners: list[str] = field(default_factory=list)
    numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    shares: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def with_generator(self, owner: str, classes: Sequence[int], counts: np.ndarray) -> "Archive":
        """Return the archive with this generator, in place of any earlier one of the same owner.

        `counts` has the training samples of each of its `classes`.
        """
        owners = self.owners if owner in self.owners else [*self.owners, owner]
        number = owners.index(owner)
        others = self.numbers != number
        held = counts > 0
        return Archive(
            owners,
            np.concatenate([self.numbers[others], np.full(held.sum(), number)]),
            np.concatenate([self.labels[others], np.array(classes)[held]]),
            np.concatenate([self.shares[others], counts[held] / counts.sum()]),
        )

    def only(self, wanted: Callable[[str], bool]) -> "Archive":
        """Return the part of the archive whose owners are `wanted`."""
        is_wanted = np.array([wanted(owner) for owner in self.owners])
        return self._with_rows(is_wanted[self.numbers])

    def draw_labels(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return random labels in the mix that makes every task of every client count alike."""
        return rng.choice(self.labels, count, p=self.shares / self.shares.sum())

    def choose_generators(self, limit: int, rng: np.random.Generator) -> "Archive":
        """Return a random part: generators enough for every class, and others up to `limit`."""
        ranks = rng.permutation(len(self.owners))
        rows = np.argsort(ranks[self.numbers], kind="stable")
        _, firsts = np.unique(self.labels[rows], return_index=True)
        needed = set(self.numbers[rows[firsts]])
        for number in self.numbers[rows]:
            if len(needed) >= limit:
                break
            needed.add(number)
        return self._with_rows(np.isin(self.numbers, list(needed)))

    def sample(
        self,
        memory: Memory,
        labels: np.ndarray,
        generate: Callable[[State, np.ndarray], Tensor],
        rng: np.random.Generator,
    ) -> Tensor:
        """Return a sample for each label, from a random generator that has its class.

        Args:
            memory: where the generators lie. They are read one at a time.
            labels: the class of each sample to make.
            generate: makes samples for some labels from one stored generator.
            rng: chooses among the generators, in proportion to their `shares` of the class.
        """
        generators = np.zeros_like(labels)
        for label in np.unique(labels):
            candidates, rows = self.labels == label, labels == label
            shares = self.shares[candidates] / self.shares[candidates].sum()
            generators[rows] = rng.choice(self.numbers[candidates], rows.sum(), p=shares)
        samples = [
            generate(memory.get(self.owners[number]), labels[generators == number])
            for number in np.unique(generators)
        ]
        # The samples are grouped by generator, and this puts them in the order of the labels.
        order = np.argsort(np.argsort(generators, kind="stable"))
        return torch.cat(samples)[torch.from_numpy(order)]

    def _with_rows(self, rows: np.ndarray) -> "Archive":
        return Archive(self.owners, self.numbers[rows], self.labels[rows], self.shares[rows])


def owner_of(client: str, task: int) -> str:
    """Return the key of the generator of one task of one client."""
    return f"{task} {client}"


def client_of(owner: str) -> str:
    """Return the client in a key that `owner_of` made."""
    return owner.partition(" ")[2]
