"""FedCIL's two halves: what a client trains on, and how the server consolidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from continual.data.pixels import Side, resize
from continual.data.scaling import prepare
from continual.data.types import Scaling
from continual.methods.base import (
    BadUpdate,
    Job,
    Method,
    Predictor,
    Setup,
    Trained,
    Update,
    average,
    require_like,
)
from continual.methods.fedcil import loops
from continual.methods.fedcil.acgan import Noise, Sampler, initial_gan, placed
from continual.methods.fedcil.plan import Losses, Planner, Teacher
from continual.methods.fedcil.state import ClientState, ClientUpdate, Gan, GlobalGan, ServerState
from continual.models.base import Classifier
from continual.seeding import seeded_layers, torch_generator
from continual.state import Arrays, Memory, State, load_weights, prefixed, to_array, weights_of
from faircfl.config.fields import Count, Fraction, Positive, Weight, Whole
from faircfl.core.errors import UserError

RANDOM_INPUTS, FEWEST_RANDOM_INPUTS = 12, 4


@dataclass(frozen=True)
class FedCIL(Method):
    """The defaults suit a CPU. conf/preset/fedcil/thesis.yaml has the published values."""

    local_steps: Count = 25
    server_steps: Whole = 40  # of consolidation; 0 leaves the plain average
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
    replay_reuse: Count = 8  # how often a synthetic sample is used within a round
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
    federate: bool = True  # false: every client learns alone
    image_size: Side | None = None  # the GAN shrinks larger images to this many pixels a side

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
        weights = self._initial_weights(setup)
        return ServerState.of(State(weights if self.federate else {})).pack()

    def broadcast(self, server: State) -> State:
        return GlobalGan.of(server).pack()

    def instructions(
        self, setup: Setup, server: State, memory: Memory, client: str, task: int
    ) -> State:
        return State(values={"held": ServerState.of(server).held.get(client, 0)})

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        if not self.federate:
            return require_like(update.state.arrays, {})
        state = ServerState.of(server)
        older, task = (update.state.values.get(key) for key in ("older", "previous_task"))
        if not isinstance(older, list) or not all(
            type(label) is int and label in state.classes for label in older
        ):
            raise BadUpdate("it claims older classes that the federation never learnt")
        if type(task) is not int or not 0 <= task < update.task or bool(task) != bool(older):
            raise BadUpdate("its previous task is impossible")
        expected = state.weights
        if self._sends_previous(task, state.held.get(update.client, 0)):
            expected |= prefixed("previous", state.generator)
        return require_like(update.state.arrays, expected)

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        if not self.federate:
            return server
        state, sent = ServerState.of(server), [ClientUpdate.of(each.state) for each in updates]
        held = dict(state.held)
        for update, own in zip(updates, sent, strict=True):
            if own.previous:
                memory.put(update.client, State(own.previous))
                held[update.client] = own.previous_task
        weights = average([own.weights for own in sent], [update.samples for update in updates])
        if self.server_steps:
            planner = self._planner(setup, self.server_steps, "server", round_)
            samples = planner.synthetic(self._server_teachers(state, memory, updates))
            plan = planner.plan(samples, self._losses())
            [weights] = loops.run(self.recipe(setup), [loops.Work(weights, plan)])
        gan, averaged = Gan.of(State(weights)), {}
        if self.averaging:
            shares = [self.averaging, 1 - self.averaging]
            averaged = average([state.averaged or gan.critic, gan.critic], shares)
        classes = set(state.classes).union(*(update.classes for update in updates))
        return ServerState(gan.critic, gan.generator, sorted(classes), held, averaged).pack()

    def release(self, server: State) -> State:
        state = ServerState.of(server)
        return State(state.averaged or state.critic)

    def illustrate(self, setup: Setup, server: State, count: int) -> dict[int, np.ndarray]:
        noise = torch_generator(setup.seed, "illustration", device=setup.device)
        sample, gan = Sampler(self._inner(setup), self.noise_of(setup), noise), GlobalGan.of(server)
        return {y: to_array(sample(gan.generator, np.full(count, y))[0]) for y in gan.classes}

    def train(self, setup: Setup, job: Job) -> Trained:
        [weights] = self.client_weights(setup, [job])
        return self._trained(job, weights)

    def train_together(self, setup: Setup, jobs: Sequence[Job]) -> list[Trained | Exception]:
        if setup.device.type != "cuda" or not self.shares_threads(setup):
            return super().train_together(setup, jobs)
        try:
            results = self.client_weights(setup, jobs)
        except Exception:  # one at a time shows whose failure it is
            return super().train_together(replace(setup, workers=1), jobs)
        return [self._trained(job, weights) for job, weights in zip(jobs, results, strict=True)]

    def encode(self, setup: Setup, x: Tensor) -> Tensor:
        """Shrunk in whole grey levels, exactly as `data.size` would."""
        if (spec := self._inner(setup).spec) == setup.spec:
            return x
        pixels = to_array(((x + 1) * 127.5).round().clamp(0, 255).to(torch.uint8))
        small = prepare(spec, resize(pixels, self.image_size), Scaling())
        return torch.from_numpy(small).to(x.device)

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        with seeded_layers(setup.seed, "model"):
            critic = Classifier(setup.architecture, self._inner(setup).spec, setup.capacity + 1)
        if weights := model.arrays or Gan.of(own).critic:
            load_weights(critic, weights)
        placed(critic, setup).eval()
        return lambda x, task: critic(x)[:, :-1]

    def client_weights(self, setup: Setup, jobs: Sequence[Job]) -> list[Arrays]:
        return loops.run(self.recipe(setup), [self.client_work(setup, job) for job in jobs])

    def client_work(self, setup: Setup, job: Job) -> loops.Work:
        """The weights that a client starts from, and its batches."""
        state, shared = ClientState.of(entering_task(job)), GlobalGan.of(job.shared)
        planner = self._planner(setup, self.local_steps, "client", job.round, job.client)
        world = Teacher(shared.generator, shared.classes)
        teachers = self._client_teachers(job, state, world)
        plan = planner.plan(
            real=planner.real(self.encode(setup, job.x), job.y),
            replay=planner.synthetic(teachers) if teachers and self.replay_weight else None,
            losses=self._losses(),
            reference=world if world.classes else None,
        )
        weights = shared.weights or state.weights or self._initial_weights(setup)
        return loops.Work(weights, plan)

    def _client_teachers(self, job: Job, state: ClientState, world: Teacher) -> list[Teacher]:
        wanted = set(state.older)
        if self.replay_scope == "federation":
            wanted |= set(world.classes) - set(job.classes)
        teachers = [
            Teacher(state.previous, state.older),
            Teacher(world.weights, sorted(wanted.intersection(world.classes))),
        ]
        return [teacher for teacher in teachers if teacher.classes]

    def _server_teachers(
        self, server: GlobalGan, memory: Memory, updates: Sequence[Update]
    ) -> list[Teacher]:
        teachers = []
        for update in updates:
            sent = ClientUpdate.of(update.state)
            teachers.append(Teacher(sent.generator, update.classes))
            if self.replay_weight and sent.older:
                teachers.append(Teacher(memory.get(update.client).arrays, sent.older))
        covered = {label for teacher in teachers for label in teacher.classes}
        rest = sorted(set(server.classes) - covered)
        if rest and self.replay_weight and self.replay_scope == "federation":
            teachers.append(Teacher(server.generator, rest))
        return teachers

    def _trained(self, job: Job, weights: Arrays) -> Trained:
        gan, loss = Gan.of(State(weights)), getattr(weights, "loss", None)
        state = replace(ClientState.of(entering_task(job)), generator=gan.generator)
        if not self.federate:
            return Trained(State(), replace(state, critic=gan.critic).pack(), loss)
        is_due = self._sends_previous(state.previous_task, job.instructions.values["held"])
        previous = state.previous if is_due else {}
        sent = ClientUpdate(gan.critic, gan.generator, previous, state.previous_task, state.older)
        return Trained(sent.pack(), state.pack(), loss)

    def _sends_previous(self, previous_task: int, held: int) -> bool:
        """A frozen generator travels once, and only if the server replays from it."""
        return bool(self.server_steps and self.replay_weight and previous_task not in (0, held))

    def _inner(self, setup: Setup) -> Setup:
        """The setup as the GAN sees it."""
        channels, *sides = setup.spec.shape
        if self.image_size is None or max(sides) <= self.image_size:
            return setup
        shape = (channels, self.image_size, self.image_size)
        return replace(setup, spec=replace(setup.spec, shape=shape))

    def _initial_weights(self, setup: Setup) -> Arrays:
        noise = self.noise_of(setup).size
        return weights_of(initial_gan(self._inner(setup), noise, self.initial_deviation))

    def _planner(self, setup: Setup, steps: int, *keys: str | int) -> Planner:
        setup, shape = self._inner(setup), (steps, self.batch_size)
        return Planner(setup, self.noise_of(setup), shape, self.replay_reuse, self.align, *keys)

    def noise_of(self, setup: Setup) -> Noise:
        return Noise(self.noise or setup.capacity + RANDOM_INPUTS, setup.capacity, self.label_scale)

    def _losses(self) -> Losses:
        consistency = (self.c1, self.c2, self.c3)
        return Losses(self.replay_weight, *consistency, self.fake_class_weight, self.matching)

    def recipe(self, setup: Setup) -> loops.Recipe:
        noise = self.noise_of(setup).size
        return loops.Recipe(self._inner(setup), noise, self.learning_rate, self.weight_decay)


def entering_task(job: Job) -> State:
    """The client's state, with its generator frozen as the previous one if the task is new."""
    state = ClientState.of(job.state)
    if state.task != job.task:
        state = replace(
            state, previous=state.generator, previous_task=state.task, older=state.learnt
        )
    return replace(state, task=job.task, learnt=sorted({*state.older, *job.classes})).pack()
