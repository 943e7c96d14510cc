"""A task whose data was wrong is replaced, under kept generators and under the pooled control."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from toy_federation import ToyFederation, same, split_digits, toy

from continual.methods.alone import Alone
from continual.methods.base import Update
from continual.methods.fedavg import FedAvg
from continual.methods.fedcil import FedCIL
from continual.methods.fedcil.state import KeptClient
from continual.methods.joint import Joint
from continual.state import State

BRIEF = FedCIL(local_steps=2, server_steps=2, batch_size=4, averaging=0.5)


def correct(played, task, data, beside=()):
    """Play a round in which c0 corrects a task, while the clients `beside` it train on the last."""
    method, setup = played.method, played.setup
    assert method.can_correct(setup, played.server, "c0", task)
    played.round += 1
    played.tasks = [data if number == task else old for number, old in enumerate(played.tasks)]
    told = method.instructions_to_correct(setup, played.server, played, "c0", task)
    jobs = [replace(played.job("c0", task), instructions=told, corrects=True)]
    jobs += [played.job(client, len(played.tasks) - 1) for client in beside]
    updates = []
    for job, trained in zip(jobs, method.train_together(setup, jobs), strict=True):
        sent = trained.update
        update = Update(job.client, job.task, job.classes, len(job.y), sent, corrects=job.corrects)
        method.check_update(setup, played.server, update)
        updates.append(update)
        played.states[job.client] = trained.state
    played.server = method.aggregate(setup, played.server, played, updates, played.round)
    return played


def flipped(task):
    x, y = task
    return x, y ^ 1


@pytest.fixture
def short_retraining(monkeypatch):
    monkeypatch.setattr("continual.methods.fedcil.kept.PASSES_AFRESH", 1)
    monkeypatch.setattr("continual.methods.fedcil.kept.STEPS_AFRESH", 3)


@pytest.mark.parametrize("method", [FedCIL(local_steps=5), Joint(epochs=20)], ids=["kept", "joint"])
def test_flipped_labels_once_corrected_score_as_the_right_ones_do(method):
    setup, train, test = split_digits("class")
    setup, train, test = replace(setup, capacity=6), train[:3], test[:3]
    right = ToyFederation(method, setup, train, clients=1).run().accuracy(test)
    played = ToyFederation(method, setup, [flipped(train[0]), *train[1:]], clients=1).run()
    assert played.accuracy(test) < right - 0.25
    assert correct(played, 0, train[0]).accuracy(test) > right - 0.02
    assert played.play(2).accuracy(test) > right - 0.02


@pytest.mark.parametrize(
    "method", [BRIEF, replace(BRIEF, components=0), Joint()], ids=["kept", "no_mixture", "joint"]
)
@pytest.mark.usefixtures("short_retraining")
def test_nothing_is_left_of_the_wrong_data(method):
    setup, tasks = toy(kind="class")
    x, y = tasks[1]
    # The wrong data has the right class counts, is cut short, or has other classes.
    first, *others = (
        correct(ToyFederation(method, setup, [tasks[0], wrong], clients=1).run(1), 1, tasks[1])
        for wrong in (flipped(tasks[1]), (x[:15], y[:15]), tasks[2])
    )
    for other in others:
        assert same(first.server, other.server) and first.server.values == other.server.values
        assert same(first.states["c0"], other.states["c0"])
        assert first.states["c0"].values == other.states["c0"].values
        assert all(same(state, other.stored[key]) for key, state in first.stored.items())


@pytest.mark.usefixtures("short_retraining")
def test_correcting_an_earlier_task_leaves_the_current_generator_and_takes_the_others_updates():
    setup, tasks = toy(kind="class")
    played = ToyFederation(BRIEF, setup, tasks[:2]).run(1)
    own, stored = played.states["c0"], dict(played.stored)
    correct(played, 0, tasks[2], beside=["c1"])
    assert same(played.states["c0"], own)
    state = KeptClient.of(played.states["c0"])
    assert state.task == 1 and {4, 5} <= set(state.older)
    assert {key for key in stored if not same(stored[key], played.stored[key])} == {"0 c0", "1 c1"}
    assert np.unique(played.stored["0 c0"].arrays["start.labels"]).tolist() == [4, 5]


@pytest.mark.usefixtures("short_retraining")
def test_a_correction_may_bring_a_class_that_needed_room():
    setup, tasks = toy(kind="class")
    method = replace(BRIEF, noise=8)
    played = ToyFederation(method, replace(setup, capacity=4), tasks[:2], clients=1).run(1)
    played.setup, played.server = setup, method.widened(setup, played.server, played, 4)
    correct(played, 0, tasks[2]).play(1)
    assert sorted(method.illustrate(setup, played.server, 1)) == [2, 3, 4, 5]
    assert torch.isfinite(played.scores()).all()


@pytest.mark.parametrize(
    "method", [FedCIL(generators="averaged"), FedCIL(federate=False), Alone(FedCIL()), FedAvg()]
)
def test_a_method_that_cannot_take_a_task_out_does_not_claim_to(method):
    assert not method.can_correct(toy()[0], State(), "c0", 1)
