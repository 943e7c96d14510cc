"""A classifier that clients train by gradient descent: give it a loss, and it is a method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from continual.methods.base import Job, Predictor, Setup, Trained, Update, average, require_like
from continual.methods.classifier import new_classifier
from continual.methods.descent import Descent, competing_classes, require_plain
from continual.methods.limits import require_converging
from continual.methods.network import Network
from continual.models.base import Classifier
from continual.runtime.seeding import numpy_generator
from continual.state import Arrays, Memory, State, prefixed, under
from faircfl.config.fields import Weight
from faircfl.core.errors import UserError

# (weights, the gradient of the batch's loss) -> the gradient to step along
Steering = Callable[[Tensor, Tensor], Tensor]
Made = TypeVar("Made")
PERSONAL = "ditto"  # what the arrays of a personal model begin with, in a client's state


@dataclass(frozen=True)
class TrainingContext:
    """What a loss may need besides the batch."""

    setup: Setup
    job: Job
    mask: Tensor  # added to the scores, it leaves only the classes that compete in this task
    start: Arrays  # the weights that the client began this round with; empty if untrained
    _made: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def rng(self) -> np.random.Generator:
        """Follows from the seed, the round and the client."""
        return numpy_generator(self.setup.seed, "loss", self.job.round, self.job.client)

    def once(self, make: Callable[["TrainingContext"], Made]) -> Made:
        """`make(self)`, computed in the turn's first step and kept for the others."""
        if make not in self._made:
            self._made[make] = make(self)
        made: Made = self._made[make]
        return made

    @cached_property
    def received(self) -> Classifier:
        """A frozen model with those weights, to stay near or to distil from."""
        model = new_classifier(self.setup)
        model.load_state_dict({name: torch.tensor(a) for name, a in self.start.items()}, False)
        return model.to(self.setup.device).requires_grad_(False).eval()


@dataclass(frozen=True)
class GradientMethod(Descent):
    """Federated averaging, until a subclass changes `loss` or `merge`.

    EWC and GEM change the gradient instead, through `steering` and `remember`.
    """

    federated: ClassVar[bool] = True  # if not, each client keeps a model of its own

    # Each client also trains a personal model, held this firmly near the shared one (Li et al.,
    # 2021), and predicts with it. None has no such model.
    ditto: Weight | None = field(default=None, kw_only=True)

    def loss(self, model: Classifier, x: Tensor, y: Tensor, context: TrainingContext) -> Tensor:
        """What one step on this batch minimises."""
        return nn.functional.cross_entropy(model(x).float() + context.mask, y)

    def merge(self, weights: Arrays, updates: Sequence[Update]) -> Arrays:
        """The server's next weights, from its present ones and each `update.state.arrays`."""
        return average([u.state.arrays for u in updates], [u.samples for u in updates])

    @property
    def personal(self) -> bool:
        return not self.federated or self.ditto is not None

    @property
    def has_shared_model(self) -> bool:
        return self.federated

    def initial(self, setup: Setup) -> State:
        if self.ditto is not None and not self.federated:
            raise UserError("method.ditto needs a shared model; use this method's fedavg form")
        self.check_batches(setup)
        network = Network(setup)  # also without a federation: it refuses data that does not fit
        return State(network.export(network.initial_weights)) if self.federated else State()

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        require_plain(update)
        require_like(update.state.arrays, server.arrays)

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        merged = self._hook("merge")(server.arrays, updates)
        # NumPy readily turns float32 into float64, which the clients could not send back.
        return State({name: np.asarray(merged[name], a.dtype) for name, a in server.arrays.items()})

    def train(self, setup: Setup, job: Job) -> Trained:
        personal = self._personal_model(job.state)
        others = job.state.arrays.keys() - prefixed(PERSONAL, personal).keys()
        state = State({n: a for n, a in job.state.arrays.items() if n in others}, job.state.values)
        job = self._entering(replace(job, state=state))
        network, start = Network(setup), self._start(job.shared, job.state)
        weights, loss = self._descend(setup, job, network, start)
        model, kept = network.export(weights), self.remember(setup, job, network, weights)
        if not self.federated:
            return Trained(
                State(), State(kept.arrays | prefixed("model", model), kept.values), loss
            )
        if self.ditto is not None:
            network = Network(setup)  # `remember` may have frozen the first
            weights, _ = self._descend(setup, job, network, personal or start, pull=self.ditto)
            kept = State(kept.arrays | prefixed(PERSONAL, network.export(weights)), kept.values)
        return Trained(State(model), kept, loss)

    def _entering(self, job: Job) -> Job:
        """The job with any change to the client's state that must come before training."""
        return job

    def _descend(
        self, setup: Setup, job: Job, network: Network, begin: Arrays, pull: float = 0.0
    ) -> tuple[Tensor, float]:
        """The trained weights and the mean loss. `pull` draws them to the shared ones."""
        start = self._start(job.shared, job.state)
        shared = network.load(start) if pull else None
        weights = network.load(begin).requires_grad_()  # last, so that its buffers stay
        context = TrainingContext(setup, job, network.mask(competing_classes(setup, job)), start)
        steer = self.steering(setup, job, network)
        optimizer, losses = self.new_optimizer([weights]), []
        step = network.differentiating(weights, self._hook("loss"))
        for x, y in self.batches(setup, job):
            loss, gradient = step(x, y, context)
            if shared is not None:
                gradient += pull * (weights.detach() - shared)
            weights.grad = steer(weights, gradient)
            optimizer.step()
            losses.append(loss)
        require_converging([weights], self.learning_rate)
        return weights, float(torch.stack(losses).mean())

    def steering(self, setup: Setup, job: Job, network: Network) -> Steering:
        """How this round's steps protect earlier tasks."""
        return lambda weights, gradient: gradient

    def remember(self, setup: Setup, job: Job, network: Network, weights: Tensor) -> State:
        """What `steering` will need. Any round may turn out to be the client's last of a task."""
        return State()

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        network = Network(setup)
        weights = network.load(self._personal_model(own) or self._start(model, own))
        network.freeze_statistics()

        @torch.no_grad()
        def predict(x: Tensor, task: int) -> Tensor:
            return network(weights, x)

        return predict

    def _hook(self, name: str) -> Callable[..., Any]:
        """A subclass from before these hooks may have an option of the same name."""
        is_option = name in self.__dataclass_fields__
        return partial(getattr(GradientMethod, name), self) if is_option else getattr(self, name)

    def _personal_model(self, own: State) -> Arrays:
        return {} if self.ditto is None else under(PERSONAL, own.arrays)

    def _start(self, shared: State, own: State) -> Arrays:
        return shared.arrays if self.federated else under("model", own.arrays)
