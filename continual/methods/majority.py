"""This module holds the control that always answers the commonest class."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from continual.methods.base import (
    BadUpdate,
    Job,
    Method,
    Predictor,
    Remainder,
    Setup,
    Trained,
    Update,
    require_like,
)
from continual.state import Memory, State, TypedState, to_array
from faircfl.core.errors import UserError


@dataclass(frozen=True)
class ServerState(TypedState):
    """The server keeps the sum of the clients' class counts.

    Attributes:
        counts: the number of training samples of each class.
        sent: for each client, its last task that is in the counts.
    """

    counts: np.ndarray
    sent: dict[str, int]


@dataclass(frozen=True)
class Majority(Method):
    """This control always answers the commonest class, which is the accuracy that costs nothing.

    Clients send only their number of samples of each class. It has no options.
    """

    def initial(self, setup: Setup) -> State:
        return ServerState(np.zeros(setup.capacity, np.int64), {}).pack()

    def broadcast(self, server: State) -> State:
        return State()

    def train(self, setup: Setup, job: Job) -> Trained:
        counts = np.bincount(to_array(job.y), minlength=setup.capacity).astype(np.int64)
        return Trained(State({"counts": counts}), State())

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        require_like(update.state.arrays, server.arrays)
        counts = update.state.arrays["counts"]
        if counts.min() < 0 or sum(counts.tolist()) != update.samples:
            raise BadUpdate("its class counts do not add up to its samples")

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        """Add the counts of each task that has not been counted yet."""
        state = ServerState.of(server)
        counts, sent = state.counts, dict(state.sent)
        for update in updates:
            if update.task > state.sent.get(update.client, 0):
                counts = counts + update.state.arrays["counts"]
                sent[update.client] = update.task
        return ServerState(counts, sent).pack()

    def without(
        self, setup: Setup, server: State, memory: Memory, client: str, others: Iterable[Update]
    ) -> Remainder:
        raise UserError("the server keeps only the sum of all sites' counts")

    def widened(self, setup: Setup, server: State, memory: Memory, capacity_before: int) -> State:
        state = ServerState.of(server)
        counts = np.pad(state.counts, (0, setup.capacity - capacity_before))
        return ServerState(counts, state.sent).pack()

    def release(self, server: State) -> State:
        return State(server.arrays)

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        scores = torch.tensor(np.log1p(model.arrays["counts"]), dtype=torch.float32)
        return lambda x, task: scores.expand(x.shape[0], -1)
