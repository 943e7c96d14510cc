from dataclasses import replace

import numpy as np
import pytest
import torch
from toy_federation import MODELS, ToyFederation, same, toy

from continual.methods.ewc import Ewc, fisher_information
from continual.methods.fedavg import FineTuning
from continual.methods.network import Network
from continual.models.base import Classifier
from continual.runtime.seeding import seeded_layers
from continual.state import State, under


def fisher_by_definition(setup, x, classes):
    """The mean over samples of Σ_c p_c (∇ log p_c)², with an ordinary module on the CPU."""
    with seeded_layers(setup.seed, "model"):
        classifier = Classifier(setup.architecture, setup.spec, setup.capacity).eval()
    total = 0
    for sample in x.cpu().split(1):
        for log_p in classifier(sample)[0, classes].log_softmax(0):
            gradients = torch.autograd.grad(log_p, classifier.parameters(), retain_graph=True)
            total += log_p.detach().exp() * torch.cat([g.flatten() for g in gradients]) ** 2
    return total / len(x)


def measured(network, x, classes):
    weights = network.load({}).requires_grad_()
    return fisher_information(network, weights, x, network.mask(classes), np.random.default_rng(0))


@pytest.mark.parametrize("model", MODELS)
def test_fisher_is_exact_for_two_classes(model):
    setup, [(x, _), *_] = toy(model)
    expected = fisher_by_definition(setup, x, [2, 3])
    torch.testing.assert_close(measured(Network(setup), x, [2, 3]), expected, rtol=1e-3, atol=1e-9)


def test_fisher_is_unbiased_for_more_classes():
    setup, [(x, _), *_] = toy()
    x = 8 * x[:2]  # large inputs make the classes' probabilities very unequal
    expected = fisher_by_definition(setup, x, [0, 1, 2, 3])
    error = measured(Network(setup), x.repeat(1000, 1), [0, 1, 2, 3]) - expected
    assert error.norm() < 0.05 * expected.norm()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_fisher_of_an_lstm_on_cuda():
    setup, [(x, _), *_] = toy("lstm", device="cuda")
    expected = fisher_by_definition(setup, x, [0, 1])
    actual = measured(Network(setup), x, [0, 1]).cpu()
    torch.testing.assert_close(actual, expected, rtol=2e-2, atol=1e-7)


def test_fisher_leaves_batch_norm_statistics_alone():
    setup, [(x, _), *_] = toy("batch_norm")
    network = Network(setup)
    before = State(network.buffers())
    measured(network, x, [0, 1])
    assert same(State(network.buffers()), before)
    trained = Network(setup)
    trained(trained.initial_weights, x)
    assert not same(State(trained.buffers()), before)


def test_the_first_task_is_plain_fine_tuning():
    ewc, plain = (
        ToyFederation(m(3), *toy("batch_norm")).play(0).play(0) for m in (Ewc, FineTuning)
    )
    assert torch.equal(ewc.scores(), plain.scores())


def test_the_penalty_is_the_sum_of_each_earlier_tasks():
    method = Ewc(3, learning_rate=0.05, strength=7.0)
    federation = ToyFederation(method, *toy(), clients=1)
    network = Network(federation.setup)
    weights = network.load({}).requires_grad_()
    penalty = 0
    for task in (0, 1):
        ended = under("current", federation.play(task).play(task).states["c0"].arrays)
        fisher, anchor = network.tensor(ended["fisher"]), network.tensor(ended["anchor"])
        penalty += 7.0 / 2 * (fisher * (weights - anchor) ** 2).sum()
    (expected,) = torch.autograd.grad(penalty, weights)
    for _ in range(2):  # the same in the task's first round and in a later one
        steer = method.steering(federation.setup, federation.job("c0", 2), network)
        torch.testing.assert_close(steer(weights, torch.ones_like(weights)), 1 + expected)
        federation.play(2)


def test_rounds_are_averaged_with_decaying_weights():
    def fishers(decay):
        federation = ToyFederation(replace(Ewc(3), fisher_decay=decay), *toy())
        return [federation.play(0).states["c0"].arrays["current.fisher"] for _ in range(3)]

    expected = np.average(fishers(0.0), axis=0, weights=[0.25, 0.5, 1])
    np.testing.assert_allclose(fishers(0.5)[-1], expected, rtol=1e-4, atol=1e-9)
