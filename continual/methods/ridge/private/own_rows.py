"""This module keeps the exact sums from which a site fits its personal head. They never leave.

Each task's are kept apart, so a corrected task replaces its own, and no file is read twice.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from continual.methods.ridge.personal import OwnSums
from continual.methods.ridge.sums import with_classes
from continual.state import Arrays, State, TypedState, prefixed, under

NEGLIGIBLE = 1e-10  # of the largest eigenvalue


class Batch(NamedTuple):
    """A batch is some rows: their `own` features, the `shared` model's, and one-hot `labels`."""

    own: np.ndarray
    shared: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class PersonalState(TypedState):
    """This is what a site keeps for its personal head.

    Attributes:
        total: the packed `OwnSums` of all its tasks.
        factors: for each task, a `Batch` that has the sums of its rows, though it is not the rows.
        samples: each task's number of rows, by the task's number as a string.
    """

    total: State
    factors: Arrays
    samples: dict[str, int] = field(default_factory=dict)

    def with_task(self, task: int, batches: Iterable[Batch], classes: int) -> Self:
        """Return the state with a task's rows, in place of any that it had of that task.

        Args:
            task: the task's number.
            batches: its rows, of which there may be none.
            classes: the number of the model's classes.
        """
        name, (factor, count) = str(task), _factor_of(batches)
        factors = {key: each for key, each in self.factors.items() if key.split(".")[0] != name}
        samples = {key: each for key, each in self.samples.items() if key != name}
        if factor:
            factors |= prefixed(name, factor._asdict())
            samples[name] = count
        if not samples:
            return type(self)(State(), {})
        parts = [Batch(**under(key, factors)) for key in sorted(samples, key=int)]
        own, shared = (np.vstack([part[place] for part in parts]) for place in (0, 1))
        labels = np.vstack([with_classes(part.labels, classes) for part in parts])
        total = OwnSums.empty(own.shape[1], shared.shape[1], classes).adding(own, shared, labels)
        return type(self)(replace(total, samples=sum(samples.values())).pack(), factors, samples)


def _factor_of(batches: Iterable[Batch]) -> tuple[Batch | None, int]:
    """Return the eigenvectors of the rows' products, each times its root, and the rows' number."""
    products, count, ends = np.zeros(()), 0, np.zeros(0, int)
    for batch in batches:
        rows = np.hstack(batch, dtype=np.float64)
        products, count = products + rows.T @ rows, count + len(rows)
        ends = np.cumsum([batch.own.shape[1], batch.shared.shape[1]])
    if not count:
        return None, 0
    # Spare inputs and absent classes have only zeros, and would slow the decomposition.
    used = np.flatnonzero(products.diagonal())
    strengths, directions = np.linalg.eigh(products[np.ix_(used, used)])
    kept = strengths > NEGLIGIBLE * strengths[-1]
    factor = np.zeros((kept.sum(), len(products)), np.float32)
    factor[:, used] = (directions[:, kept] * np.sqrt(strengths[kept])).T
    return Batch(*(np.ascontiguousarray(each) for each in np.split(factor, ends, axis=1))), count
