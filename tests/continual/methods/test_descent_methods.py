"""What holds for every method that trains a classifier by gradient descent."""

from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from toy_federation import MODELS, ToyFederation, same, through_disk, toy

from continual.methods.base import BadUpdate
from continual.methods.descent import draw_rows
from continual.methods.ewc import Ewc, FedAvgEwc
from continual.methods.fedavg import FedAvg
from continual.methods.fedweit import FedWeit
from continual.methods.gem import FedAvgGem, Gem
from continual.models.base import Classifier
from continual.models.lstm import Lstm
from continual.runtime.seeding import seeded_layers
from continual.state import State, load_weights, weights_of
from faircfl import FedAvgEr, FedAvgLwf, FedProx, QFedAvg
from faircfl.core.errors import UserError

BRIEF = {"local_steps": 3, "batch_size": 6, "learning_rate": 0.03}
METHODS = {
    "fedavg": FedAvg(**BRIEF),
    "ewc": Ewc(**BRIEF, fisher_samples=3),
    "fedavg_ewc": FedAvgEwc(**BRIEF, fisher_samples=3),
    "gem": Gem(**BRIEF),
    "fedavg_gem": FedAvgGem(**BRIEF),
    "fedweit": FedWeit(**BRIEF),
    "fedprox": FedProx(**BRIEF),
    "fedavg_er": FedAvgEr(**BRIEF),
    "fedavg_lwf": FedAvgLwf(**BRIEF),
    "qfedavg": QFedAvg(**BRIEF, optimizer="adam"),
}
OTHER_VALUES = {
    "local_steps": 4,
    "batch_size": 5,
    "learning_rate": 0.02,
    "optimizer": "sgd",
    "local_epochs": 1,
    "local_momentum": 0.5,
    "weight_decay": 0.5,
    "schedule": "local_cosine",
    "ditto": 0.1,
    "mu": 1.0,
    "distillation": 3.0,
    "temperature": 1.0,
    "q": 1.0,
    "strength": 1.0,
    "fisher_samples": 4,
    "fisher_decay": 0.0,
    "memory_size": 4,
    "memory_batch": 4,
    "margin": 5.0,
    "sparsity": 0.01,
    "drift": 0.01,
    "base_share": 0.3,
    "adaptive_share": 0.5,
    "knowledge_size": 0,
}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def irregular(method, setup, tasks, **options):
    """c1 misses the first task and c2 the second; c3 never trains."""
    federation = ToyFederation(method, setup, tasks, clients=4, **options)
    for task, picked in [(0, "02"), (0, "0"), (1, "01"), (2, "012"), (2, "12")]:
        federation.play(task, [f"c{number}" for number in picked])
    return federation


@every_method
@pytest.mark.parametrize("model", MODELS)
def test_disk_threads_and_the_global_generator_change_nothing(method, model):
    setup, tasks = toy(model, "class")
    plain = irregular(method, setup, tasks)
    torch.manual_seed(1)
    before = torch.get_rng_state()
    other = irregular(method, replace(setup, workers=3), tasks, carry=through_disk)
    assert torch.equal(torch.get_rng_state(), before)
    assert same(plain.server, other.server)
    for client in plain.states:
        assert same(plain.states[client], other.states[client])
        assert torch.equal(plain.scores(client), other.scores(client))
        assert plain.scores(client).isfinite().all()


@every_method
def test_every_option_changes_the_result(method):
    def scores(variant):
        return ToyFederation(variant, *toy(kind="class")).run().scores()

    usual = scores(method)
    for option in fields(method):
        if option.name in ("augment", "crop_padding", "final_learning_rate"):
            continue  # they need images or a schedule, and test_protocol_options.py has those
        if option.name == "ditto" and not method.federated:
            with pytest.raises(UserError, match="needs a shared model"):
                scores(replace(method, ditto=0.1))
            continue
        changed = replace(method, **{option.name: OTHER_VALUES[option.name]})
        assert not torch.equal(scores(changed), usual), option.name


@every_method
def test_a_model_that_does_not_fit_the_data_is_refused_up_front(method):
    with pytest.raises(UserError, match="word sequences"):
        method.initial(replace(toy()[0], architecture=Lstm()))


@every_method
def test_clients_with_one_sample_can_train(method):
    setup, tasks = toy("batch_norm")
    federation = ToyFederation(method, setup, [(x[:2], y[:2]) for x, y in tasks]).run(1)
    assert federation.scores().isfinite().all()


@every_method
def test_bfloat16_rounds_differently_but_sends_float32(method):
    setup, tasks = toy()
    exact = ToyFederation(method, setup, tasks).run(1).scores()
    rounded = ToyFederation(method, replace(setup, bfloat16=True), tasks).run(1).scores()
    assert rounded.dtype == torch.float32
    assert 0 < (rounded - exact).abs().mean() < 0.1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@every_method
@pytest.mark.parametrize("model", MODELS)
def test_cuda_agrees_with_the_cpu(method, model):
    # Adam magnifies rounding where a gradient is near zero.
    method = replace(method, optimizer="sgd", learning_rate=1e-4)
    cpu, cuda = (ToyFederation(method, *toy(model, device=d)).run(1) for d in ("cpu", "cuda"))
    torch.testing.assert_close(cuda.scores().cpu(), cpu.scores(), atol=5e-3, rtol=1e-2)


@pytest.mark.parametrize("name", ["ewc", "gem"])
def test_unfederated_methods_exchange_nothing(name):
    federation = ToyFederation(METHODS[name], *toy()).run()
    assert federation.bytes_down == federation.bytes_up == 0
    assert not torch.equal(federation.scores("c0"), federation.scores("c1"))
    smuggled = replace(federation.updates[0], state=State({"x": np.zeros(1)}))
    with pytest.raises(BadUpdate):
        METHODS[name].check_update(federation.setup, federation.server, smuggled)


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"ewc", "gem", "fedweit"}))
def test_only_the_model_leaves_a_client_and_it_loads_into_a_classifier(name):
    setup, tasks = toy("batch_norm")
    federation = ToyFederation(METHODS[name], setup, tasks).run()
    classifier = Classifier(setup.architecture, setup.spec, setup.capacity).eval()
    assert federation.updates[-1].state.arrays.keys() == classifier.state_dict().keys()
    load_weights(classifier, {name: a.copy() for name, a in federation.server.arrays.items()})
    assert torch.equal(classifier(tasks[0][0]), federation.predictor()(tasks[0][0], 0))


def test_fedavg_weights_parameters_and_buffers_by_samples():
    federation = ToyFederation(METHODS["fedavg"], *toy("batch_norm")).play(0)
    light, heavy = (replace(u, samples=n) for u, n in zip(federation.updates, (1, 3), strict=True))
    merged = federation.method.aggregate(
        federation.setup, federation.server, federation, [light, heavy], 2
    )
    for name in ("head.weight", "backbone.1.running_mean"):
        first, second = light.state.arrays[name], heavy.state.arrays[name]
        assert not np.allclose(first, second)
        np.testing.assert_allclose(merged.arrays[name], (first + 3 * second) / 4, atol=1e-6)


@pytest.mark.parametrize("model", MODELS)
def test_a_local_round_is_plain_pytorch_training(model):
    setup, tasks = toy(model)
    method = replace(METHODS["fedavg"], optimizer="sgd", local_momentum=0.9)
    federation = ToyFederation(method, setup, tasks).play(0)
    with seeded_layers(setup.seed, "model"):
        classifier = Classifier(setup.architecture, setup.spec, setup.capacity)
    optimizer = torch.optim.SGD(classifier.parameters(), method.learning_rate, momentum=0.9)
    for x, y in method.batches(setup, federation.jobs[0]):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(classifier(x)[:, :2], y).backward()
        optimizer.step()
    for name, array in weights_of(classifier).items():
        np.testing.assert_allclose(federation.updates[0].state.arrays[name], array, atol=1e-6)


@pytest.mark.parametrize(("kind", "trained"), [("task", [2, 3]), ("class", [0, 1, 2, 3])])
def test_the_loss_covers_the_classes_that_compete_at_test_time(kind, trained):
    federation = ToyFederation(METHODS["fedavg"], *toy(kind=kind)).play(0)
    before = federation.server.arrays["head.bias"]
    after = federation.play(1).server.arrays["head.bias"]
    assert np.flatnonzero(before != after).tolist() == trained


@pytest.mark.parametrize("name", ["fedavg", "fedweit"])
def test_malformed_updates_are_rejected(name):
    federation = ToyFederation(METHODS[name], *toy("batch_norm")).play(0)
    good = federation.updates[0]
    arrays = good.state.arrays
    states = [State(), State(arrays | {"extra": np.zeros(1)}), State(arrays, {"note": 1})]
    for key, array in arrays.items():
        states.append(State({other: a for other, a in arrays.items() if other != key}))
        for wrong in (array[None], array.astype(np.float64), array.ravel()[1:]):
            states.append(State(arrays | {key: wrong}))
    for update in [replace(good, samples=0), *(replace(good, state=state) for state in states)]:
        with pytest.raises(BadUpdate):
            federation.method.check_update(federation.setup, federation.server, update)


@pytest.mark.parametrize(
    ("rows", "sizes"), [(12, [6, 6]), (9, [6, 3]), (7, [6, 2]), (4, [4]), (1, [2])], ids=str
)
def test_an_epoch_has_every_row_and_no_batch_of_one(rows, sizes):
    setup, tasks = toy()
    method = FedAvg(batch_size=6, local_epochs=3)
    job = replace(ToyFederation(method, setup, tasks).job("c0", 0), y=torch.arange(rows))
    batches = [y.tolist() for _, y in method.batches(setup, job)]
    assert list(map(len, batches)) == sizes * 3
    for first in range(0, len(batches), len(sizes)):
        assert set().union(*batches[first : first + len(sizes)]) == set(range(rows))


def test_batches_use_every_row_before_any_repeats():
    rows = draw_rows(np.random.default_rng(0), 10, 25).tolist()
    assert sorted(rows[:10]) == sorted(rows[10:20]) == list(range(10))
    assert len(set(rows[20:])) == len(rows[20:]) == 5
