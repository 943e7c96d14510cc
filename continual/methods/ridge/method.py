"""Clients send sums of feature products once a task, and the server solves a ridge regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import scipy.linalg
import torch
from pydantic import Field

from continual.methods.base import (
    BadUpdate,
    Job,
    Method,
    Predictor,
    Setup,
    Trained,
    Update,
    require_like,
)
from continual.methods.class_weights import class_weights
from continual.methods.ridge.features import Features
from continual.state import Arrays, Memory, State, TypedState
from faircfl.config.fields import Positive, Share

MAX_FEATURES = 15_000  # whose sums just fit the default faults.max_reply_mb
ROWS_AT_ONCE = 4096
SUMS = "sums"
ROUNDING = 1.001
LOWEST_OWN_SCORE = 0.05  # bounds the lift of a class that the features cannot describe


@dataclass(frozen=True)
class ServerState(TypedState):
    weights: np.ndarray
    sent: dict[str, int]  # each client's last task in the sums
    tasks: list[list[int]]  # the classes of every client's tasks


@dataclass(frozen=True)
class Ridge(Method):
    """With Φ the features and Y the one-hot labels, the weights are (ΦᵀΦ + λI)⁻¹ ΦᵀY.

    An update has `products`, the upper triangle of ΦᵀΦ, and its classes' `totals` and `counts`.
    """

    # a client sends 2 × features² bytes once a task
    features: Annotated[int, Field(ge=1, le=MAX_FEATURES)] = 3072
    penalty: Positive = 0.003  # λ
    sharpness: Positive = 0.7  # of the Gaussian kernel that the features approximate; text has none
    edges: bool = True  # images are described by their edges, not their pixels
    upright: bool = True  # grey images are centred and their slant is removed
    balance: Share = 0.4  # 1: every task of every client counts alike; 0: every sample does
    # of classes that lose to others; 1 gives each the same mean score on its own samples
    lift: Share = 0.5

    def initial(self, setup: Setup) -> State:
        weights = np.zeros((self.features, setup.capacity), np.float32)
        return ServerState(weights, {}, []).pack()

    def broadcast(self, server: State) -> State:
        return State()

    def instructions(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        return State(values={"wanted": _wanted(server, client, task)})

    def train(self, setup: Setup, job: Job) -> Trained:
        if not job.instructions.values["wanted"]:
            return Trained(State(), State())
        member = job.y.cpu().numpy()[:, None] == np.array(job.classes)
        products = np.zeros((self.features, self.features), np.float32, order="F")
        totals = np.zeros((self.features, len(job.classes)), np.float32)
        for start in range(0, len(job.x), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            phi = self.encode(setup, job.x[rows]).cpu().numpy()
            products = scipy.linalg.blas.ssyrk(1.0, phi.T, 1.0, products, overwrite_c=True)
            totals += phi.T @ member[rows].astype(np.float32)
        triangle, _ = scipy.linalg.lapack.strttp(products)
        counts = member.sum(0, dtype=np.int64)
        return Trained(State({"products": triangle, "totals": totals, "counts": counts}), State())

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        arrays = update.state.arrays
        if not _wanted(server, update.client, update.task):
            return require_like(arrays, {})
        require_like(arrays, self._no_sums(len(update.classes), np.float32))
        counts = arrays["counts"]
        if counts.min() < 0 or counts.max() > update.samples or counts.sum() != update.samples:
            raise BadUpdate("its class counts do not add up to its samples")
        # No sample's features are longer than 1.
        diagonal = arrays["products"][np.cumsum(np.arange(1, self.features + 1)) - 1]
        if (
            diagonal.min() < 0
            or diagonal.sum(dtype=np.float64) > ROUNDING * update.samples
            or np.abs(arrays["products"]).max() > ROUNDING * diagonal.max()
            or (np.abs(arrays["totals"]).max(0) > ROUNDING * counts).any()
        ):
            raise BadUpdate(f"no {update.samples} samples have these sums")
        return None

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        news = [update for update in updates if update.state.arrays]
        if not news:
            return server
        stored = memory.get(SUMS).arrays or self._no_sums(setup.capacity, np.float64)
        sums = {name: array.copy() for name, array in stored.items()}
        for update in news:
            arrays, classes = update.state.arrays, list(update.classes)
            sums["products"] += arrays["products"]
            sums["totals"][:, classes] += arrays["totals"]
            sums["counts"][classes] += arrays["counts"]
        memory.put(SUMS, State(sums))
        state = ServerState.of(server)
        tasks = [*state.tasks, *(list(update.classes) for update in news)]
        sent = state.sent | {update.client: update.task for update in news}
        weights = self._solve(sums)
        worth = class_weights(tasks, sums["counts"])
        weights *= worth**self.balance / _own_scores(weights, sums) ** self.lift
        return ServerState(np.ascontiguousarray(weights, np.float32), sent, tasks).pack()

    def release(self, server: State) -> State:
        return State(server.arrays)

    def encode(self, setup: Setup, x: torch.Tensor) -> torch.Tensor:
        features = Features(setup, self.features, self.sharpness, self.edges, self.upright)
        return features(x)

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        weights = torch.from_numpy(model.arrays["weights"]).to(setup.device)
        return lambda x, task: x @ weights

    def _solve(self, sums: Arrays) -> np.ndarray:
        upper, _ = scipy.linalg.lapack.dtpttr(self.features, sums["products"])
        upper[np.diag_indices(self.features)] += self.penalty
        *_, weights, failed = scipy.linalg.lapack.dposv(upper, sums["totals"])
        if failed:  # rounding, or a client's invention, left the matrix indefinite
            return scipy.linalg.solve(upper, sums["totals"], assume_a="sym")
        return weights

    def _no_sums(self, classes: int, dtype: type) -> Arrays:
        return {
            "products": np.zeros(self.features * (self.features + 1) // 2, dtype),
            "totals": np.zeros((self.features, classes), dtype),
            "counts": np.zeros(classes, np.int64),
        }


def _own_scores(weights: np.ndarray, sums: Arrays) -> np.ndarray:
    """The mean score that each class gives its own training samples: 1 at best."""
    scores: np.ndarray = (weights * sums["totals"]).sum(0) / np.maximum(sums["counts"], 1)
    return scores.clip(LOWEST_OWN_SCORE, 1)


def _wanted(server: State, client: str, task: int) -> bool:
    return task > ServerState.of(server).sent.get(client, 0)
