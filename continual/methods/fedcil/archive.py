"""The server's archive: one generator for each task of each client."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from continual.state import Memory, State, TypedState


@dataclass(frozen=True)
class Archive(TypedState):
    """An index of generators that lie on disk, in the method's memory, by their `owners`.

    The arrays have a row for each class of each generator.
    """

    owners: list[str] = field(default_factory=list)  # "TASK CLIENT", by the generator's number
    numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    shares: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of its task's samples

    def with_generator(self, owner: str, classes: Sequence[int], counts: np.ndarray) -> "Archive":
        """A later generator of the same task takes the earlier one's place."""
        owners = self.owners if owner in self.owners else [*self.owners, owner]
        others = self.numbers != (number := owners.index(owner))
        held = counts > 0
        return Archive(
            owners,
            np.concatenate([self.numbers[others], np.full(held.sum(), number)]),
            np.concatenate([self.labels[others], np.array(classes)[held]]),
            np.concatenate([self.shares[others], counts[held] / counts.sum()]),
        )

    def only(self, wanted: Callable[[str], bool]) -> "Archive":
        return self._rows(np.array([wanted(owner) for owner in self.owners])[self.numbers])

    def draw_labels(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """In the mix that makes every task of every client count alike, as AA does."""
        return rng.choice(self.labels, count, p=self.shares / self.shares.sum())

    def consulted(self, limit: int, rng: np.random.Generator) -> "Archive":
        """Random generators: enough to make every class, and then others up to `limit`."""
        rows = np.argsort(rng.permutation(len(self.owners))[self.numbers], kind="stable")
        _, firsts = np.unique(self.labels[rows], return_index=True)
        needed = set(self.numbers[rows[firsts]])
        for number in self.numbers[rows]:
            if len(needed) >= limit:
                break
            needed.add(number)
        return self._rows(np.isin(self.numbers, list(needed)))

    def sample(
        self,
        memory: Memory,
        labels: np.ndarray,
        generate: Callable[[State, np.ndarray], Tensor],
        rng: np.random.Generator,
    ) -> Tensor:
        """A sample for each label. One generator is in memory at a time."""
        makers = np.zeros_like(labels)
        for label in np.unique(labels):
            able, rows = self.labels == label, labels == label
            shares = self.shares[able] / self.shares[able].sum()
            makers[rows] = rng.choice(self.numbers[able], rows.sum(), p=shares)
        samples = [
            generate(memory.get(self.owners[number]), labels[makers == number])
            for number in np.unique(makers)
        ]
        places = np.argsort(np.argsort(makers, kind="stable"))  # undoes the grouping by maker
        return torch.cat(samples)[torch.from_numpy(places)]

    def _rows(self, rows: np.ndarray) -> "Archive":
        return Archive(self.owners, self.numbers[rows], self.labels[rows], self.shares[rows])


def owner_of(client: str, task: int) -> str:
    return f"{task} {client}"


def client_of(owner: str) -> str:
    return owner.partition(" ")[2]
