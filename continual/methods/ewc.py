"""This module holds elastic weight consolidation, with and without federated averaging."""

from dataclasses import dataclass, replace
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
    """A client keeps two penalties, each of which is a `fisher` and an `anchor` vector.

    Attributes:
        earlier: one penalty that stands for all tasks before `task`.
        current: the penalty of `task`, which comes into force when another task begins.
        task: the task that the client last trained on.
        rounds: the total weight of the rounds over which `current` is averaged.
    """

    earlier: Arrays
    current: Arrays
    task: int | None = None
    rounds: float = 0.0


@dataclass(frozen=True)
class Ewc(FineTuning):
    """Each client trains alone, with elastic weight consolidation (Kirkpatrick et al., 2017).

    Each earlier task k adds strength / 2 · Σ F_k (θ - θ_k)² to the loss, where θ_k are the client's
    weights after its last round on that task, and F_k is the diagonal of the Fisher information. It
    has the options of `GradientMethod` too, apart from `ditto`.

    Attributes:
        strength: λ, which says how firmly the weights are held.
        fisher_samples: the samples on which the Fisher information is measured after each round.
            Each costs one gradient.
        fisher_decay: the weight of each round's Fisher information against the next round's. 0
            keeps only the last round's.
    """

    strength: Weight = 100.0
    fisher_samples: Count = 32
    fisher_decay: Fraction = 0.9

    def steering(self, setup: Setup, job: Job, network: Network) -> Steering:
        """Return a function that adds the gradient of the earlier tasks' penalty."""
        earlier = earlier_penalty(client_state(job, network), job.task)
        if not earlier:
            return super().steering(setup, job, network)
        stiffness = self.strength * network.tensor(earlier["fisher"])
        anchor = network.tensor(earlier["anchor"])
        return lambda weights, gradient: gradient.addcmul_(stiffness, weights.detach() - anchor)

    def remember(self, setup: Setup, job: Job, network: Network, weights: Tensor) -> State:
        """Return the client's state, with the current task's penalty brought up to date."""
        generator = numpy_generator(setup.seed, "fisher", job.round, job.client)
        rows = generator.choice(len(job.y), min(self.fisher_samples, len(job.y)), replace=False)
        mask = network.mask(competing_classes(setup, job))
        x = job.x[network.tensor(rows)]
        fisher = fisher_information(network, weights, x, mask, generator)
        # The task's data is gone by the time it is known to be over, so every round measures
        # a few samples, into a mean that favours the latest rounds.
        state, rounds = client_state(job, network), 1.0
        if state.task == job.task:
            rounds += self.fisher_decay * state.rounds
            fisher = network.tensor(state.current["fisher"]).lerp_(fisher, 1 / rounds)
        current = {"fisher": to_array(fisher), "anchor": to_array(weights)}
        return ClientState(earlier_penalty(state, job.task), current, job.task, rounds).pack()


@dataclass(frozen=True)
class FedAvgEwc(Ewc):
    """This is federated averaging in which each client has its own `Ewc` penalty.

    It has the options of `Ewc`, and `ditto`. The Fisher information stays with the client.
    """

    federated: ClassVar[bool] = True


def client_state(job: Job, network: Network) -> ClientState:
    """Return the client's state. A penalty puts no hold on the classes that came after it."""
    state = ClientState.of(job.state)
    earlier, current = (
        {name: network.widened(vector) for name, vector in penalty.items()}
        for penalty in (state.earlier, state.current)
    )
    return replace(state, earlier=earlier, current=current)


def earlier_penalty(state: ClientState, task: int) -> Arrays:
    """Return the `fisher` and `anchor` of one penalty with the gradient of all earlier tasks'.

    The result is empty in a client's first task.
    """
    earlier, ended = state.earlier, state.current
    if state.task == task:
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
    """Return the diagonal of the Fisher information: the samples' mean of Σ_c p_c (∇ log p_c)².

    With z the scores, that sum equals Σ_{a<b} p_a p_b (∇(z_a - z_b))². For each sample, one pair of
    classes is drawn in proportion to p_a p_b, which is exact for two classes and unbiased for more.
    Drawing a label instead would nearly always give a confident model no gradient at all.

    Args:
        network: the classifier. Its batch-norm statistics are left frozen afterwards.
        weights: the point at which to measure. It must require a gradient.
        x: the samples.
        mask: what to add to the scores so that only the classes in play compete.
        generator: draws the pairs.
    """
    network.freeze_statistics()
    fisher = torch.zeros_like(weights)
    for sample in x.split(1):
        scores = network(weights, sample)[0]
        probabilities = (scores.detach() + mask).cpu().double().softmax(0).numpy()
        pairs = np.triu(np.outer(probabilities, probabilities), 1)
        total = float(pairs.sum())
        if total > 0:
            pair = int(generator.choice(pairs.size, p=pairs.ravel() / total))
            a, b = divmod(pair, len(pairs))
            (gradient,) = torch.autograd.grad(scores[a] - scores[b], weights)
            fisher.addcmul_(gradient, gradient, value=total / len(x))
    return fisher
