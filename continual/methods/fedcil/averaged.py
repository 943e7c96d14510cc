"""FedCIL as published: the generators are averaged, and distilled again in every round."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from continual.methods.base import BadUpdate, Job, Setup, Trained, Update, average, require_like
from continual.methods.fedcil import loops
from continual.methods.fedcil.acgan import Sampler
from continual.methods.fedcil.plan import Planner, Teacher
from continual.methods.fedcil.state import ClientState, ClientUpdate, Gan, GlobalGan, ServerState
from continual.runtime.seeding import torch_generator
from continual.state import Memory, State, prefixed, to_array

if TYPE_CHECKING:
    from continual.methods.fedcil.method import FedCIL


@dataclass(frozen=True)
class Averaged:
    """One global generator stands for all clients' classes."""

    options: "FedCIL"

    def initial(self, setup: Setup) -> State:
        weights = self.options.initial_gan(setup).weights
        return ServerState.of(State(weights if self.options.federate else {})).pack()

    def broadcast(self, server: State) -> State:
        return GlobalGan.of(server).pack()

    def instructions(self, server: State, client: str) -> State:
        return State(values={"held": ServerState.of(server).held.get(client, 0)})

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        if not self.options.federate:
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
        if not self.options.federate:
            return server
        state, sent = ServerState.of(server), [ClientUpdate.of(each.state) for each in updates]
        held = dict(state.held)
        for update, own in zip(updates, sent, strict=True):
            if own.previous:
                memory.put(update.client, State(own.previous))
                held[update.client] = own.previous_task
        weights = average([own.weights for own in sent], [update.samples for update in updates])
        if self.options.server_steps:
            planner = self._planner(setup, self.options.server_steps, "server", round_)
            samples = planner.synthetic(self._server_teachers(state, memory, updates))
            plan = planner.plan(samples, self.options.losses())
            [weights] = loops.run(self.options.recipe(setup), [loops.Work(weights, plan)])
        gan = Gan.of(State(weights))
        averaged = self.options.moving_average(state.averaged, gan.critic)
        classes = set(state.classes).union(*(update.classes for update in updates))
        return ServerState(gan.critic, gan.generator, sorted(classes), held, averaged).pack()

    def illustrate(self, setup: Setup, server: State, count: int) -> dict[int, np.ndarray]:
        noise = torch_generator(setup.seed, "illustration", device=setup.device)
        sample = Sampler(self.options.inner(setup), self.options.noise_of(setup), noise)
        gan = GlobalGan.of(server)
        return {y: to_array(sample(gan.generator, np.full(count, y))[0]) for y in gan.classes}

    def entering(self, setup: Setup, job: Job) -> Job:
        return job

    def client_work(self, setup: Setup, job: Job) -> loops.Work:
        """The weights that a client starts from, and its batches."""
        state, shared = ClientState.of(entering_task(job)), GlobalGan.of(job.shared)
        planner = self._planner(setup, self.options.local_steps, "client", job.round, job.client)
        world = Teacher(shared.generator, shared.classes)
        teachers = self._client_teachers(job, state, world)
        plan = planner.plan(
            real=planner.real(self.options.encode(setup, job.x), job.y),
            replay=planner.synthetic(teachers) if teachers and self.options.replay_weight else None,
            losses=self.options.losses(),
            reference=world if world.classes else None,
        )
        weights = shared.weights or state.weights or self.options.initial_gan(setup).weights
        return loops.Work(weights, plan)

    def _client_teachers(self, job: Job, state: ClientState, world: Teacher) -> list[Teacher]:
        wanted = set(state.older)
        if self.options.replay_scope == "federation":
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
            if self.options.replay_weight and sent.older:
                teachers.append(Teacher(memory.get(update.client).arrays, sent.older))
        covered = {label for teacher in teachers for label in teacher.classes}
        rest = sorted(set(server.classes) - covered)
        if rest and self.options.replay_weight and self.options.replay_scope == "federation":
            teachers.append(Teacher(server.generator, rest))
        return teachers

    def trained(self, job: Job, gan: Gan, loss: float | None) -> Trained:
        state = replace(ClientState.of(entering_task(job)), generator=gan.generator)
        if not self.options.federate:
            return Trained(State(), replace(state, critic=gan.critic).pack(), loss)
        is_due = self._sends_previous(state.previous_task, job.instructions.values["held"])
        previous = state.previous if is_due else {}
        sent = ClientUpdate(gan.critic, gan.generator, previous, state.previous_task, state.older)
        return Trained(sent.pack(), state.pack(), loss)

    def _sends_previous(self, previous_task: int, held: int) -> bool:
        """A frozen generator travels once, and only if the server replays from it."""
        return bool(
            self.options.server_steps
            and self.options.replay_weight
            and previous_task not in (0, held)
        )

    def _planner(self, setup: Setup, steps: int, *keys: str | int) -> Planner:
        options, setup = self.options, self.options.inner(setup)
        noise, shape = options.noise_of(setup), (steps, options.batch_size)
        return Planner(setup, noise, shape, options.replay_reuse, options.align, *keys)


def entering_task(job: Job) -> State:
    """The client's state, with its generator frozen as the previous one if the task is new."""
    state = ClientState.of(job.state)
    if state.task != job.task:
        state = replace(
            state, previous=state.generator, previous_task=state.task, older=state.learnt
        )
    return replace(state, task=job.task, learnt=sorted({*state.older, *job.classes})).pack()
