"""q-FedAvg (Li, Sanjabi, Beirami and Smith, 2020): it minimises the clients' loss ** (q + 1)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from continual.methods.base import BadUpdate, Job, Setup, Trained, Update, average
from continual.methods.descent import competing_classes
from continual.methods.gradient import GradientMethod
from continual.methods.network import Network
from continual.state import Memory, State
from faircfl.config.fields import Positive, Weight

LEAST_LOSS = 1e-10  # the rule divides by the loss
ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class QFedAvg(GradientMethod):
    # The server's step is derived for SGD, and under Adam it is tiny.
    learning_rate: Positive = 0.1
    optimizer: Literal["adam", "sgd"] = "sgd"
    q: Weight = 0.1  # larger favours clients with a high loss more; 0 is the unweighted mean

    def train(self, setup: Setup, job: Job) -> Trained:
        """Its loss is that of the model as received, on all of the task's samples."""
        network = Network(setup)
        weights, mask = network.load(job.shared.arrays), network.mask(competing_classes(setup, job))
        network.freeze_statistics()
        with torch.no_grad():
            batches = zip(job.x.split(ROWS_AT_ONCE), job.y.split(ROWS_AT_ONCE), strict=True)
            total = sum(len(y) * network.loss(weights, x, y, mask) for x, y in batches)
        update, state = super().train(setup, job)
        return Trained(update, state, float(total) / len(job.y))

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        super().check_update(setup, server, update)
        if update.loss is None or not 0 <= update.loss < np.inf:
            raise BadUpdate(f"its loss is {update.loss}, which cannot weight it")

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        """The paper's rule, as a weighted mean of the clients and a share of the way to it."""
        old, parameters = server.arrays, Network(setup).shapes
        models = [update.state.arrays for update in updates]
        losses = np.array([update.loss for update in updates], float) + LEAST_LOSS
        weights = (losses / losses.max()) ** self.q
        moved = np.array(
            [sum(np.square(m[n] - old[n], dtype=float).sum() for n in parameters) for m in models]
        )
        curvatures = 1 + self.q * moved / (self.learning_rate * losses)
        share = float(weights.sum() / (weights @ curvatures))
        mean = average(models, weights.tolist())
        stepped = {n: np.asarray(old[n] + share * (mean[n] - old[n])) for n in parameters}
        return State(mean | stepped)
