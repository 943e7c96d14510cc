from dataclasses import replace

import numpy as np
import pytest
import torch
from toy_federation import MODELS, ToyFederation, split_digits, toy

from continual.methods.base import BadUpdate, Update
from continual.methods.fedavg import FedAvg
from continual.methods.fedweit import FedWeit
from continual.methods.fedweit.decomposition import Decomposition
from continual.methods.fedweit.method import l1_gradient
from continual.methods.fedweit.sparse import Layout, largest_entries
from continual.methods.network import Network
from continual.state import State, under

METHOD = FedWeit(local_steps=4, batch_size=6, learning_rate=0.03, adaptive_share=0.2)


def decomposition(federation):
    method = federation.method
    network = Network(federation.setup)
    return Decomposition(network, federation.states["c0"], method.sparsity, method.drift)


@pytest.mark.parametrize("model", MODELS)
def test_weights_are_masked_base_plus_adaptive_plus_attended_knowledge(model):
    federation = ToyFederation(METHOD, *toy(model), clients=3).play(0).play(1).play(1)
    state, network = federation.states["c0"].arrays, Network(federation.setup)
    task = under("task.1", state)
    masked, start = [], 0
    for base in network.named(network.tensor(state["base"])).values():
        mask = 1 / (1 + np.exp(-task["logits"][start : start + len(base)]))
        masked += [unit.numpy().ravel() * m for unit, m in zip(base, mask, strict=True)]
        start += len(base)
    expected = np.concatenate(masked) + task["own"]
    sent = [federation.get(f"knowledge.{other}.0").arrays for other in ("c1", "c2")]
    assert np.count_nonzero(task["attention"]) == 2
    for number, alpha in enumerate(task["attention"]):
        entry = under(f"knowledge.{number}", task)
        assert sum(np.array_equal(entry["values"], other["values"]) for other in sent) == 1
        expected[entry["indices"]] += alpha * entry["values"]
    np.testing.assert_allclose(decomposition(federation).weights(1), expected, atol=1e-6)
    network.load_buffers(under("buffers", task))
    network.freeze_statistics()
    x = federation.tasks[1][0]
    torch.testing.assert_close(federation.predictor()(x, 1), network(torch.tensor(expected), x))


def test_an_earlier_tasks_adaptive_weights_minimise_the_papers_penalties():
    method = replace(METHOD, sparsity=0.02, drift=0.5)
    client = decomposition(ToyFederation(method, *toy()).play(0).play(1).play(1))
    mask, anchor = client.mask(0), client.tasks[0].own
    base, adaptive = client.base.clone().requires_grad_(), client.adaptive(0).requires_grad_()
    drift = 0.5 * ((base * mask + adaptive - anchor) ** 2).sum()
    for_base, for_adaptive = torch.autograd.grad(drift, [base, adaptive])
    used = adaptive != 0
    assert 0.1 < used.float().mean() < 0.9
    # The conditions for a minimum of drift + 0.02 |A|₁.
    torch.testing.assert_close(for_adaptive[used], -0.02 * adaptive[used].detach().sign())
    assert for_adaptive[~used].abs().max() <= 0.02
    torch.testing.assert_close(client.drift_gradient(mask, anchor), for_base)


@pytest.mark.parametrize("model", MODELS)
def test_the_drift_penalty_preserves_an_earlier_task(model):
    def change(drift):
        federation = ToyFederation(replace(METHOD, drift=drift), *toy(model)).play(0)
        x = federation.tasks[0][0]
        before = federation.predictor()(x, 0)
        return (federation.play(1).play(1).play(2).predictor()(x, 0) - before).abs().max()

    assert change(100.0) < 1e-3 < 1e-2 < change(1e-6)


def test_the_l1_slope_holds_weak_weights_at_zero():
    weights, gradient = torch.tensor([2.0, -2, 0, 0, 0]), torch.tensor([1.0, 1, 0.4, 3, -3])
    slope, signs = l1_gradient(weights, gradient, 0.5)
    assert slope.tolist() == [1.5, 0.5, 0, 2.5, -2.5]
    assert signs.tolist() == [1, -1, 0, -1, 1]


def test_a_larger_penalty_leaves_fewer_adaptive_weights():
    def used(sparsity):
        federation = ToyFederation(replace(METHOD, sparsity=sparsity), *toy()).play(0).play(0)
        return np.count_nonzero(federation.states["c0"].arrays["task.0.own"])

    assert used(0.0) > used(0.02) > used(10.0) == 0


def test_it_sends_fewer_bytes_than_fedavg_each_way():
    setup, train, _ = split_digits("task")
    sparse, dense = (ToyFederation(m(3), setup, train, 3).run(2) for m in (FedWeit, FedAvg))
    assert sparse.bytes_up < 0.8 * dense.bytes_up
    assert sparse.bytes_down < 0.6 * dense.bytes_down


def test_knowledge_comes_once_a_task_and_again_after_a_lost_update():
    federation = ToyFederation(METHOD, *toy()).play(0)
    assert (
        federation.job("c0", 1).instructions.nbytes
        == federation.job("c0", 1).instructions.nbytes
        > 0
    )
    federation.play(1).play(1).play(2).play(2)
    entries = [
        job.instructions.values.get("entries", 0) for job in federation.jobs if job.client == "c0"
    ]
    assert entries == [0, 1, 0, 2, 0]


def test_the_server_averages_each_unit_over_those_who_sent_it():
    def update(client, samples, units, values):
        base = {"base.units": np.packbits(units), "base.values": np.float32(values)}
        return Update(client, 0, (0, 1), samples, State(base))

    federation = ToyFederation(METHOD, *toy())
    server = State({}, {"layout": [[2, 2], [2, 1]], "reported": {}})
    updates = [update("a", 1, [1, 0, 1, 0], [4, 8, 5]), update("b", 3, [1, 0, 0, 1], [0, 4, 7])]
    merged = METHOD.aggregate(federation.setup, server, federation, updates, 1)
    assert np.unpackbits(merged.arrays["units"], count=4).tolist() == [1, 0, 1, 1]
    assert merged.arrays["values"].tolist() == [1, 5, 5, 7]


def test_the_largest_masks_and_adaptive_weights_are_sent():
    layout = Layout.of({"weight": (4, 3), "bias": (2,), "scalar": ()})
    bits = layout.strongest_units(np.array([1.0, 4, 3, 2, -9, -8, 0]), 0.5)
    assert np.flatnonzero(layout.covered_weights(bits)).tolist() == [3, 4, 5, 6, 7, 8, 13, 14]
    vector = np.float32([0, -5, 1, 0, 3])
    assert largest_entries(vector, 2)["indices"].tolist() == [1, 4]
    assert largest_entries(vector, 5)["values"].tolist() == [-5, 1, 3]


@pytest.mark.parametrize(
    "indices", [[-1, 2], [2, 10**6], [3, 3], [4, 2], [2**31 - 1, -(2**31)], range(100)]
)
def test_bad_sparse_indices_are_rejected(indices):
    federation = ToyFederation(METHOD, *toy()).play(0)
    good = federation.updates[0]

    def check(indices):
        arrays = {"adaptive.indices": np.int32(indices), "adaptive.values": np.float32(indices)}
        update = replace(good, state=State(good.state.arrays | arrays))
        METHOD.check_update(federation.setup, federation.server, update)

    check([0, Layout(federation.server.values["layout"]).size - 1])
    with pytest.raises(BadUpdate, match="adaptive"):
        check(indices)


@pytest.mark.parametrize(("kind", "told"), [("task", True), ("class", False), ("domain", False)])
def test_only_the_task_scenario_is_told_the_task(kind, told):
    federation = ToyFederation(METHOD, *toy(kind=kind)).run()
    predict, x = federation.predictor(), federation.tasks[0][0]
    assert torch.equal(predict(x, 0), predict(x, 2)) != told


def test_a_client_never_answers_a_class_from_a_task_that_it_missed():
    federation = ToyFederation(METHOD, *toy(kind="class")).play(0).play(1, ["c1"]).play(2)
    assert set(federation.scores("c0").argmax(1).tolist()) <= {0, 1, 4, 5}
