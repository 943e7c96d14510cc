"""This module narrows the gap between groups, by pulling their mean scores in a class together."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from continual.methods.base import BadUpdate
from continual.methods.ridge.tuning import Fit
from continual.state import Arrays, TypedState
from faircfl.core.limits import MAX_GROUPS


@dataclass(frozen=True)
class GroupSums(TypedState):
    """These are the sums over each group's samples of each class.

    Attributes:
        totals: the sums of their features, of shape (groups, features, classes).
        counts: their numbers, of shape (groups, classes).
        names: each group's name.
    """

    totals: np.ndarray
    counts: np.ndarray
    names: list[str] = field(default_factory=list)

    def adding(self, other: Self, classes: list[int]) -> Self:
        """Return these sums plus `other`, which has a column for each of `classes`."""
        names = [*self.names, *(name for name in other.names if name not in self.names)]
        new = len(names) - len(self.names)
        totals = np.pad(self.totals, ((0, new), (0, 0), (0, 0)))
        counts = np.pad(self.counts, ((0, new), (0, 0)))
        for position, name in enumerate(other.names):
            totals[names.index(name)][:, classes] += other.totals[position]
            counts[names.index(name), classes] += other.counts[position]
        return type(self)(totals, counts, names)

    def could_be_among(self, counts: np.ndarray, rounding: float) -> bool:
        """Return whether some of a client's samples could have these sums.

        No sample's features are longer than 1, which bounds the totals.

        Args:
            counts: the client's number of samples of each class.
            rounding: the factor by which rounding may push a sum over its bound.
        """
        return bool(
            ((self.counts >= 0) & (self.counts <= counts)).all()
            and (self.counts.sum(0) <= counts).all()
            and (np.abs(self.totals).max(1) <= rounding * self.counts).all()
        )

    def shift(self, fit: Fit, strength: float) -> np.ndarray:
        """Return the change in the fit's weights when its loss gains a penalty on the gaps.

        Each sample adds `strength` times the squared distance between two mean score vectors: that
        of its group within its class, and that of its class.
        """
        totals = self.totals[:, : len(fit.weights)]
        means = totals.sum(0) / np.maximum(self.counts.sum(0), 1)
        groups, classes = np.nonzero(self.counts)
        counts = self.counts[groups, classes]
        gaps = (totals[groups, :, classes].T - counts * means[:, classes]) / np.sqrt(counts)
        # Woodbury's identity lets this reuse the fit's inverse.
        half = fit.root.T @ gaps
        inner = np.eye(len(counts)) / strength + half.T @ half
        shift: np.ndarray = -fit.root @ (half @ np.linalg.solve(inner, gaps.T @ fit.weights))
        return shift


def group_sums_template(names: object, known: list[str], features: int, classes: int) -> Arrays:
    """Return arrays with the form that a client's `GroupSums` must have.

    Args:
        names: what the client sent as its groups' names.
        known: the groups that the server already has.
        features: the number of features.
        classes: the number of classes in the client's task.

    Raises:
        BadUpdate: if `names` is not a list of distinct names, or brings too many new ones.
    """
    if not (
        isinstance(names, list)
        and all(isinstance(name, str) for name in names)
        and len(set(names)) == len(names)
        # Several clients in one round may together have brought more than the limit.
        and len({*known, *names}) <= max(MAX_GROUPS, len(known))
    ):
        raise BadUpdate(f"its groups are not distinct names, of which a run has {MAX_GROUPS}")
    totals = np.broadcast_to(np.float32(0), (len(names), features, classes))
    return GroupSums(totals, np.zeros((len(names), classes), np.int64)).pack().arrays
