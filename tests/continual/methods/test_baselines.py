"""FedProx, experience replay, LwF, q-FedAvg and Ditto do what their papers say."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from flwr.serverapp.strategy.qfedavg import compute_delta_and_h
from torch import nn
from toy_federation import ToyFederation, same, toy

from continual.methods.base import BadUpdate, Update
from continual.state import under
from faircfl import (
    FedAvg,
    FedAvgEr,
    FedAvgEwc,
    FedAvgGem,
    FedAvgLwf,
    FedProx,
    QFedAvg,
    loaded_classifier,
)

SGD = {"local_steps": 4, "batch_size": 6, "learning_rate": 0.2, "optimizer": "sgd"}


@pytest.mark.parametrize(
    "method", [FedProx(**SGD, mu=0), FedAvgLwf(**SGD, distillation=0), QFedAvg(**SGD, q=0)], ids=str
)
def test_without_its_own_term_each_is_fedavg(method):
    found, expected = (ToyFederation(m, *toy(kind="class")).run() for m in (method, FedAvg(**SGD)))
    torch.testing.assert_close(found.scores(), expected.scores())


def test_fedprox_ends_where_the_pull_balances_the_gradient():
    setup, tasks = toy()
    method = FedProx(300, 12, 0.05, "sgd", mu=5.0)
    federation = ToyFederation(method, setup, tasks).play(0)
    job, model = federation.jobs[0], loaded_classifier(setup, federation.updates[0].state.arrays)
    nn.functional.cross_entropy(model(job.x)[:, :2], job.y).backward()
    assert model.head.weight.grad.abs().max() > 0.01
    for name, parameter in model.head.named_parameters("head"):
        pull = 5.0 * (job.shared.arrays[name] - parameter.detach().numpy())
        np.testing.assert_allclose(parameter.grad, pull, atol=1e-3)


@pytest.mark.parametrize(("kind", "first", "last"), [("task", 2, 2), ("class", 0, 4)])
def test_replay_adds_as_many_stored_samples_each_among_its_own_rivals(kind, first, last):
    setup, tasks = toy(kind=kind)
    method = FedAvgEr(local_steps=1, batch_size=12, memory_size=1)
    federation = ToyFederation(method, setup, tasks).play(0).play(0)
    job = federation.job("c0", 1)
    [old_x], [old_y] = (torch.tensor(job.state.arrays[name]) for name in "xy")
    assert any(torch.equal(old_x, x) for x in federation.jobs[0].x)
    model = loaded_classifier(setup, job.shared.arrays)
    new = nn.functional.cross_entropy(model(job.x)[:, first:4], job.y - first)
    old = nn.functional.cross_entropy(model(old_x[None])[0, :last], old_y)
    assert method.train(setup, job).loss == pytest.approx((new + old).item() / 2, rel=1e-5)


def test_replay_is_fedavg_in_the_first_task_and_keeps_balanced_samples_of_each():
    replay, plain = (ToyFederation(m, *toy()) for m in (FedAvgEr(memory_size=4), FedAvg()))
    assert same(replay.play(0).play(0).server, plain.play(0).play(0).server)
    assert sorted(replay.play(1).play(1).states["c0"].arrays["y"]) == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(("kind", "old", "all_"), [("class", 2, 4), ("domain", 2, 2)])
def test_lwf_distils_from_the_model_that_the_task_began_with(kind, old, all_):
    setup, tasks = toy(kind=kind)
    method = FedAvgLwf(1, 12, 0.1, distillation=3.0, temperature=2.0)
    federation = ToyFederation(method, setup, tasks).play(0).play(0)
    assert not federation.states["c0"].arrays
    teacher = loaded_classifier(setup, federation.server.arrays)
    job = federation.play(1).play(1).job("c0", 1)
    assert np.array_equal(under("teacher", job.state.arrays)["head.bias"], teacher.head.bias.data)
    scores = loaded_classifier(setup, job.shared.arrays)(job.x)
    target, own = ((each[:, :old] / 2).softmax(1) for each in (teacher(job.x), scores))
    imitation = (target * (target / own).log()).sum(1).mean()
    expected = nn.functional.cross_entropy(scores[:, :all_], job.y) + 3 * 4 * imitation
    assert imitation > 1e-4
    assert method.train(setup, job).loss == pytest.approx(expected.item(), rel=1e-5)


def test_lwf_with_one_earlier_class_distils_over_all_that_were_known():
    setup, [first, (x, y), _] = toy(kind="class")
    federation = ToyFederation(FedAvgLwf(1), setup, [first, (x, y - 1)]).play(0).play(1)
    assert federation.states["c0"].values["classes"] == [0, 1]


@pytest.mark.parametrize("q", [0.1, 1.0, 5.0])
def test_qfedavg_merges_as_flower_does_by_the_loss_before_training(q):
    setup, tasks = toy()
    federation = ToyFederation(QFedAvg(**SGD, q=q), setup, tasks, clients=3).play(0)
    old, parts = federation.jobs[0].shared.arrays, []
    for job, update in zip(federation.jobs, federation.updates, strict=True):
        scores = loaded_classifier(setup, old)(job.x)
        loss = nn.functional.cross_entropy(scores[:, :2], job.y).item()
        assert update.loss == pytest.approx(loss, rel=1e-5)
        local = [update.state.arrays[name].copy() for name in old]
        parts.append(compute_delta_and_h(list(old.values()), local, q, 1 / 0.2, loss))
    for at, name in enumerate(old):
        step = sum(delta[at] for delta, _ in parts) / sum(h for _, h in parts)
        np.testing.assert_allclose(federation.server.arrays[name], old[name] - step, atol=1e-6)


def test_a_larger_q_serves_the_outvoted_client_better():
    setup, [(x, y), *_] = toy()

    def losses(q):
        """Two clients agree, and the third has the opposite labels for the same inputs."""
        method = QFedAvg(1, 24, 0.5, q=q)
        federation = ToyFederation(method, setup, [(x, y)], clients=1)
        for round_ in range(60):
            jobs = [replace(federation.job("c0", 0), y=labels) for labels in (y, y, 1 - y)]
            trained = [method.train(setup, job) for job in jobs]
            updates = [Update("c", 0, (0, 1), 24, t.update, t.loss) for t in trained]
            federation.server = method.aggregate(setup, federation.server, None, updates, round_)
        return [update.loss for update in updates]

    (majority, _, outvoted), (fair_majority, _, fair_outvoted) = losses(0), losses(5)
    assert majority < fair_majority < fair_outvoted < outvoted
    assert fair_outvoted - fair_majority < (outvoted - majority) / 2


@pytest.mark.parametrize("loss", [None, -1.0, float("nan"), float("inf")])
def test_qfedavg_rejects_a_loss_that_cannot_be_a_weight(loss):
    federation = ToyFederation(QFedAvg(local_steps=1), *toy()).play(0)
    with pytest.raises(BadUpdate, match="its loss is"):
        update = replace(federation.updates[0], loss=loss)
        federation.method.check_update(federation.setup, federation.server, update)


@pytest.mark.parametrize("kind", [FedAvg, FedAvgEr, FedAvgLwf, QFedAvg, FedAvgEwc, FedAvgGem])
def test_ditto_changes_neither_what_is_sent_nor_what_the_method_keeps(kind):
    setup, tasks = toy("batch_norm", "class")
    plain, personal = (ToyFederation(kind(**SGD, ditto=d), setup, tasks, 3) for d in (None, 0.1))
    for task in (0, 0, 1, 1, 2):
        plain.play(task, ["c0", "c1"]), personal.play(task, ["c0", "c1"])
    assert same(plain.server, personal.server)
    assert plain.states["c0"].arrays.keys() < personal.states["c0"].arrays.keys()
    assert personal.states["c0"].arrays["ditto.backbone.1.running_mean"].any()
    assert torch.equal(personal.scores("c2"), plain.scores())
    assert not torch.equal(personal.scores("c0"), personal.scores("c1"))


def test_ditto_goes_on_from_its_own_weights_and_is_pulled_to_the_shared_ones():
    setup, tasks = toy()
    method = FedAvg(1, 12, 0.2, "sgd", ditto=2.0)
    job = ToyFederation(method, setup, tasks).play(0).job("c0", 0)
    own = loaded_classifier(setup, under("ditto", job.state.arrays))
    nn.functional.cross_entropy(own(job.x)[:, :2], job.y).backward()
    after = under("ditto", method.train(setup, job).state.arrays)
    for name, weights in own.named_parameters():
        pull = 2.0 * (weights.data - torch.tensor(job.shared.arrays[name]))
        assert pull.any()
        np.testing.assert_allclose(
            after[name], weights.data - 0.2 * (weights.grad + pull), atol=1e-6
        )
