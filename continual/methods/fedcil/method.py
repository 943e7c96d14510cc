"""This module holds the FedCIL method, which trains the clients and leaves the rest to a form."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from continual.methods.base import Job, Method, Predictor, Remainder, Setup, Trained, Update
from continual.methods.fedcil import graphs, growth, loops
from continual.methods.fedcil.acgan import to_device
from continual.methods.fedcil.averaged import AveragedForm
from continual.methods.fedcil.correction import corrected
from continual.methods.fedcil.form import Form
from continual.methods.fedcil.kept import KeptForm
from continual.methods.fedcil.options import FedCILOptions
from continual.methods.fedcil.state import Gan, ServerState
from continual.methods.limits import require_converging, require_drawable
from continual.models.base import Classifier
from continual.runtime import fallbacks
from continual.runtime.seeding import seeded_layers
from continual.state import Arrays, Memory, State, load_weights
from faircfl.core.errors import Diverged, UserError

FEWEST_RANDOM_INPUTS = 4  # of the generator, beside the label's code
MAX_PLANNED = 2**31  # values in the noise and samples of a turn, which are made before it starts
# Once the capacity has grown, the server's state and its broadcast have a value of this name, which
# takes the place of the option `noise`.
GROWN_NOISE = "grown_noise"


@dataclass(frozen=True)
class FedCIL(FedCILOptions, Method):
    """FedCIL (Qi, Zhao and Li, ICLR 2023) fights forgetting by replaying an AC-GAN's samples.

    The GAN's critic tells real from fake, and is also the classifier p. A picked client trains it
    with its local generator Gl, on its real samples x and on generated samples of earlier classes.
    With Gg the global generator, y a label, and z and z′ noise, the critic's loss is

        the AC-GAN loss, on real and replayed samples
        + c1 · KL(p(Gg(z, y)) ‖ p(Gl(z′, y)))
        + c2 · KL(p(Gg(z, y)) ‖ p(x))
        + c3 · the cross-entropy of p(Gg(z, y)).

    The left side of each KL is a fixed target, and labels that Gg has not learnt are left out. The
    server averages the critics, and then consolidates: it trains the average on samples from the
    clients' generators. By default it keeps every task's generator, and samples from those stand
    for Gg. With `generators="averaged"` it averages the generators too, as published.

    `FedCILOptions`, in options.py beside this file, explains every option.
    """

    @property
    def personal(self) -> bool:
        return not self.federate

    def initial(self, setup: Setup) -> State:
        """Return the server's first state, or raise UserError if the options cannot work."""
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
        if not (self.adversarial or self.mixture_components):
            raise UserError(
                "method.adversarial=false needs method.generators=kept and method.components "
                "above 0: without a fitted mixture, nothing would make the samples"
            )
        self._check_size(setup)
        return self._form.initial(setup)

    def _check_size(self, setup: Setup) -> None:
        """Raise UserError if a turn's plan would be too large to make."""
        spec, steps = self.gan_setup(setup).spec, self.local_steps
        require_drawable(spec, self.batch_size, steps)
        if not self.keeps_generators:  # then the server plans its steps as a client does
            steps = max(steps, self.server_steps)
        planned = steps * self.batch_size * (self.recipe(setup).noise + math.prod(spec.shape))
        if planned > MAX_PLANNED:
            raise UserError(
                f"A turn would need {planned:,} values of noise and samples, and the limit is "
                f"{MAX_PLANNED:,}. Lower method.local_steps, server_steps, batch_size, noise or "
                "components."
            )

    def broadcast(self, server: State) -> State:
        return _with_noise_of(server, self._form.broadcast(server))

    def instructions(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        return self._form.instructions(server, client)

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        self._grown(server)._form.check_update(setup, server, update)

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        merged = self._grown(server)._form.aggregate(setup, server, memory, updates, round_)
        return _with_noise_of(server, merged)

    def without(
        self, setup: Setup, server: State, memory: Memory, client: str, others: Iterable[Update]
    ) -> Remainder:
        remainder = self._grown(server)._form.without(setup, server, memory, client)
        return remainder._replace(server=_with_noise_of(server, remainder.server))

    def widened(self, setup: Setup, server: State, memory: Memory, capacity_before: int) -> State:
        """Return the server's state with wider networks, and with noise that has a longer code.

        The noise keeps all its random numbers, since every earlier generator reads them.
        """
        before = self._grown(server).noise_format(replace(setup, capacity=capacity_before))
        grown = replace(self, noise=before.size + setup.capacity - capacity_before)
        grown._check_size(setup)
        recipe = grown.recipe(setup)
        growth.require_growing_generator(recipe.setup, recipe.noise, capacity_before)
        widened = growth.widened_state(server, grown.initial_gan(setup).generator, setup.capacity)
        return State(widened.arrays, widened.values | {GROWN_NOISE: grown.noise})

    def can_correct(self, setup: Setup, server: State, client: str, task: int) -> bool:
        """Return whether generators are kept, since only then is any part one task's alone."""
        return self.keeps_generators

    def release(self, server: State) -> State:
        """Return the critic's weights, or their moving average if there is one."""
        state = ServerState.of(server)  # both forms' states have these two fields
        return State(state.averaged or state.critic)

    def illustrate(self, setup: Setup, server: State, count: int) -> dict[int, np.ndarray]:
        return self._grown(server)._form.illustrate(setup, server, count)

    def train(self, setup: Setup, job: Job) -> Trained:
        if job.corrects:
            grown = self._grown(job.shared)
            return corrected(job, partial(grown.train, setup), grown.initial_gan(setup).critic)
        job = self._enter_task(setup, job)
        [weights] = self.client_weights(setup, [job])
        return self._trained(job, weights)

    def train_together(self, setup: Setup, jobs: Sequence[Job]) -> list[Trained | Exception]:
        """Train several clients: on a GPU as CUDA graphs side by side, and otherwise as usual."""
        if not graphs.can_capture(setup.device) or not self.shares_threads(setup):
            return super().train_together(setup, jobs)
        if any(job.corrects for job in jobs):
            # A correction's turns follow one another, and threads would spoil each other's graphs.
            return super().train_together(replace(setup, workers=1), jobs)
        results = []
        for first in range(0, len(jobs), setup.workers):
            results += self._train_on_streams(setup, jobs[first : first + setup.workers])
        return results

    def _train_on_streams(self, setup: Setup, jobs: Sequence[Job]) -> list[Trained | Exception]:
        """Train these clients at once, each on a CUDA stream, or singly if that fails."""
        try:
            jobs = [self._enter_task(setup, job) for job in jobs]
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
            pairs = zip(jobs, results, strict=True)
            return [self._trained_or_diverged(job, weights) for job, weights in pairs]
        # Training them singly shows whose failure it was. That is done outside the handler, so that
        # the error has let go of the failed try's memory.
        return [self._train_on_streams(setup, [job])[0] for job in jobs]

    def _trained_or_diverged(self, job: Job, weights: Arrays) -> Trained | Exception:
        """Return a divergence as the result, since it is no reason to train the others again."""
        try:
            return self._trained(job, weights)
        except Diverged as error:
            return error

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        """Return the critic's class scores: the server's, or unfederated the client's own."""
        with seeded_layers(setup.seed, "model"):
            critic = Classifier(setup.architecture, self.gan_setup(setup).spec, setup.capacity + 1)
        if weights := model.arrays or Gan.of(own).critic:
            load_weights(critic, growth.widened_critic(weights, setup.capacity))
        to_device(critic, setup).eval()
        return lambda x, task: critic(x)[:, :-1]

    def client_weights(self, setup: Setup, jobs: Sequence[Job]) -> list[Arrays]:
        """Return the weights of each client's GAN after its turn."""
        recipe = self._grown(jobs[0].shared).recipe(setup)
        return loops.run(recipe, [self.client_work(setup, job) for job in jobs])

    def client_work(self, setup: Setup, job: Job) -> loops.Work:
        """Return the weights that a client starts from, and the plan of its batches."""
        return self._grown(job.shared)._form.client_work(setup, self._enter_task(setup, job))

    def _enter_task(self, setup: Setup, job: Job) -> Job:
        """Return the job with the client's state ready for its task and for the capacity."""
        grown = self._grown(job.shared)
        if GROWN_NOISE in job.shared.values:
            fresh = grown.initial_gan(setup).generator
            job = replace(job, state=growth.widened_state(job.state, fresh, setup.capacity))
        return grown._form.enter_task(setup, job)

    def _trained(self, job: Job, weights: Arrays) -> Trained:
        """Return the result of a turn that ended with these weights, or raise Diverged."""
        require_converging(weights.values(), self.learning_rate)
        loss = weights.loss if isinstance(weights, loops.TrainedWeights) else None
        return self._form.trained(job, Gan.of(State(weights)), loss)

    def _grown(self, server: State) -> Self:
        """Return the method with the size of noise that this state or broadcast calls for."""
        if GROWN_NOISE not in server.values:
            return self
        return replace(self, noise=server.values[GROWN_NOISE])

    @property
    def _form(self) -> Form:
        return KeptForm(self) if self.keeps_generators else AveragedForm(self)


def _with_noise_of(server: State, state: State) -> State:
    """Return a state that a form has made from `server`, with any grown size of noise passed on."""
    if GROWN_NOISE not in server.values:
        return state
    return State(state.arrays, state.values | {GROWN_NOISE: server.values[GROWN_NOISE]})
