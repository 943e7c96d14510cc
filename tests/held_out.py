"""This module makes a period's held-out rows with given verdicts, and releases their scores."""

from dataclasses import dataclass

import numpy as np

from continual.data.scenario.parts import SPLITS, IndexedPart
from continual.data.types import Dataset, Spec, Split
from continual.privacy.accounts import SeededAccount
from continual.privacy.scores import HeldOutRows, Verdicts

RHO = 0.185  # about ε = 3
LABELS = ("no", "yes")


@dataclass
class Rows:
    """Each attribute has an entry for each row."""

    y: np.ndarray
    right: np.ndarray
    group: np.ndarray
    person: np.ndarray | None = None

    @classmethod
    def random(cls, size, accuracy, rng):
        return cls(
            rng.integers(2, size=size), rng.random(size) < accuracy, rng.choice([*"fm"], size)
        )

    def scored(self, seed=0, split="test", groups=(), account=None):
        samples = Split(np.zeros((len(self.y), 1)), self.y, group=self.group, person=self.person)
        dataset = Dataset(Spec("vector", (1,)), LABELS, samples, samples, samples)
        rows = {label: np.flatnonzero(self.y == at) for at, label in enumerate(LABELS)}
        task = [
            IndexedPart(label, label, dataset, dict.fromkeys(SPLITS, own), "site", label)
            for label, own in rows.items()
        ]
        order = np.concatenate([*rows.values()])
        right = self.right[order]
        verdicts = Verdicts(
            right, np.ones(len(order)), np.where(right, self.y[order], 1 - self.y[order])
        )
        account = account or SeededAccount(LABELS, RHO, seed, ())
        return HeldOutRows(account, task, split, groups, 1, lambda: verdicts)
