"""This module holds q-FedAvg."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from continual.methods.base import BadUpdate, Job, Setup, Trained, Update, average
from continual.methods.descent import OptimizerName, competing_classes
from continual.methods.gradient import GradientMethod
from continual.methods.network import Network
from continual.state import Arrays, Memory, State
from faircfl.config.fields import Positive, Weight

LEAST_LOSS = 1e-10  # the rule divides by the loss
ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class QFedAvg(GradientMethod):
    """q-FedAvg (Li, Sanjabi, Beirami and Smith, 2020) favours the clients with a high loss.

    It minimises Σ F_k^(q + 1), where F_k is client k's loss under the server's weights θ. With θ_k
    that client's trained weights and η the learning rate, the server steps to

        θ + Σ F_k^q (θ_k - θ) / Σ F_k^q (1 + q |θ_k - θ|² / (η F_k)).

    It has the other options of `GradientMethod` too.

    Attributes:
        learning_rate: η, the clients' learning rate. Its inverse stands for the loss's curvature,
            so a `schedule` lowers it for the clients' steps only.
        optimizer: "sgd", "adam" or "adamw". The server's step is derived for SGD, and is tiny
            under the others.
        q: how much more a client with a high loss counts. 0 is the unweighted mean.
    """

    learning_rate: Positive = 0.1
    optimizer: OptimizerName = "sgd"
    q: Weight = 0.1

    def train(self, setup: Setup, job: Job) -> Trained:
        """Train as FedAvg does, but report the received model's loss on all the task's samples."""
        network = Network(setup)
        weights, mask = network.load(job.shared.arrays), network.mask(competing_classes(setup, job))
        network.freeze_statistics()
        with torch.no_grad():
            batches = zip(job.x.split(ROWS_AT_ONCE), job.y.split(ROWS_AT_ONCE), strict=True)
            total = sum(len(y) * network.loss(weights, x, y, mask) for x, y in batches)
        return replace(super().train(setup, job), loss=float(total) / len(job.y))

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        super().check_update(setup, server, update)
        if update.loss is None or not 0 <= update.loss < np.inf:
            raise BadUpdate(f"its loss is {update.loss}, which cannot weight it")

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        """Move the parameters a share of the way to the clients' mean, weighted by their losses.

        That equals the paper's rule. Buffers take the weighted mean itself.
        """
        old, parameters = server.arrays, Network(setup).shapes
        models = [update.state.arrays for update in updates]
        losses = np.array([update.loss for update in updates], float) + LEAST_LOSS
        weights = (losses / losses.max()) ** self.q
        distances = np.array([_squared_distance(model, old, parameters) for model in models])
        curvatures = 1 + self.q * distances / (self.learning_rate * losses)
        share = float(weights.sum() / (weights @ curvatures))
        mean = average(models, weights.tolist())
        stepped = {
            name: np.asarray(old[name] + share * (mean[name] - old[name])) for name in parameters
        }
        return State(mean | stepped)


def _squared_distance(first: Arrays, second: Arrays, names: Iterable[str]) -> float:
    return float(sum(np.square(first[name] - second[name], dtype=float).sum() for name in names))
