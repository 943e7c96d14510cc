"""This module holds gradient episodic memory, with and without federated averaging."""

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
from continual.methods.stored_samples import samples_to_keep
from continual.runtime.seeding import numpy_generator
from continual.state import Arrays, State, TypedState, prefixed, to_array, under
from faircfl.config.fields import Count, Weight
from faircfl.core.errors import Diverged

# Eigenvalues this far below the largest are rounding error: the constraints are dependent.
RANK_TOLERANCE = 1e-12


@dataclass(frozen=True)
class ClientState(TypedState):
    """A client keeps an episode of raw samples for each task.

    Attributes:
        memory: the arrays TASK.x, TASK.y and TASK.classes of each episode.
        tasks: the tasks that have an episode.
    """

    memory: Arrays
    tasks: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Gem(FineTuning):
    """Each client trains alone, with gradient episodic memory (Lopez-Paz and Ranzato, 2017).

    A client keeps raw samples of every task. A gradient that would raise the loss on an earlier
    task's samples gives way to the nearest one that raises none of them. It has the options of
    `GradientMethod` too, apart from `ditto`.

    Attributes:
        memory_size: the raw samples that a client keeps of each task, balanced by class.
        memory_batch: how many of those give a task's constraint in a step.
        margin: the least multiplier of each constraint when a gradient is projected. 0 is the plain
            projection, and more leans further towards the earlier tasks.
    """

    memory_size: Count = 100
    memory_batch: Count = 100
    margin: Weight = 0.5

    def steering(self, setup: Setup, job: Job, network: Network) -> Steering:
        """Return a function that projects a gradient so that it harms no earlier task."""
        episodes = _earlier_episodes(setup, job, network)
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
        """Return the client's state, with an episode of the current task if it had none."""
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
    """This is federated averaging in which each client projects its gradients as `Gem` does.

    It has the options of `Gem`, and `ditto`. The raw samples stay with the client.
    """

    federated: ClassVar[bool] = True


def _earlier_episodes(
    setup: Setup, job: Job, network: Network
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Return each earlier task's stored inputs and labels, with the mask of its rival classes."""
    state = ClientState.of(job.state)
    episodes = []
    for task in state.tasks:
        if task == job.task:
            continue
        stored = under(str(task), state.memory)
        classes = stored["classes"].tolist()
        if setup.kind != "task":
            classes += competing_classes(setup, job)
        x, y = network.tensor(stored["x"]), network.tensor(stored["y"])
        episodes.append((x, y, network.mask(classes)))
    return episodes


def project(gradient: Tensor, constraints: Tensor, margin: float) -> Tensor:
    """Return the nearest vector to `gradient` with no negative product with a constraint.

    Each row of `constraints` is one. This solves the paper's dual programme: minimise |gradient +
    constraintsᵀ v|² over v ≥ margin. A gradient that breaks no constraint is returned as it is,
    whatever the margin.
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
