"""FedCIL's options, and what its two forms have in common."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from continual.data.pixels import Side
from continual.methods.base import (
    Job,
    Method,
    Predictor,
    Remainder,
    Setup,
    Trained,
    Update,
    average,
)
from continual.methods.fedcil import graphs, loops
from continual.methods.fedcil.acgan import Noise, initial_gan, placed
from continual.methods.fedcil.averaged import Averaged
from continual.methods.fedcil.kept import Kept
from continual.methods.fedcil.plan import Losses
from continual.methods.fedcil.state import Gan, ServerState
from continual.methods.limits import (
    MAX_STEPS,
    SampleCount,
    Steps,
    require_converging,
    require_drawable,
)
from continual.models.base import Classifier
from continual.runtime import fallbacks
from continual.runtime.seeding import seeded_layers
from continual.state import Arrays, Memory, State, load_weights, weights_of
from faircfl.config.fields import Count, Fraction, Positive, Weight, Whole
from faircfl.core.errors import Diverged, UserError

RANDOM_INPUTS, FEWEST_RANDOM_INPUTS = 12, 4
MAX_PLANNED = 2**31  # values in the noise and samples of a turn, which are made before it starts


@dataclass(frozen=True)
class FedCIL(Method):
    """The defaults suit a CPU. conf/preset/fedcil/thesis.yaml has the published values."""

    local_steps: Steps = 25
    # of consolidation; 0 leaves the plain average
    server_steps: Annotated[Whole, Field(le=MAX_STEPS)] = 40
    batch_size: Count = 32
    learning_rate: Positive = 1e-3
    weight_decay: Weight = 1e-5
    # of normal initial weights; None keeps torch's defaults
    initial_deviation: Positive | None = None
    # the generator's inputs, the label's code among them; None is the code and 12 more
    noise: Count | None = None
    replay_weight: Fraction = 0.5  # replay's share of the AC-GAN loss; 0 turns replay off
    # own (as published): only a client's own earlier classes
    replay_scope: Literal["own", "federation"] = "federation"
    replay_reuse: SampleCount = 8  # how often a synthetic sample is used within a round
    c1: Weight = 1.0  # the classifier treats the global and the local generator's samples alike
    c2: Weight = 1.0  # ... and the global generator's and real samples
    c3: Weight = 1.0  # it classifies the global generator's samples correctly
    # These three let a small GAN converge in few steps. As published they are 1, 1 and 0.
    label_scale: Positive = 4.0  # of the one-hot code
    fake_class_weight: Weight = 0.0  # of the classifier's loss on its own generator's samples
    matching: Weight = 30.0  # pulls the generator's mean sample of each class to the data's
    # match sample by sample instead, each from noise of its own; keeps classes varied
    align: bool = False
    # predictions use a moving average of the classifier, which keeps this share a round
    averaging: Fraction = 0.0
    federate: bool = True  # false: all learn alone, in the averaged form; see control=alone
    image_size: Side | None = None  # the GAN shrinks larger images to this many pixels a side
    # kept: the server keeps a generator for each task of each client; averaged: as published
    generators: Literal["kept", "averaged"] = "kept"
    # The rest is for kept generators.
    # the most Gaussians in the mixture that a class's samples start from; 0: no mixture
    components: Whole = 16
    adversarial: bool = True  # false: the mixture is the whole generator, and nothing opposes it
    consulted: Count = 32  # generators that the server reads in a round, or what covers all classes

    @property
    def personal(self) -> bool:
        return not self.federate

    def initial(self, setup: Setup) -> State:
        if self.batch_size < 2:
            raise UserError("method.batch_size must be 2 or more: the generator has batch norm")
        if self.align and not self.matching:
            raise UserError("method.align needs method.matching above 0, which is its weight")
        if self.averaging and not self.federate:
            raise UserError("method.averaging needs method.federate: the server keeps the average")
        if self.noise and self.noise < setup.capacity + FEWEST_RANDOM_INPUTS:
            raise UserError(
                f"method.noise is {self.noise}, but it holds the code of {setup.capacity} classes "
                f"as well; make it at least {setup.capacity + FEWEST_RANDOM_INPUTS}"
            )
        if self.image_size and setup.spec.kind != "image":
            raise UserError(f"method.image_size shrinks images, not {setup.spec.kind} data")
        if not (self.adversarial or self._components):
            raise UserError(
                "method.adversarial=false needs method.generators=kept and method.components "
                "above 0: without a fitted mixture, nothing would make the samples"
            )
        self._check_size(setup)
        return self._form.initial(setup)

    def _check_size(self, setup: Setup) -> None:
        spec, steps = self.inner(setup).spec, self.local_steps
        require_drawable(spec, self.batch_size, steps)
        if isinstance(self._form, Averaged):  # its server plans its steps as a client does
            steps = max(steps, self.server_steps)
        planned = steps * self.batch_size * (self.recipe(setup).noise + math.prod(spec.shape))
        if planned > MAX_PLANNED:
            raise UserError(
                f"A turn would need {planned:,} values of noise and samples, and the limit is "
                f"{MAX_PLANNED:,}. Lower method.local_steps, server_steps, batch_size, noise or "
                "components."
            )

    def broadcast(self, server: State) -> State:
        return self._form.broadcast(server)

    def instructions(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        return self._form.instructions(server, client)

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        self._form.check_update(setup, server, update)

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        return self._form.aggregate(setup, server, memory, updates, round_)

    def without(
        self, setup: Setup, server: State, memory: Memory, client: str, others: Iterable[Update]
    ) -> Remainder:
        if not isinstance(form := self._form, Kept):
            raise UserError("it kept no generator of each site's own (method.generators=kept does)")
        return form.without(setup, server, memory, client)

    def release(self, server: State) -> State:
        state = ServerState.of(server)
        return State(state.averaged or state.critic)

    def illustrate(self, setup: Setup, server: State, count: int) -> dict[int, np.ndarray]:
        return self._form.illustrate(setup, server, count)

    def train(self, setup: Setup, job: Job) -> Trained:
        job = self._form.entering(setup, job)
        [weights] = self.client_weights(setup, [job])
        return self._trained(job, weights)

    def train_together(self, setup: Setup, jobs: Sequence[Job]) -> list[Trained | Exception]:
        if not graphs.can_capture(setup.device) or not self.shares_threads(setup):
            return super().train_together(setup, jobs)
        groups = (jobs[at : at + setup.workers] for at in range(0, len(jobs), setup.workers))
        return [result for group in groups for result in self._on_streams(setup, group)]

    def _on_streams(self, setup: Setup, jobs: Sequence[Job]) -> list[Trained | Exception]:
        try:
            jobs = [self._form.entering(setup, job) for job in jobs]
            results = self.client_weights(setup, jobs)
        except fallbacks.FallbackError:
            raise
        except Exception as error:
            if len(jobs) == 1:
                return [error]
            fallbacks.record(
                "clients trained one at a time, which is slower", f"{type(error).__name__}: {error}"
            )
        else:
            return [self._outcome(job, w) for job, w in zip(jobs, results, strict=True)]
        # This shows whose failure it was. By now the error has let go of the failed try's memory.
        return [result for job in jobs for result in self._on_streams(setup, [job])]

    def _outcome(self, job: Job, weights: Arrays) -> Trained | Exception:
        """One client's divergence is no reason to train the others again."""
        try:
            return self._trained(job, weights)
        except Diverged as error:
            return error

    def encode(self, setup: Setup, x: Tensor) -> Tensor:
        """Shrunk in whole grey levels, exactly as `data.size` would."""
        if (spec := self.inner(setup).spec) == setup.spec:
            return x
        pixels = ((x + 1) * 127.5).round().clamp(0, 255)
        small = torch.nn.functional.interpolate(
            pixels, spec.shape[1:], mode="bilinear", antialias=True
        )
        return small.round().clamp(0, 255) / 127.5 - 1

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        with seeded_layers(setup.seed, "model"):
            critic = Classifier(setup.architecture, self.inner(setup).spec, setup.capacity + 1)
        if weights := model.arrays or Gan.of(own).critic:
            load_weights(critic, weights)
        placed(critic, setup).eval()
        return lambda x, task: critic(x)[:, :-1]

    def client_weights(self, setup: Setup, jobs: Sequence[Job]) -> list[Arrays]:
        return loops.run(self.recipe(setup), [self.client_work(setup, job) for job in jobs])

    def client_work(self, setup: Setup, job: Job) -> loops.Work:
        """The weights that a client starts from, and its batches."""
        return self._form.client_work(setup, job)

    def _trained(self, job: Job, weights: Arrays) -> Trained:
        require_converging(weights.values(), self.learning_rate)
        return self._form.trained(job, Gan.of(State(weights)), getattr(weights, "loss", None))

    # What the two forms share.

    def inner(self, setup: Setup) -> Setup:
        """The setup as the GAN sees it."""
        channels, *sides = setup.spec.shape
        if self.image_size is None or max(sides) <= self.image_size:
            return setup
        shape = (channels, self.image_size, self.image_size)
        return replace(setup, spec=replace(setup.spec, shape=shape))

    def initial_gan(self, setup: Setup) -> Gan:
        recipe = self.recipe(setup)
        gan = initial_gan(recipe.setup, recipe.noise, self.initial_deviation, recipe.residual)
        return Gan.of(State(weights_of(gan)))

    def moving_average(self, earlier: Arrays, critic: Arrays) -> Arrays:
        shares = [self.averaging, 1 - self.averaging]
        return average([earlier or critic, critic], shares) if self.averaging else {}

    def noise_of(self, setup: Setup) -> Noise:
        return Noise(self.noise or setup.capacity + RANDOM_INPUTS, setup.capacity, self.label_scale)

    def losses(self) -> Losses:
        consistency = (self.c1, self.c2, self.c3)
        return Losses(self.replay_weight, *consistency, self.fake_class_weight, self.matching)

    def recipe(self, setup: Setup) -> loops.Recipe:
        noise, components = self.noise_of(setup).size, self._components
        rates = (self.learning_rate, self.weight_decay)
        return loops.Recipe(
            self.inner(setup), noise + components, *rates, bool(components), self.adversarial
        )

    @property
    def _form(self) -> Kept | Averaged:
        """Without a server there is no archive, so `federate=false` is the published form."""
        return Kept(self) if self.generators == "kept" and self.federate else Averaged(self)

    @property
    def _components(self) -> int:
        return self.components if isinstance(self._form, Kept) else 0
