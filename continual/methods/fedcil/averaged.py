"""This module holds FedCIL as published: the server averages the generators and trains the mean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from continual.methods.base import (
    BadUpdate,
    Job,
    Remainder,
    Setup,
    Trained,
    Update,
    average,
    require_like,
)
from continual.methods.fedcil import loops
from continual.methods.fedcil.acgan import Sampler
from continual.methods.fedcil.form import Form
from continual.methods.fedcil.plan import Planner, Teacher
from continual.methods.fedcil.state import ClientState, ClientUpdate, Gan, GlobalGan, ServerState
from continual.runtime.seeding import torch_generator
from continual.state import Memory, State, prefixed, to_array
from faircfl.core.errors import UserError


@dataclass(frozen=True)
class AveragedForm(Form):
    """In this form, one global generator stands for all clients' classes."""

    def initial(self, setup: Setup) -> State:
        weights = self.options.initial_gan(setup).weights
        return ServerState.of(State(weights if self.options.federate else {})).pack()

    def broadcast(self, server: State) -> State:
        return GlobalGan.of(server).pack()

    def instructions(self, server: State, client: str) -> State:
        """Tell a client which of its tasks' generators the server already holds."""
        return State(values={"held": ServerState.of(server).held.get(client, 0)})

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        if not self.options.federate:
            require_like(update.state.arrays, {})
            return
        state = ServerState.of(server)
        older, task = update.state.values.get("older"), update.state.values.get("previous_task")
        if not isinstance(older, list) or not all(
            type(label) is int and label in state.classes for label in older
        ):
            raise BadUpdate("it claims older classes that the federation never learnt")
        if type(task) is not int or not 0 <= task < update.task or bool(task) != bool(older):
            raise BadUpdate("its previous task is impossible")
        expected = state.weights
        if self._sends_previous(task, state.held.get(update.client, 0)):
            expected |= prefixed("previous", state.generator)
        require_like(update.state.arrays, expected)

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        """Average the GANs, and then train the mean on samples from the clients' generators."""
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
            plan = planner.plan(samples, self.options.loss_weights())
            [weights] = loops.run(self.options.recipe(setup), [loops.Work(weights, plan)])
        gan = Gan.of(State(weights))
        averaged = self.options.moving_average(state.averaged, gan.critic)
        classes = set(state.classes).union(*(update.classes for update in updates))
        return ServerState(gan.critic, gan.generator, sorted(classes), held, averaged).pack()

    def without(self, setup: Setup, server: State, memory: Memory, client: str) -> Remainder:
        raise UserError("it kept no generator of each site's own (method.generators=kept does)")

    def illustrate(self, setup: Setup, server: State, count: int) -> dict[int, np.ndarray]:
        source = torch_generator(setup.seed, "illustration", device=setup.device)
        sample = Sampler(self.options.gan_setup(setup), self.options.noise_format(setup), source)
        gan = GlobalGan.of(server)
        by_class = {}
        for label in gan.classes:
            samples, _ = sample(gan.generator, np.full(count, label))
            by_class[label] = to_array(samples)
        return by_class

    def enter_task(self, setup: Setup, job: Job) -> Job:
        return replace(job, state=state_for_task(job))

    def client_work(self, setup: Setup, job: Job) -> loops.Work:
        """The weights that a client starts from, and its batches."""
        state, shared = ClientState.of(job.state), GlobalGan.of(job.shared)
        planner = self._planner(setup, self.options.local_steps, "client", job.round, job.client)
        global_teacher = Teacher(shared.generator, shared.classes)
        teachers = self._client_teachers(job, state, global_teacher)
        real = planner.real(self.options.encode(setup, job.x), job.y)
        replay = planner.synthetic(teachers) if teachers and self.options.replay_weight else None
        reference = global_teacher if global_teacher.classes else None
        plan = planner.plan(real, self.options.loss_weights(), replay, reference)
        weights = shared.weights or state.weights or self.options.initial_gan(setup).weights
        return loops.Work(weights, plan)

    def _client_teachers(
        self, job: Job, state: ClientState, global_teacher: Teacher
    ) -> list[Teacher]:
        """Return what a client replays from: its previous task's generator and the global one."""
        wanted = set(state.older)
        if self.options.replay_scope == "federation":
            wanted |= set(global_teacher.classes) - set(job.classes)
        teachers = [
            Teacher(state.previous, state.older),
            Teacher(global_teacher.weights, sorted(wanted.intersection(global_teacher.classes))),
        ]
        return [teacher for teacher in teachers if teacher.classes]

    def _server_teachers(
        self, server: GlobalGan, memory: Memory, updates: Sequence[Update]
    ) -> list[Teacher]:
        """Return the generators that the server consolidates from.

        They are the picked clients' current and previous ones. If the whole federation's classes
        are replayed, the global generator makes those that no picked client has.
        """
        teachers = []
        for update in updates:
            sent = ClientUpdate.of(update.state)
            teachers.append(Teacher(sent.generator, update.classes))
            if self.options.replay_weight and sent.older:
                teachers.append(Teacher(memory.get(update.client).arrays, sent.older))
        covered = {label for teacher in teachers for label in teacher.classes}
        uncovered = sorted(set(server.classes) - covered)
        if uncovered and self.options.replay_weight and self.options.replay_scope == "federation":
            teachers.append(Teacher(server.generator, uncovered))
        return teachers

    def trained(self, job: Job, gan: Gan, loss: float | None) -> Trained:
        state = replace(ClientState.of(job.state), generator=gan.generator)
        if not self.options.federate:
            return Trained(State(), replace(state, critic=gan.critic).pack(), loss)
        is_due = self._sends_previous(state.previous_task, job.instructions.values["held"])
        previous = state.previous if is_due else {}
        sent = ClientUpdate(gan.critic, gan.generator, previous, state.previous_task, state.older)
        return Trained(sent.pack(), state.pack(), loss)

    def _sends_previous(self, previous_task: int, held: int) -> bool:
        """Return whether a client sends its previous task's generator, given the one `held`.

        That generator is frozen, so it travels once, and only if the server replays from it.
        """
        return bool(
            self.options.server_steps
            and self.options.replay_weight
            and previous_task not in (0, held)
        )

    def _planner(self, setup: Setup, steps: int, *keys: str | int) -> Planner:
        options, setup = self.options, self.options.gan_setup(setup)
        noise, shape = options.noise_format(setup), (steps, options.batch_size)
        return Planner(setup, noise, shape, options.replay_reuse, options.align, *keys)


def state_for_task(job: Job) -> State:
    """Return the client's state, with its generator frozen as the previous if the task is new."""
    state = ClientState.of(job.state)
    if state.task != job.task:
        state = replace(
            state, previous=state.generator, previous_task=state.task, older=state.learnt
        )
    return replace(state, task=job.task, learnt=sorted({*state.older, *job.classes})).pack()
