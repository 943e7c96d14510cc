"""This module drives a method through its contract in the smallest loop, to test it alone."""

import json
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import torch
from sklearn.datasets import load_digits
from torch import nn

from continual.data.types import Spec
from continual.methods.base import Job, Setup, Update
from continual.models.base import Architecture
from continual.models.lenet import LeNet5
from continual.models.lstm import Lstm
from continual.models.mlp import Mlp
from continual.state import State


@dataclass(frozen=True)
class Normed(Architecture):
    """This model has batch norm, and so has buffers."""

    def backbone(self, spec):
        return nn.Sequential(nn.Linear(spec.shape[0], 8), nn.BatchNorm1d(8), nn.Tanh()), 8


MODELS = {
    "mlp": (Mlp(width=16, depth=1), Spec("vector", (5,))),
    "batch_norm": (Normed(), Spec("vector", (5,))),
    "lenet": (LeNet5((2, 3), (8, 8)), Spec("image", (3, 16, 16))),
    "lstm": (Lstm(4, 6), Spec("tokens", (7,), vocabulary=30)),
}


def toy(model="mlp", kind="task", device="cpu"):
    """Return a setup, and three tasks of two classes of random samples."""
    architecture, spec = MODELS[model]
    generator = torch.Generator().manual_seed(0)
    shape = (24, *spec.shape)
    tasks = []
    for task in range(3):
        if spec.kind == "tokens":
            x = torch.randint(1, spec.vocabulary, shape, generator=generator)
            x[::3, 4:] = 0
        else:
            x = torch.randn(shape, generator=generator)
        y = torch.arange(24) // 12 + (0 if kind == "domain" else 2 * task)
        tasks.append((x.to(device), y.to(device)))
    return Setup(spec, 6, architecture, kind, device=torch.device(device)), tasks


def split_digits(kind, seed=0):
    """Return a setup, and the training and test data of five tasks, each a pair of digits."""
    images, digits = load_digits(return_X_y=True)
    generator = np.random.default_rng(seed)
    order, digits = generator.permutation(len(digits)), generator.permutation(10)[digits]
    x, digits = torch.tensor(images[order] / 8 - 1).float(), torch.tensor(digits[order])
    y = digits % 2 if kind == "domain" else digits
    held_out = torch.arange(len(y)) % 4 == 0
    train, test = (
        [(x[rows & (digits // 2 == t)], y[rows & (digits // 2 == t)]) for t in range(5)]
        for rows in (~held_out, held_out)
    )
    return Setup(Spec("vector", (64,)), int(y.max()) + 1, Mlp(), kind, seed), train, test


def through_disk(state):
    """Return a state as it comes back from being stored, with its arrays in another order."""
    arrays = safetensors.numpy.load(safetensors.numpy.save(state.arrays))
    values = json.loads(json.dumps(state.values, sort_keys=True))
    return State(dict(sorted(arrays.items(), reverse=True)), values)


def read_only(state):
    """Return the state with its arrays locked, so that a change in place raises."""
    for array in state.arrays.values():
        array.flags.writeable = False
    return state


def same(first, second):
    """Return whether two states have equal arrays."""
    return first.arrays.keys() == second.arrays.keys() and all(
        np.array_equal(array, second.arrays[name]) for name, array in first.arrays.items()
    )


class Memory(dict):
    def get(self, key):
        return super().get(key, State())

    put = dict.__setitem__


class ToyFederation:
    """In this federation, the clients share each task's samples evenly.

    It is the method's memory too. `carry` is applied to every state that is handed on.
    """

    def __init__(self, method, setup, tasks, clients=2, carry=read_only):
        self.method, self.setup, self.tasks, self.carry = method, setup, tasks, carry
        self.server = carry(method.initial(setup))
        self.states = {f"c{number}": State() for number in range(clients)}
        self.stored, self.known, self.round = {}, set(), 0
        self.bytes_down = self.bytes_up = 0
        self.jobs, self.updates = [], []

    def get(self, key):
        return self.stored.get(key, State())

    def put(self, key, state):
        self.stored[key] = self.carry(state)

    def classes(self, task):
        return tuple(self.tasks[task][1].unique().tolist())

    def job(self, client, task):
        share = slice(list(self.states).index(client), None, len(self.states))
        x, y = (tensor[share] for tensor in self.tasks[task])
        shared = self.carry(self.method.broadcast(self.server))
        instructions = self.carry(
            self.method.instructions(self.setup, self.server, self, client, task)
        )
        classes, known = self.classes(task), tuple(sorted(self.known))
        return Job(
            client,
            self.round,
            task,
            x,
            y,
            classes,
            known,
            shared,
            instructions,
            self.states[client],
        )

    def play(self, task, picked=None):
        """Play one round on a task, with the `picked` clients or else with all."""
        self.round += 1
        jobs = [self.job(client, task) for client in picked or self.states]
        updates = []
        for job, trained in zip(jobs, self.method.train_together(self.setup, jobs), strict=True):
            if isinstance(trained, Exception):
                raise trained
            sent = self.carry(trained.update)
            update = Update(job.client, task, job.classes, len(job.y), sent, trained.loss)
            self.method.check_update(self.setup, self.server, update)
            updates.append(update)
            self.states[job.client] = self.carry(trained.state)
            self.bytes_down += job.shared.nbytes + job.instructions.nbytes
            self.bytes_up += update.state.nbytes
        server = self.method.aggregate(self.setup, self.server, self, updates, self.round)
        self.server = self.carry(server)
        self.bytes_down += len(self.states) * self.method.release(self.server).nbytes
        self.known.update(self.classes(task))
        self.jobs += jobs
        self.updates += updates
        return self

    def run(self, rounds=2):
        """Play so many rounds on each task in turn."""
        for task in range(len(self.tasks)):
            for _ in range(rounds):
                self.play(task)
        return self

    def predictor(self, client="c0"):
        own = self.states[client] if self.method.personal else State()
        return self.method.predictor(self.setup, self.method.release(self.server), own)

    def scores(self, client="c0"):
        predict = self.predictor(client)
        return torch.cat([predict(x, task) for task, (x, _) in enumerate(self.tasks)])

    def accuracy(self, tests):
        """Return the mean accuracy over all clients and the tasks of `tests`."""
        accuracies = []
        for client in self.states:
            predict = self.predictor(client)
            for task, (x, y) in enumerate(tests):
                allowed = self.classes(task) if self.setup.kind == "task" else sorted(self.known)
                answers = torch.tensor(allowed)[predict(x, task)[:, list(allowed)].argmax(1)]
                accuracies.append((answers == y).float().mean().item())
        return float(np.mean(accuracies))
