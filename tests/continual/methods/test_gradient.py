"""The base class of gradient methods, clients' losses, and random layers."""

import random
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from support import FEW_STEPS, SMALL, outcome, records, run, stop_at
from torch import nn
from toy_federation import ToyFederation, toy

import faircfl
from continual.methods.network import Network
from faircfl import Architecture, FedAvg, GradientMethod, Selector, loaded_classifier


@dataclass(frozen=True)
class Proximal(GradientMethod):
    mu: float = 0.5

    def loss(self, model, x, y, context):
        pairs = zip(model.parameters(), context.received.parameters(), strict=True)
        distance = sum((own - received).square().sum() for own, received in pairs)
        return super().loss(model, x, y, context) + self.mu / 2 * distance


@pytest.mark.parametrize("model", ["mlp", "batch_norm", "lstm"])
def test_a_loss_trains_as_a_plain_torch_loop_does(model):
    setup, tasks = toy(model)
    method = Proximal(local_steps=5, batch_size=4, learning_rate=0.3, optimizer="sgd")
    job = ToyFederation(method, setup, tasks).play(0).job("c0", 1)

    network = loaded_classifier(setup, job.shared.arrays)
    start = [parameter.detach().clone() for parameter in network.parameters()]
    optimizer, losses = torch.optim.SGD(network.parameters(), 0.3), []
    for x, y in method.batches(setup, job):
        loss = nn.functional.cross_entropy(network(x)[:, 2:4], y - 2)
        for parameter, first in zip(network.parameters(), start, strict=True):
            loss = loss + 0.25 * (parameter - first).square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    trained = method.train(setup, job)
    assert trained.loss == pytest.approx(np.mean(losses), rel=1e-5)
    for name, expected in network.state_dict().items():
        np.testing.assert_allclose(trained.update.arrays[name], expected, atol=1e-5)


def test_a_rule_of_merging_sees_losses_and_may_change_the_type():
    @dataclass(frozen=True)
    class Worst(GradientMethod):
        def merge(self, weights, updates):
            worst = max(updates, key=lambda update: update.loss)
            return {name: np.float64(array) for name, array in worst.state.arrays.items()}

    federation = ToyFederation(Worst(local_steps=2), *toy()).play(0).play(0)
    worst = max(federation.updates[2:], key=lambda update: update.loss)
    for name, array in federation.server.arrays.items():
        assert array.tobytes() == worst.state.arrays[name].tobytes()


@dataclass(frozen=True)
class HighestLoss(Selector):
    def select(self, context, state):
        def measure(candidate, _):
            loss = context.losses.get(candidate.name, np.inf)
            return -loss, repr(loss)

        return faircfl.lowest(context, measure), state


@pytest.mark.parametrize(
    "choice",
    [FEW_STEPS, *([f"method={name}", "method.local_steps=2"] for name in ("gem", "fedweit"))],
    ids=str,
)
def test_losses_reach_the_record_and_the_selector_across_a_resume(choice, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(
            tmp_path,
            *choice,
            base=[*SMALL, "scenario.learn_every_task=false"],
            strategy=HighestLoss(),
            callbacks=[stop_at(2)],
        )
    faircfl.resume(tmp_path, strategy=HighestLoss(), quiet=True)
    latest = {}
    for record in records(tmp_path):
        assert sorted(record["losses"]) == record["trained"]
        assert all(0 < loss < 20 for loss in record["losses"].values())
        if record["round"] > 2:
            highest = sorted(latest.values(), reverse=True)[:3]
            assert [float(pick["reason"]) for pick in record["picks"]] == highest
        latest |= record["losses"]


def test_a_method_without_a_loss_reports_none(tmp_path):
    run(tmp_path, "method=ridge", "method.features=16", base=SMALL)
    assert [record["losses"] for record in records(tmp_path)] == [{}] * 4


@dataclass(frozen=True)
class Dropping(Architecture):
    dropout: float = 0.5

    def backbone(self, spec):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.Dropout(self.dropout)), 16


@pytest.mark.parametrize(
    "choice",
    [
        "method=fedavg_gem method.local_steps=3",
        "method=fedweit method.local_steps=3",
        "method.local_steps=3 method.server_steps=3",
        "method.local_steps=3 method.server_steps=3 control=alone",
        "control=joint method.epochs=1",
    ],
)
def test_dropout_gives_one_result_with_any_workers_and_after_a_resume(choice, tmp_path):
    def train(name, *overrides, model=Dropping(), **more):
        torch.manual_seed(len(name))
        overrides += (*choice.split(), "scenario.rounds_per_task=1", "scenario.clients=3")
        return run(tmp_path / name, *overrides, base=SMALL, model=model, **more)

    whole = outcome(train("whole").folder)
    with pytest.raises(KeyboardInterrupt):
        train("cut", "workers=3", callbacks=[stop_at(1)])
    assert outcome(faircfl.resume(tmp_path / "cut", model=Dropping(), quiet=True).folder) == whole
    assert outcome(train("without", model=Dropping(0.0)).folder) != whole


def test_every_global_generator_is_seeded_for_each_turn_and_left_as_it_was():
    drawn = []

    @dataclass(frozen=True)
    class Drawing(FedAvg):
        def loss(self, *arguments):
            drawn.append((torch.rand(1).item(), np.random.rand(), random.random()))
            return super().loss(*arguments)

    setup, tasks = toy()
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    for _ in range(2):
        ToyFederation(Drawing(local_steps=1), replace(setup, workers=2), tasks).play(0).play(0)
    assert drawn[:4] == drawn[4:]
    assert [len(set(values)) for values in zip(*drawn, strict=True)] == [4, 4, 4]
    assert torch.equal(before[0], torch.get_rng_state()) and before[2] == random.getstate()
    assert (before[1] == np.random.get_state()[1]).all()


def test_only_a_class_that_says_so_itself_shares_threads():
    class Careful(FedAvg):
        draws_globally = False

    class Child(Careful):
        pass

    setup, _ = toy()
    assert [kind().shares_threads(setup) for kind in (FedAvg, Careful, Child)] == [
        True,
        True,
        False,
    ]
    assert not FedAvg().shares_threads(replace(setup, architecture=Dropping()))


def test_a_recurrent_layers_dropout_is_off_when_predicting():
    class Deep(nn.LSTM):
        def forward(self, x):
            return super().forward(x[None])[0][0]

    @dataclass(frozen=True)
    class Recurrent(Architecture):
        def backbone(self, spec):
            return Deep(5, 8, num_layers=2, dropout=0.5), 8

    setup, [(x, _), *_] = toy()
    network = Network(replace(setup, architecture=Recurrent()))
    network.freeze_statistics()
    assert torch.equal(network(network.initial_weights, x), network(network.initial_weights, x))
