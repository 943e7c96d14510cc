"""The control that always answers the commonest class: the accuracy that costs nothing."""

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
    counts: np.ndarray  # of samples, by class
    sent: dict[str, int]  # each client's last task in the counts


@dataclass(frozen=True)
class Majority(Method):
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
        state = ServerState.of(server)
        news = [update for update in updates if update.task > state.sent.get(update.client, 0)]
        counts = sum((update.state.arrays["counts"] for update in news), state.counts)
        return ServerState(counts, state.sent | {u.client: u.task for u in news}).pack()

    def without(
        self, setup: Setup, server: State, memory: Memory, client: str, others: Iterable[Update]
    ) -> Remainder:
        raise UserError("the server keeps only the sum of all sites' counts")

    def release(self, server: State) -> State:
        return State(server.arrays)

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        scores = torch.tensor(np.log1p(model.arrays["counts"]), dtype=torch.float32)
        return lambda x, task: scores.expand(x.shape[0], -1)
