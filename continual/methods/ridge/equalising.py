"""Narrowing the gap between groups: within a class, their mean scores are pulled together."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from continual.methods.base import BadUpdate
from continual.methods.ridge.tuning import Fit
from continual.state import Arrays, TypedState
from faircfl.core.limits import MAX_GROUPS


@dataclass(frozen=True)
class GroupSums(TypedState):
    totals: np.ndarray  # of the features: (groups, features, classes)
    counts: np.ndarray  # (groups, classes)
    names: list[str] = field(default_factory=list)

    def adding(self, other: Self, classes: list[int]) -> Self:
        """`other` has a column for each of `classes`."""
        names = [*self.names, *(name for name in other.names if name not in self.names)]
        new = len(names) - len(self.names)
        totals = np.pad(self.totals, ((0, new), (0, 0), (0, 0)))
        counts = np.pad(self.counts, ((0, new), (0, 0)))
        for at, name in enumerate(other.names):
            totals[names.index(name)][:, classes] += other.totals[at]
            counts[names.index(name), classes] += other.counts[at]
        return type(self)(totals, counts, names)

    def could_be_among(self, counts: np.ndarray, rounding: float) -> bool:
        """Given the samples of each class, and that no sample's features are longer than 1."""
        return bool(
            ((self.counts >= 0) & (self.counts <= counts)).all()
            and (self.counts.sum(0) <= counts).all()
            and (np.abs(self.totals).max(1) <= rounding * self.counts).all()
        )

    def shift(self, fit: Fit, strength: float) -> np.ndarray:
        """How the weights change when the loss gains `strength` times a sum over the samples.

        Each adds the squared distance of its group's mean scores in its class from the class's.
        """
        totals = self.totals[:, : len(fit.weights)]
        means = totals.sum(0) / np.maximum(self.counts.sum(0), 1)
        groups, classes = np.nonzero(self.counts)
        counts = self.counts[groups, classes]
        gaps = (totals[groups, :, classes].T - counts * means[:, classes]) / np.sqrt(counts)
        # By Woodbury's identity, which reuses the fit's inverse.
        half = fit.root.T @ gaps
        inner = np.eye(len(counts)) / strength + half.T @ half
        shift: np.ndarray = -fit.root @ (half @ np.linalg.solve(inner, gaps.T @ fit.weights))
        return shift


def like(names: object, known: list[str], features: int, classes: int) -> Arrays:
    """The form of a client's sums, or BadUpdate if the names will not do."""
    if not (
        isinstance(names, list)
        and all(isinstance(name, str) for name in names)
        and len(set(names)) == len(names)
        and len({*known, *names}) <= max(MAX_GROUPS, len(known))  # one round's may overshoot
    ):
        raise BadUpdate(f"its groups are not distinct names, of which a run has {MAX_GROUPS}")
    totals = np.broadcast_to(np.float32(0), (len(names), features, classes))
    return GroupSums(totals, np.zeros((len(names), classes), np.int64)).pack().arrays
