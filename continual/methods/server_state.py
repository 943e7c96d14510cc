"""This module names the parts of what a gradient method has on the server."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from continual.methods.base import Setup, Update
from continual.state import Arrays, State, prefixed, under

# The weights have no prefix, so that a method without these parts stores a plain classifier.
STATISTICS, SHARED, KEPT = "_statistics", "_shared", "_kept"


@dataclass(frozen=True)
class ServerState:
    """A server state is all that a `GradientMethod` has on the server. It is stored every round.

    Attributes:
        weights: the classifier's parameters and buffers, by name.
        statistics: the merged results of `GradientMethod.statistics` by name, each with a row for
            every class, and under "count" the samples behind each row. A class that nobody has
            measured has zeros. Statistics that are not by class have a single row.
        shared: whatever else the method sends to the clients, to train and to predict with.
        kept: whatever else it keeps, which never leaves the server.
    """

    weights: Arrays
    statistics: Arrays = field(default_factory=dict)
    shared: State = field(default_factory=State)
    kept: State = field(default_factory=State)

    def pack(self) -> State:
        """Return the parts as one `State`, which shares their arrays."""
        arrays, values = self.weights | prefixed(STATISTICS, self.statistics), {}
        for name, part in ((SHARED, self.shared), (KEPT, self.kept)):
            arrays |= prefixed(name, part.arrays)
            if part.values:
                values[name] = part.values
        return State(arrays, values)

    @classmethod
    def of(cls, state: State) -> Self:
        """Return the parts of a state. This is the inverse of `pack`.

        Args:
            state: the server's state, or what a client got of it. A part that it lacks is empty.
        """
        shared, kept = (
            State(under(name, state.arrays), state.values.get(name, {})) for name in (SHARED, KEPT)
        )
        weights = without_parts(state, STATISTICS, SHARED, KEPT).arrays
        return cls(weights, under(STATISTICS, state.arrays), shared, kept)


@dataclass(frozen=True)
class MergeContext:
    """A merge context holds what `GradientMethod.refine` may need besides the merged state.

    Attributes:
        setup: the run's constants.
        round: the number of the round.
        before: the server's state as the round began.
        updates: the clients' checked updates, each with its trained weights in `state.arrays`.
        statistics: for each of `updates`, what that client measured. Each array has a row for each
            class in "classes", or a single row if it is not by class. "count" has the samples
            behind each row.
    """

    setup: Setup
    round: int
    before: ServerState
    updates: Sequence[Update]
    statistics: Sequence[Arrays]


def without_parts(state: State, *parts: str) -> State:
    """Return a packed state without some of `STATISTICS`, `SHARED` and `KEPT`."""
    starts = tuple(f"{part}." for part in parts)
    return State(
        {name: array for name, array in state.arrays.items() if not name.startswith(starts)},
        {name: value for name, value in state.values.items() if name not in parts},
    )
