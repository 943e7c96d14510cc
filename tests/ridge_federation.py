"""This module plays ridge's two halves on small made-up tasks, which may be corrected."""

from dataclasses import replace

import numpy as np
import torch
from toy_federation import read_only, through_disk

from continual.data.types import Spec
from continual.methods.base import Job, Setup, Update
from continual.models.mlp import Mlp
from continual.state import State

SETUP = Setup(Spec("vector", (4,), scaled=(0, 1, 2, 3)), 3, Mlp(), natural_tasks=True)
NEW_ROWS = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))


def rows(seed, size=120, classes=(0, 1), shift=0.0):
    """Return inputs and noisy labels. A class is likelier where the input of its number is high."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(size, 4)).astype(np.float32)
    scores = x[:, list(classes)] + rng.normal(0, 0.7, (size, len(classes)))
    scores[:, 0] += shift
    return x, np.array(classes)[scores.argmax(1)]


class RidgeFederation:
    """This federation is the method's memory too, and lists the keys that were `read`."""

    def __init__(self, method, setup=SETUP):
        self.method, self.setup, self.server = method, setup, method.initial(setup)
        self.stored, self.states, self.read = {}, {}, []

    def get(self, key):
        self.read.append(key)
        return self.stored.get(key, State())

    def put(self, key, state):
        self.stored[key] = read_only(through_disk(state))

    def update(self, client, task, x, y, corrects=False):
        instruct = self.method.instructions_to_correct if corrects else self.method.instructions
        told = through_disk(instruct(self.setup, self.server, self, client, task))
        classes, state = tuple(np.unique(y).tolist()), self.states.get(client, State())
        data = (torch.from_numpy(x), torch.from_numpy(y), classes)
        groups = np.where(x[:, 3] > 0, "f", "m")
        job = Job(client, 1, task, *data, (), State(), told, state, groups, corrects)
        trained = self.method.train(self.setup, job)
        self.states[client] = through_disk(trained.state)
        return Update(client, task, classes, len(y), trained.update, corrects=corrects)

    def learn(self, tasks, corrects=False):
        """Play a round for each task, which `tasks` gives by its client and its number."""
        for (client, task), (x, y) in tasks.items():
            update = self.update(client, task, x, y, corrects)
            self.method.check_update(self.setup, self.server, update)
            server = self.method.aggregate(self.setup, self.server, self, iter([update]), 1)
            self.server = through_disk(server)
        return self

    def withdraw(self, client, others=None):
        """Take a client out. By default, reading the `others` raises an error."""
        remainder = self.method.without(self.setup, self.server, self, client, others)
        self.server = remainder.server
        for key in remainder.dropped:
            self.stored.pop(key, None)
        return remainder

    def widen(self, capacity):
        before, self.setup = self.setup.capacity, replace(self.setup, capacity=capacity)
        self.server = self.method.widened(self.setup, self.server, self, before)
        return self

    def scores(self, client=None):
        """Return the scores of new rows, by a client's personal model or by the shared one."""
        model, own = self.method.release(self.server), self.states.get(client, State())
        predict = self.method.predictor(self.setup, model, own)
        return predict(self.method.encode(self.setup, NEW_ROWS), 1).numpy()

    @property
    def flagged(self):
        return [name for name, each in self.method.contributions(self.server).items() if each.harm]
