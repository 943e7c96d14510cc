"""FedCIL's two halves: what a client trains on, and how the server consolidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from conf.errors import UserError
from conf.fields import Count, Fraction, Positive, Weight, Whole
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
from continual.models.base import Classifier
from continual.seeding import seeded_layers, torch_generator
from continual.state import Arrays, Memory, State, load_weights, prefixed, under, weights_of

RANDOM_INPUTS, FEWEST_RANDOM_INPUTS = 12, 4


@dataclass(frozen=True)
class FedCil(Method):
    """The options are explained in conf/method/fedcil.yaml.

    server:  critic.*, generator.*; `classes` that it has learnt; `held`: for each client, the
             task whose generator is in the server's memory; averaged.*, with `averaging`
    client:  generator.* as last trained, in `task`, on its own classes `learnt`;
             previous.* as last trained in `previous_task`, on its own classes `older`
    """

    local_steps: Count = 400
    server_steps: Whole = 100
    batch_size: Count = 32
    learning_rate: Positive = 1e-4
    weight_decay: Weight = 1e-5
    initial_deviation: Positive | None = 0.02
    noise: Count | None = 126
    replay_weight: Fraction = 0.5
    replay_scope: Literal["own", "federation"] = "own"
    replay_reuse: Count = 8
    c1: Weight = 1.0
    c2: Weight = 1.0
    c3: Weight = 1.0
    label_scale: Positive = 1.0
    fake_class_weight: Weight = 1.0
    matching: Weight = 0.0
    align: bool = False
    averaging: Fraction = 0.0
    federate: bool = True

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
        weights = self._initial_weights(setup)
        return State(weights if self.federate else {}, {"classes": [], "held": {}})

    def broadcast(self, server: State) -> State:
        return State(_without("averaged", server), {"classes": server.values["classes"]})

    def brief(self, setup: Setup, server: State, memory: Memory, client: str, task: int) -> State:
        return State(values={"held": server.values["held"].get(client, 0)})

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        if not self.federate:
            return require_like(update.state.arrays, {})
        older, task = (update.state.values.get(key) for key in ("older", "previous_task"))
        if not isinstance(older, list) or not all(
            type(label) is int and label in server.values["classes"] for label in older
        ):
            raise BadUpdate("it claims older classes that the federation never learnt")
        if type(task) is not int or not 0 <= task < update.task or bool(task) != bool(older):
            raise BadUpdate("its previous task is impossible")
        expected = _without("averaged", server)
        if self._sends_previous(task, server.values["held"].get(update.client, 0)):
            expected = expected | prefixed("previous", under("generator", server.arrays))
        return require_like(update.state.arrays, expected)

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        if not self.federate:
            return server
        held = dict(server.values["held"])
        for update in updates:
            if previous := under("previous", update.state.arrays):
                memory.put(update.client, State(previous))
                held[update.client] = update.state.values["previous_task"]
        models = [_without("previous", update.state) for update in updates]
        weights = average(models, [update.samples for update in updates])
        if self.server_steps:
            planner = self._planner(setup, self.server_steps, "server", round_)
            samples = planner.synthetic(self._server_teachers(server, memory, updates))
            plan = planner.plan(samples, self._losses())
            [weights] = loops.run(self.recipe(setup), [loops.Work(weights, plan)])
        if self.averaging:
            critic = under("critic", weights)
            past = under("averaged", server.arrays) or critic
            shares = [self.averaging, 1 - self.averaging]
            weights = weights | prefixed("averaged", average([past, critic], shares))
        classes = set(server.values["classes"]).union(*(update.classes for update in updates))
        return State(weights, {"classes": sorted(classes), "held": held})

    def release(self, server: State) -> State:
        return State(under("averaged", server.arrays) or under("critic", server.arrays))

    def illustrate(self, setup: Setup, server: State, count: int) -> dict[int, np.ndarray]:
        noise = torch_generator(setup.seed, "illustration", device=setup.device)
        sample, weights = (
            Sampler(setup, self.noise_of(setup), noise),
            under("generator", server.arrays),
        )
        return {
            label: sample(weights, np.full(count, label))[0].cpu().numpy()
            for label in server.values["classes"]
        }

    def train(self, setup: Setup, job: Job) -> Trained:
        [weights] = self.client_weights(setup, [job])
        return self._trained(job, weights)

    def train_together(self, setup: Setup, jobs: Sequence[Job]) -> list[Trained | Exception]:
        if setup.device.type != "cuda":
            return super().train_together(setup, jobs)
        try:
            results = self.client_weights(setup, jobs)
        except Exception:  # one at a time shows whose failure it is
            return super().train_together(replace(setup, workers=1), jobs)
        return [self._trained(job, weights) for job, weights in zip(jobs, results, strict=True)]

    def predictor(self, setup: Setup, model: State, own: State) -> Predictor:
        with seeded_layers(setup.seed, "model"):
            critic = Classifier(setup.architecture, setup.spec, setup.capacity + 1)
        if weights := model.arrays or under("critic", own.arrays):
            load_weights(critic, weights)
        placed(critic, setup).eval()
        return lambda x, task: critic(x)[:, :-1]

    def client_weights(self, setup: Setup, jobs: Sequence[Job]) -> list[Arrays]:
        return loops.run(self.recipe(setup), [self.client_work(setup, job) for job in jobs])

    def client_work(self, setup: Setup, job: Job) -> loops.Work:
        """The weights that a client starts from, and its batches."""
        state = entering_task(job)
        planner = self._planner(setup, self.local_steps, "client", job.round, job.client)
        world = Teacher(under("generator", job.shared.arrays), job.shared.values["classes"])
        teachers = self._client_teachers(job, state, world)
        plan = planner.plan(
            real=planner.real(job.x, job.y),
            replay=planner.synthetic(teachers) if teachers and self.replay_weight else None,
            losses=self._losses(),
            reference=world if world.classes else None,
        )
        weights = job.shared.arrays or _without("previous", state) or self._initial_weights(setup)
        return loops.Work(weights, plan)

    def _client_teachers(self, job: Job, state: State, world: Teacher) -> list[Teacher]:
        older = state.values["older"]
        wanted = set(older)
        if self.replay_scope == "federation":
            wanted |= set(world.classes) - set(job.classes)
        teachers = [
            Teacher(under("previous", state.arrays), older),
            Teacher(world.weights, sorted(wanted.intersection(world.classes))),
        ]
        return [teacher for teacher in teachers if teacher.classes]

    def _server_teachers(
        self, server: State, memory: Memory, updates: Sequence[Update]
    ) -> list[Teacher]:
        teachers = []
        for update in updates:
            teachers.append(Teacher(under("generator", update.state.arrays), update.classes))
            if self.replay_weight and (older := update.state.values["older"]):
                teachers.append(Teacher(memory.get(update.client).arrays, older))
        covered = {label for teacher in teachers for label in teacher.classes}
        rest = sorted(set(server.values["classes"]) - covered)
        if rest and self.replay_weight and self.replay_scope == "federation":
            teachers.append(Teacher(under("generator", server.arrays), rest))
        return teachers

    def _trained(self, job: Job, weights: Arrays) -> Trained:
        state = entering_task(job)
        previous = prefixed("previous", under("previous", state.arrays))
        if not self.federate:
            return Trained(State(), State(weights | previous, state.values))
        kept = State(prefixed("generator", under("generator", weights)) | previous, state.values)
        if self._sends_previous(state.values["previous_task"], job.brief.values["held"]):
            weights = weights | previous
        told = {key: state.values[key] for key in ("older", "previous_task")}
        return Trained(State(weights, told), kept)

    def _sends_previous(self, previous_task: int, held: int) -> bool:
        """A frozen generator travels once, and only if the server replays from it."""
        return bool(self.server_steps and self.replay_weight and previous_task not in (0, held))

    def _initial_weights(self, setup: Setup) -> Arrays:
        return weights_of(initial_gan(setup, self.noise_of(setup).size, self.initial_deviation))

    def _planner(self, setup: Setup, steps: int, *keys: str | int) -> Planner:
        shape = (steps, self.batch_size)
        return Planner(setup, self.noise_of(setup), shape, self.replay_reuse, self.align, *keys)

    def noise_of(self, setup: Setup) -> Noise:
        return Noise(self.noise or setup.capacity + RANDOM_INPUTS, setup.capacity, self.label_scale)

    def _losses(self) -> Losses:
        consistency = (self.c1, self.c2, self.c3)
        return Losses(self.replay_weight, *consistency, self.fake_class_weight, self.matching)

    def recipe(self, setup: Setup) -> loops.Recipe:
        return loops.Recipe(setup, self.noise_of(setup).size, self.learning_rate, self.weight_decay)


def _without(prefix: str, state: State) -> Arrays:
    return {name: a for name, a in state.arrays.items() if not name.startswith(f"{prefix}.")}


def entering_task(job: Job) -> State:
    """The client's state, with its generator frozen as the previous one if the task is new."""
    arrays = job.state.arrays
    values = job.state.values or {"task": 0, "learnt": []}
    if values["task"] != job.task:
        arrays = _without("previous", job.state) | prefixed("previous", under("generator", arrays))
        values = {"previous_task": values["task"], "older": values["learnt"]}
    learnt = sorted({*values["older"], *job.classes})
    return State(arrays, values | {"task": job.task, "learnt": learnt})
