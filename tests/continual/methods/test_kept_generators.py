from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
import pytest
import torch
from toy_federation import ToyFederation, read_only, same, split_digits, through_disk, toy

from continual.data.types import Spec
from continual.methods.base import BadUpdate
from continual.methods.fedcil import FedCIL, loops
from continual.methods.fedcil.archive import Archive
from continual.models.mlp import Mlp
from continual.state import State, first_non_finite, under
from faircfl.core.errors import UserError

METHOD = FedCIL(local_steps=3, server_steps=3, batch_size=8)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def federation(method=METHOD, model="mlp", device="cpu", **options):
    return ToyFederation(method, *toy(model, "class", device), **options)


def test_the_classes_of_a_client_that_is_never_picked_again_are_not_forgotten():
    setup, train, test = split_digits("class")

    def accuracy(**options):
        method = FedCIL(local_steps=5, server_steps=60, **options)
        played = ToyFederation(method, setup, train).play(0, ["c0"])
        for task in (1, 1, 2, 2):
            played.play(task, ["c1"])
        return played.accuracy(test[:1])

    assert accuracy() > 0.93
    assert accuracy(replay_scope="own") < 0.2


def test_a_returning_label_keeps_its_earlier_domains():
    setup, train, test = split_digits("domain")
    assert ToyFederation(FedCIL(5), setup, train, clients=1).run().accuracy(test) > 0.93


def test_a_generator_is_its_clients_own_and_is_frozen_once_its_task_is_over():
    played = federation().play(0)
    early = played.stored["0 c0"]
    last = played.play(0).stored["0 c0"]
    assert not same(early, last)
    assert same(State(under("start", early.arrays)), State(under("start", last.arrays)))
    sent = played.updates[-2].state.arrays
    assert same(last, State({name: a for name, a in sent.items() if "critic" not in name}))
    played.play(1).play(2)
    assert same(last, played.stored["0 c0"]) and len(played.stored) == 6


def test_clients_get_samples_of_every_class_and_nobodys_generator():
    shared = federation().run(1).job("c0", 2).shared
    assert {name.partition(".")[0] for name in shared.arrays} == {"critic", "replay"}
    assert np.bincount(shared.arrays["replay.labels"]).tolist() == [8] * 6


def test_reuse_sets_how_many_samples_clients_get():
    played = federation(replace(METHOD, local_steps=10, replay_reuse=2)).play(0)
    assert len(played.job("c0", 0).shared.arrays["replay.labels"]) == 10 * 8 // 2


def first_batch(played, task):
    work = played.method.client_work(played.setup, played.job("c0", task))
    return work, work.plan.batch(itemgetter(0))


def test_replayed_samples_teach_their_class_but_never_count_as_real():
    played = federation().play(0)
    _, batch = first_batch(played, 1)
    fake, real, replayed = slice(0, 8), slice(8, 16), slice(16, 24)
    assert set(batch.y[fake].tolist()) | set(batch.y[real].tolist()) == {2, 3}
    assert set(batch.y[replayed].tolist()) == {0, 1}
    assert (batch.source_weight[replayed] == 0).all() and (batch.class_weight[replayed] > 0).all()
    sent = under("replay", played.server.arrays)
    for x, y in zip(batch.x[real].numpy(), batch.y[replayed], strict=True):
        assert (sent["samples"][sent["labels"] == int(y)] == x).all(1).any()


def test_a_generator_begins_as_its_mixture_and_leaves_constant_columns_alone():
    played = federation(replace(METHOD, local_steps=30, learning_rate=0.01))
    x = torch.randn(80, 5, generator=torch.Generator().manual_seed(0))
    played.tasks[0] = x.index_fill(1, torch.tensor(0), 7.0), torch.arange(80) % 2
    work, batch = first_batch(played, 0)
    trainer = played.method.recipe(played.setup).trainer()
    assert torch.equal(trainer.fakes(batch), batch.starts[:, 0])
    for step in range(len(work.plan)):
        trainer.step(work.plan.batch(itemgetter(step)))
    moved = (trainer.fakes(batch) - batch.starts[:, 0]).abs().amax(0)
    assert moved[0] == 0 and (moved[1:] > 1e-3).all()


def test_without_adversarial_steps_only_the_mixture_and_classifier_are_sent():
    played = federation(replace(METHOD, adversarial=False)).run(1)
    names = {name.partition(".")[0] for name in played.updates[-1].state.arrays}
    assert names == {"counts", "start", "critic"}
    for options in ({"components": 0}, {"generators": "averaged"}):
        with pytest.raises(UserError, match=r"method\.components"):
            federation(replace(METHOD, adversarial=False, **options))


def test_a_task_whose_data_changes_is_fitted_again():
    played = federation().play(0)
    played.tasks[0] = tuple(tensor[4:] for tensor in played.tasks[0])
    assert played.play(0).stored["0 c0"].arrays["start.counts"].tolist() == [4, 6]
    assert Archive.of(State(under("archive", played.server.arrays))).shares.sum() == 2


@pytest.mark.parametrize("model", ["mlp", "batch_norm", "lenet"])
@pytest.mark.parametrize(
    "options", [{}, {"align": True}, {"components": 0, "align": True}], ids=str
)
def test_its_states_survive_the_disk(model, options):
    method = replace(METHOD, **options)
    first, second = (federation(method, model, carry=c).run() for c in (through_disk, lambda s: s))
    assert same(first.server, second.server)


def archive_of(count, classes=10):
    archive = Archive()
    for number in range(count):
        pair = [number % classes, (number + 1) % classes]
        archive = archive.with_generator(f"1 c{number}", pair, np.array([1, 3]))
    return archive


def test_every_task_counts_alike_in_its_own_mix_of_classes():
    archive = Archive().with_generator("1 a", [0, 1], np.array([900, 100]))
    archive = archive.with_generator("1 b", [1, 2], np.array([1, 1]))
    labels = archive.draw_labels(20_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(labels) / 20_000, [0.45, 0.3, 0.25], atol=0.01)


def test_a_round_reads_a_bounded_number_of_generators_that_cover_every_class():
    archive, rng, seen = archive_of(300), np.random.default_rng(0), set()
    for _ in range(200):
        consulted = archive.choose_generators(16, rng)
        assert len(set(consulted.numbers)) == 16 and len(set(consulted.labels)) == 10
        seen.update(consulted.numbers)
    assert len(seen) == 300
    fewest = archive.choose_generators(1, rng)
    assert len(set(fewest.labels)) == 10 >= len(set(fewest.numbers))


def test_the_server_reads_no_more_however_many_clients_it_has(monkeypatch):
    played = federation(replace(METHOD, consulted=4, server_steps=20), clients=12).play(0).play(1)
    read, get = [], played.get
    monkeypatch.setattr(played, "get", lambda key: read.append(key) or get(key))
    played.play(2, ["c0"])
    assert len(played.stored) == 25 and 3 <= len(read) <= 6


def test_samples_come_back_in_the_order_of_their_labels_from_generators_that_have_them():
    archive, labels = archive_of(7, 5), np.random.default_rng(0).integers(5, size=200)
    memory = {f"1 c{n}": {n % 5, (n + 1) % 5} for n in range(7)}

    def generate(classes, asked):
        assert set(asked) <= classes
        return torch.from_numpy(asked)

    made = archive.sample(memory, labels, generate, np.random.default_rng(0))
    assert made.tolist() == labels.tolist()


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("counts", lambda a: a + 1, "do not add up"),
        ("counts", lambda a: a + np.array([-7, 7]), "do not add up"),
        ("counts", lambda a: a + np.array([-6, 6]), "does not describe"),
        ("start.labels", lambda a: a + 4, "does not describe"),
        ("start.labels", lambda a: a[::-1], "does not describe"),
        ("start.labels", lambda a: a[:0], "start"),
        ("start.labels", lambda a: a[0], "start"),
        ("start.counts", lambda a: a + np.array([-6, 6]), "does not describe"),
        ("start.axes", lambda a: a[:, :2], "start.axes"),
        ("start.means", lambda a: a + np.float32(1e20), "beyond"),
        ("generator.gain", lambda a: a + np.float32(1e30), "beyond"),
        ("start.rests", None, "missing array"),
    ],
)
def test_a_generator_that_would_spoil_the_archive_is_rejected(name, change, said):
    played = federation().play(0)
    arrays = dict(played.updates[0].state.arrays)
    old = arrays.pop(name)
    arrays |= {name: np.asarray(change(old))} if change else {}
    update = replace(played.updates[0], state=read_only(State(arrays)))
    with pytest.raises(BadUpdate, match=said):
        METHOD.check_update(played.setup, played.server, update)


def test_an_overflow_that_slips_into_the_archive_leaves_later_rounds_finite():
    played = federation().play(0)
    arrays = played.stored["0 c0"].arrays
    played.stored["0 c0"] = State(arrays | {"generator.gain": np.float32([np.inf])})
    assert first_non_finite(played.play(1).play(1).server.arrays) is None


def test_large_samples_are_drawn_once_and_used_again():
    batches = []

    @dataclass(frozen=True)
    class Watched(Mlp):
        def backbone(self, spec):
            network, features = super().backbone(spec)
            network.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0]))
            return network, features

    # Two of the server's batches, of 4,096 samples each, are all that it holds at once.
    setup = replace(toy(kind="class")[0], spec=Spec("vector", (2048,)), architecture=Watched(2, 1))
    method = FedCIL(local_steps=1, server_steps=7, batch_size=1024, adversarial=False)
    task = torch.randn(24, 2048, generator=torch.Generator().manual_seed(0)), torch.arange(24) % 2
    ToyFederation(method, setup, [task], clients=1).play(0)
    on_server = [x for x in batches if len(x) == 4096]
    assert len(on_server) == 7 and len({x.data_ptr() for x in on_server}) == 2


@pytest.mark.parametrize("adversarial", [True, False])
def test_the_loop_that_a_graph_captures_equals_eager_steps(adversarial):
    played = federation(replace(METHOD, adversarial=adversarial)).play(0)
    recipe, (work, _) = played.method.recipe(played.setup), first_batch(played, 1)
    [fixed] = loops.LoopPool(loops.FixedLoop, lambda: None).run(recipe, [work])
    assert same(State(fixed), State(loops.run_eagerly(recipe, work)))


@needs_gpu
def test_it_learns_on_cuda():
    setup, train, test = split_digits("class")
    train, test = ([(x.cuda(), y.cuda()) for x, y in tasks] for tasks in (train, test))
    played = ToyFederation(FedCIL(5), replace(setup, device=torch.device("cuda")), train).run()
    x, y = test[0]
    assert (played.predictor()(x, 0).argmax(1) == y).float().mean() > 0.9
