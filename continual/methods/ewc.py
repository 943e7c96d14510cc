"""Elastic weight consolidation (Kirkpatrick et al., 2017).

Each earlier task k adds strength / 2 · Σ F_k (θ - θ_k)² to the loss, where θ_k are the client's
weights after its last round on the task and F_k is the diagonal of the Fisher information.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from continual.methods.base import Job, Setup
from continual.methods.descent import competing_classes
from continual.methods.fedavg import FineTuning
from continual.methods.gradient import Steering
from continual.methods.network import Network
from continual.runtime.seeding import numpy_generator
from continual.state import Arrays, State, TypedState, to_array
from faircfl.config.fields import Count, Fraction, Weight


@dataclass(frozen=True)
class ClientState(TypedState):
    earlier: Arrays  # the `fisher` and `anchor` of all tasks before ...
    current: Arrays  # ... and of `task`, measured over `rounds`
    task: int | None = None
    rounds: float = 0.0


@dataclass(frozen=True)
class Ewc(FineTuning):
    # λ: how firmly weights are held, in proportion to their Fisher information
    strength: Weight = 100.0
    fisher_samples: Count = 32  # per-sample gradients taken after each round
    # weight of each round's Fisher information against the next round's; 0 keeps the last
    fisher_decay: Fraction = 0.9

    def steering(self, setup: Setup, job: Job, network: Network) -> Steering:
        if not (earlier := earlier_tasks(job)):
            return super().steering(setup, job, network)
        stiffness = self.strength * network.tensor(earlier["fisher"])
        anchor = network.tensor(earlier["anchor"])
        return lambda weights, gradient: gradient.addcmul_(stiffness, weights.detach() - anchor)

    def remember(self, setup: Setup, job: Job, network: Network, weights: Tensor) -> State:
        generator = numpy_generator(setup.seed, "fisher", job.round, job.client)
        rows = generator.choice(len(job.y), min(self.fisher_samples, len(job.y)), replace=False)
        mask = network.mask(competing_classes(setup, job))
        x = job.x[network.tensor(rows)]
        fisher = fisher_information(network, weights, x, mask, generator)
        # The task's data is gone by the time it is known to be over, so every round measures
        # a few samples, into a mean that favours the latest rounds.
        state, rounds = ClientState.of(job.state), 1.0
        if state.task == job.task:
            rounds += self.fisher_decay * state.rounds
            fisher = network.tensor(state.current["fisher"]).lerp_(fisher, 1 / rounds)
        current = {"fisher": to_array(fisher), "anchor": to_array(weights)}
        return ClientState(earlier_tasks(job), current, job.task, rounds).pack()


@dataclass(frozen=True)
class FedAvgEwc(Ewc):
    federated: ClassVar[bool] = True


def earlier_tasks(job: Job) -> Arrays:
    """The `fisher` and `anchor` of one penalty whose gradient is that of all earlier tasks'."""
    state = ClientState.of(job.state)
    earlier, ended = state.earlier, state.current
    if state.task == job.task:
        return earlier
    if not earlier:
        return ended
    fisher = earlier["fisher"] + ended["fisher"]
    share = np.divide(ended["fisher"], fisher, out=np.zeros_like(fisher), where=fisher > 0)
    anchor = earlier["anchor"] + share * (ended["anchor"] - earlier["anchor"])
    return {"fisher": fisher, "anchor": anchor}


def fisher_information(
    network: Network, weights: Tensor, x: Tensor, mask: Tensor, generator: np.random.Generator
) -> Tensor:
    """The mean over samples of Σ_c p_c (∇ log p_c)², from one gradient for each sample.

    With z the scores, that sum equals Σ_{a<b} p_a p_b (∇(z_a - z_b))². One pair of classes is
    drawn in proportion to p_a p_b: exact for two classes and unbiased for more. Drawing a label
    instead would nearly always give a confident model no gradient at all.
    """
    network.freeze_statistics()
    fisher = torch.zeros_like(weights)
    for sample in x.split(1):
        scores = network(weights, sample)[0]
        probabilities = (scores.detach() + mask).cpu().double().softmax(0).numpy()
        pairs = np.triu(np.outer(probabilities, probabilities), 1)
        if (total := float(pairs.sum())) > 0:
            a, b = divmod(int(generator.choice(pairs.size, p=pairs.ravel() / total)), len(pairs))
            (gradient,) = torch.autograd.grad(scores[a] - scores[b], weights)
            fisher.addcmul_(gradient, gradient, value=total / len(x))
    return fisher
