"""A toy crowd is a made-up federation that plays a whole run in milliseconds.

Its classes are Gaussian clouds, and its model is linear ridge regression. A selector meets it
through the same types as in a real run.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from faircfl import Candidate, Outcome, SelectionContext, Selector
from fairness import Row, Tracker

DIMENSIONS = 40
HELD_OUT = 60  # samples of each class
TASKS, CLASSES_PER_TASK, ROUNDS_PER_TASK = 3, 2, 3
PENALTY = 30.0


@dataclass(frozen=True)
class ToyCrowd:
    """This is one crowd. Its own seed decides its samples, whoever is picked.

    Attributes:
        seed: from which it was drawn.
        centres: the mean of each class.
        tasks: each client as it is in each of its tasks, with classes named by their numbers.
        picks: the clients that train in a round.
    """

    seed: int
    centres: np.ndarray
    tasks: list[list[Candidate]]
    picks: int

    @classmethod
    def drawn(cls, seed: int) -> Self:
        """Return a crowd with a size, a long tail and a share of picks of its own."""
        random = np.random.default_rng(seed)
        clients, classes = random.integers(40, 100), random.integers(10, 36)
        chances = np.arange(1.0, classes + 1) ** -random.uniform(0.3, 1.3)
        sizes = random.uniform(10, 50) * random.lognormal(0, random.uniform(0.3, 1.2), clients)
        tasks: list[list[Candidate]] = [[] for _ in range(TASKS)]
        for number, size in enumerate(sizes):
            held = random.choice(classes, (TASKS, CLASSES_PER_TASK), False, chances / chances.sum())
            for task, labels in enumerate(held):
                counts = (1 + random.poisson(size, CLASSES_PER_TASK)).tolist()
                names = tuple(map(str, labels))
                tasks[task].append(Candidate(str(number), task + 1, names, sum(counts), (*counts,)))
        ease = random.uniform(0.35, 0.75, (classes, 1))  # how far a class lies from the others
        centres = ease * random.normal(size=(classes, DIMENSIONS))
        return cls(seed, centres, tasks, picks=int(random.integers(2, 6)))

    def play(self, selector: Selector, random: np.random.Generator) -> Tracker:
        """Play all rounds with a selector, and return their scores."""
        history, model = Tracker(), _Ridge(self.centres, self.seed)
        sent: set[Candidate] = set()
        state: dict[str, Any] = {}
        for number in range(1, TASKS * ROUNDS_PER_TASK + 1):
            task = (number - 1) // ROUNDS_PER_TASK
            context = SelectionContext(number, history, self.tasks[task], self.picks, random)
            picks, state = selector.select(context, state)
            trained = [self.tasks[task][int(pick.client)] for pick in picks]
            for client in sorted(set(trained) - sent):
                model.learn(client)
            sent.update(trained)
            history.update(list(self._rows(number, task, trained, model.correct())))
            state = selector.observe(Outcome(number, history, trained), state)
        return history

    def _rows(
        self, number: int, task: int, trained: list[Candidate], correct: list[int]
    ) -> Iterator[Row]:
        names = {client.name for client in trained}
        for clients in self.tasks[: task + 1]:
            for client in clients:
                turn = (number, client.name, task + 1, client.name in names)
                yield from (
                    Row(*turn, each, correct[int(each)], HELD_OUT) for each in client.labels
                )


class _Ridge:
    """This is ridge regression from sums, which raises the scores of rare classes somewhat."""

    def __init__(self, centres: np.ndarray, seed: int) -> None:
        self._centres, self._seed = centres, seed
        noise = np.random.default_rng([seed, 0]).normal(size=(len(centres), HELD_OUT, DIMENSIONS))
        self._held_out = centres[:, None] + noise
        self._products = PENALTY * np.eye(DIMENSIONS)
        self._totals = np.zeros((DIMENSIONS, len(centres)))
        self._counts = np.zeros(len(centres))

    def learn(self, client: Candidate) -> None:
        random = np.random.default_rng([self._seed, client.task, int(client.name)])
        for label, count in zip(map(int, client.labels), client.label_samples, strict=True):
            x = self._centres[label] + random.normal(size=(count, DIMENSIONS))
            self._products += x.T @ x
            self._totals[:, label] += x.sum(0)
            self._counts[label] += count

    def correct(self) -> list[int]:
        """Return how many held-out samples of each class it gets right."""
        weights = np.linalg.solve(self._products, self._totals) / (1 + self._counts) ** 0.7
        answers = np.where(self._counts > 0, self._held_out @ weights, -np.inf).argmax(-1)
        return (answers == np.arange(len(answers))[:, None]).sum(1).tolist()
