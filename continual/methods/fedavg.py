"""Fine-tuning on the current task: each client alone, or averaged (McMahan et al., 2017)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from continual.methods.base import Job, Predictor, Setup, Trained, Update, average, require_like
from continual.methods.descent import Descent, competing_classes, require_plain
from continual.methods.network import Network
from continual.state import Memory, State, prefixed, under

# (weights, the gradient of the batch's loss) -> the gradient to step along
Steering = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class FineTuning(Descent):
    """Each client trains a model of its own. EWC and GEM override `steering` and `remember`."""

    federated: ClassVar[bool] = False

    @property
    def personal(self) -> bool:
        return not self.federated

    def initial(self, setup: Setup) -> State:
        network = Network(setup)  # also without a federation: it refuses data that does not fit
        return State(network.export(network.initial_weights)) if self.federated else State()

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        require_plain(update)
        require_like(update.state.arrays, server.arrays)

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        return State(average([u.state.arrays for u in updates], [u.samples for u in updates]))

    def train(self, setup: Setup, job: Job) -> Trained:
        network = Network(setup)
        weights = self._load(network, job.shared, job.state).requires_grad_()
        mask = network.mask(competing_classes(setup, job))
        steer = self.steering(setup, job, network)
        optimizer = self.new_optimizer([weights])
        for x, y in self.batches(setup, job):
            weights.grad = steer(weights, network.gradient(weights, x, y, mask))
            optimizer.step()
        model = network.export(weights)
        kept = self.remember(setup, job, network, weights)
        if self.federated:
            return Trained(State(model), kept)
        return Trained(State(), State(kept.arrays | prefixed("model", model), kept.values))

    def steering(self, setup: Setup, job: Job, network: Network) -> Steering:
        """How this round's steps protect earlier tasks."""
        return lambda weights, gradient: gradient

    def remember(self, setup: Setup, job: Job, network: Network, weights: Tensor) -> State:
        """What `steering` will need. Any round may turn out to be the client's last of a task."""
        return State()

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        network = Network(setup)
        weights = self._load(network, model, own)
        network.freeze_statistics()

        @torch.no_grad()
        def predict(x: Tensor, task: int) -> Tensor:
            return network(weights, x)

        return predict

    def _load(self, network: Network, shared: State, own: State) -> Tensor:
        return network.load(shared.arrays if self.federated else under("model", own.arrays))


@dataclass(frozen=True)
class FedAvg(FineTuning):
    """Clients start from the server's model, which is their mean, weighted by samples."""

    federated: ClassVar[bool] = True
