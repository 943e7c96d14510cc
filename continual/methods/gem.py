"""Gradient episodic memory (Lopez-Paz and Ranzato, 2017).

A client keeps raw samples of every task. A gradient that would raise the loss on an earlier
task's samples gives way to the nearest one that raises none of them.
"""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from continual.methods.base import Job, Setup
from continual.methods.descent import competing_classes
from continual.methods.fedavg import FineTuning
from continual.methods.gradient import Steering
from continual.methods.network import Network
from continual.runtime.seeding import numpy_generator
from continual.state import Arrays, State, TypedState, prefixed, to_array, under
from faircfl.config.fields import Count, Weight
from faircfl.core.errors import Diverged

# Eigenvalues this far below the largest are rounding error: the constraints are dependent.
RANK_TOLERANCE = 1e-12


@dataclass(frozen=True)
class ClientState(TypedState):
    memory: Arrays  # TASK.x, TASK.y and TASK.classes for each of ...
    tasks: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Gem(FineTuning):
    memory_size: Count = 100  # raw samples that a client keeps of each task
    memory_batch: Count = 100  # of which this many give a task's constraint in a step
    # least multiplier of each constraint when a gradient is projected; 0 is the plain projection
    margin: Weight = 0.5

    def steering(self, setup: Setup, job: Job, network: Network) -> Steering:
        state, episodes = ClientState.of(job.state), []
        for task in state.tasks:
            if task != job.task:
                kept = under(str(task), state.memory)
                classes = kept["classes"].tolist()
                if setup.kind != "task":
                    classes += competing_classes(setup, job)
                x, y = network.tensor(kept["x"]), network.tensor(kept["y"])
                episodes.append((x, y, network.mask(classes)))
        if not episodes:
            return super().steering(setup, job, network)
        generator = numpy_generator(setup.seed, "memory batches", job.round, job.client)

        def steer(weights: Tensor, gradient: Tensor) -> Tensor:
            constraints = []
            for x, y, mask in episodes:
                drawn = generator.permutation(len(y))[: self.memory_batch]
                # Batch norm cannot train on one sample, but it can on two copies of it.
                rows = network.tensor(drawn if len(drawn) > 1 else drawn.repeat(2))
                constraints.append(network.gradient(weights, x[rows], y[rows], mask))
            return project(gradient, torch.stack(constraints), self.margin)

        return steer

    def remember(self, setup: Setup, job: Job, network: Network, weights: Tensor) -> State:
        state = ClientState.of(job.state)
        if job.task in state.tasks:
            return state.pack()
        x, y = samples_to_keep(setup, job, self.memory_size)
        episode = prefixed(
            str(job.task), {"x": x, "y": y, "classes": np.array(job.classes, np.int64)}
        )
        return ClientState(state.memory | episode, [*state.tasks, job.task]).pack()


@dataclass(frozen=True)
class FedAvgGem(Gem):
    federated: ClassVar[bool] = True


def samples_to_keep(setup: Setup, job: Job, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` inputs and labels of the client's current task, balanced by class."""
    generator = numpy_generator(setup.seed, "memory", job.round, job.client)
    rows = torch.tensor(balanced_rows(generator, to_array(job.y), count), device=setup.device)
    return to_array(job.x[rows]), to_array(job.y[rows])


def balanced_rows(generator: np.random.Generator, labels: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` random rows, taken from the classes in turn."""
    turn = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        members = labels == label
        turn[members] = generator.permutation(int(members.sum()))
    return np.argsort(turn, kind="stable")[:count]


def project(gradient: Tensor, constraints: Tensor, margin: float = 0.0) -> Tensor:
    """The vector nearest to `gradient` with no negative product with a row of `constraints`.

    Solves the paper's dual programme: minimise |gradient + constraintsᵀ v|² over v ≥ margin.
    A positive margin leans further towards the earlier tasks than the constraints demand.
    """
    if not (constraints @ gradient < 0).any():
        return gradient
    # Apple's GPUs have no float64.
    device = torch.device("cpu") if gradient.is_mps else gradient.device
    rows = constraints.to(device).double()
    start = gradient.to(device).double() + margin * rows.sum(0)
    multipliers = _solve_dual(to_array(rows @ rows.T), to_array(rows @ start))
    projected = start + torch.from_numpy(multipliers).to(device) @ rows
    return projected.to(gradient.dtype).to(gradient.device)


def _solve_dual(gram: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Minimise vᵀ gram v / 2 + productsᵀ v over v ≥ 0, also where `gram` is singular."""
    if not (np.isfinite(gram).all() and np.isfinite(products).all()):
        raise Diverged("training diverged; lower method.learning_rate")
    # Scaled to unit length, a well-learnt task's tiny gradient is not taken for rounding error.
    lengths = np.sqrt(gram.diagonal())
    lengths[lengths == 0] = 1.0
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    kept = values > RANK_TOLERANCE * values[-1]
    roots, basis = np.sqrt(values[kept]), vectors[:, kept].T
    # In the span of the constraints, the programme is non-negative least squares.
    solution, _ = nnls(roots[:, None] * basis, -(basis @ (products / lengths)) / roots)
    return solution / lengths
