"""A class that comes after the model was built gets room, under every method."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch import nn
from toy_federation import ToyFederation, read_only, same, through_disk, toy

from continual.data.types import Spec
from continual.methods.alone import Alone
from continual.methods.base import Setup
from continual.methods.classifier import new_classifier
from continual.methods.ewc import Ewc, FedAvgEwc
from continual.methods.experience_replay import FedAvgEr
from continual.methods.fedavg import FedAvg, FineTuning
from continual.methods.fedcil import FedCIL
from continual.methods.fedprox import FedProx
from continual.methods.fedweit import FedWeit
from continual.methods.frozen import Frozen
from continual.methods.gem import FedAvgGem, Gem
from continual.methods.gradient import GradientMethod
from continual.methods.joint import Joint
from continual.methods.lwf import FedAvgLwf
from continual.methods.majority import Majority
from continual.methods.network import Network
from continual.methods.qfedavg import QFedAvg
from continual.models.auto import Auto
from continual.models.cnn import Cnn
from continual.models.lenet import LeNet5
from continual.models.lstm import Lstm
from continual.models.mlp import Mlp
from continual.models.resnet import ResNet18
from continual.models.vgg import Vgg
from continual.runtime.storage import StateStore, Writer
from continual.state import State, to_array, under
from faircfl import Ccvr, Target
from faircfl.core.errors import UserError

SETUP = Setup(Spec("vector", (6,)), 3, Mlp(width=16, depth=1))
STEPS = {"local_steps": 10, "batch_size": 16, "learning_rate": 0.03}
GAN = FedCIL(local_steps=8, server_steps=8, batch_size=16, learning_rate=0.02)
METHODS = {
    "fine_tuning": FineTuning(**STEPS),
    "fedavg": FedAvg(**STEPS),
    "ditto": FedAvg(**STEPS, ditto=0.1),
    "fedprox": FedProx(**STEPS),
    "qfedavg": QFedAvg(10, 16, learning_rate=0.5, q=0.01),
    "ewc": Ewc(**STEPS, strength=1, fisher_samples=4),
    "fedavg_ewc": FedAvgEwc(**STEPS, strength=1, fisher_samples=4),
    "gem": Gem(**STEPS),
    "fedavg_gem": FedAvgGem(**STEPS),
    "fedavg_lwf": FedAvgLwf(**STEPS),
    "fedavg_er": FedAvgEr(**STEPS),
    "fedweit": FedWeit(**STEPS),
    "ccvr": Ccvr(**STEPS, calibration_steps=10),
    "target": Target(**STEPS, distillation=1, synthetic_samples=16, inversion_steps=2),
    "joint": Joint(epochs=10, learning_rate=0.05),
    "majority": Majority(),
    "frozen": Frozen(),
    "kept": GAN,
    "kept_without_mixtures": replace(GAN, components=0, align=True, averaging=0.3),
    "kept_with_least_noise": replace(GAN, noise=7),
    "averaged": replace(GAN, generators="averaged", averaging=0.3),
    "averaged_with_least_noise": replace(GAN, generators="averaged", noise=7),
    "unfederated": replace(GAN, federate=False),
}
ALONE = ["fedavg_ewc", "fedweit", "joint", "frozen", "kept_with_least_noise"]


def blobs(counts):
    """Return so many samples of each class, which lies far out along the axis of its number."""
    y = torch.repeat_interleave(torch.tensor(list(counts)), torch.tensor(list(counts.values())))
    noise = torch.randn(len(y), 6, generator=torch.Generator().manual_seed(len(y)))
    return 3 * torch.eye(6)[y] + 0.3 * noise, y


# Tasks count from 1, so the first here is never trained on. Class 4 is the commonest in the end, so
# that even `majority` must learn it.
TASKS = [blobs(counts) for counts in ({0: 8}, {0: 24, 1: 24}, {1: 24, 2: 24}, {3: 24, 4: 56})]


def widen(played, capacity):
    """Raise the federation's capacity, as the server does between two rounds."""
    before, stored = played.setup.capacity, dict(played.stored)
    played.setup = replace(played.setup, capacity=capacity)
    played.server = played.carry(played.method.widened(played.setup, played.server, played, before))
    assert all(state is stored[key] for key, state in played.stored.items())
    return played


def begun(method, carry=read_only):
    """Return a federation in the middle of its second task, with no room for the third."""
    return ToyFederation(method, SETUP, TASKS, carry=carry).play(1).play(2)


def finished(played):
    """Widen twice, so that the two clients' states are of different ages, and play on."""
    widen(played, 4).play(2, ["c0"])
    return widen(played, 5).play(3).play(3).play(3)


@pytest.fixture
def store(tmp_path):
    return lambda name: StateStore(tmp_path / name, Writer())


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("name", [*METHODS, *(f"alone {name}" for name in ALONE)])
def test_a_new_class_changes_no_score_and_is_then_learnt(name, store):
    def method(folder):
        inner = METHODS[name.split()[-1]]
        return Alone(inner, store(folder)) if name.startswith("alone") else inner

    played = begun(method("first"))
    before = played.scores()
    after = widen(played, 4).scores()
    assert after.shape == (len(before), 4)
    torch.testing.assert_close(after[:, :3], before)

    widen(played.play(2, ["c0"]), 5).play(3).play(3).play(3)
    assert torch.equal(played.scores(), finished(begun(method("again"), through_disk)).scores())
    x, y = TASKS[3]
    for client in played.states:
        answers = played.predictor(client)(x, 3).argmax(1)
        if name.endswith("frozen"):
            assert torch.equal(answers, before[-len(y) :].argmax(1))
        elif name == "majority":
            assert (answers == 4).all()
        else:
            assert (answers == y).float().mean() > 0.9


@pytest.mark.parametrize("name", [name for name in METHODS if name.startswith(("kept", "aver"))])
def test_generators_from_before_a_new_class_still_make_their_classes(name):
    method = replace(METHODS[name], local_steps=40, server_steps=40, learning_rate=0.01)
    played = ToyFederation(method, SETUP, TASKS, clients=1).play(1).play(1)
    widen(played, 5).play(3).play(3)
    made = method.illustrate(played.setup, played.server, 20)
    assert {label: samples.mean(0).argmax() for label, samples in made.items()} == {
        label: label for label in (0, 1, 3, 4)
    }
    assert played.accuracy(TASKS[:2]) > 0.9


def test_a_site_can_be_withdrawn_from_an_archive_of_several_ages(monkeypatch):
    monkeypatch.setattr("continual.methods.fedcil.kept.PASSES_AFRESH", 1)
    played = finished(begun(METHODS["kept_with_least_noise"]))
    played.server = played.method.without(played.setup, played.server, played, "c0", ()).server
    assert played.play(3, ["c1"]).accuracy(TASKS) > 0.9


def assert_same_by_name(old, new):
    """Check that two flat vectors, for 3 and for 5 classes, differ only by zeros for the new."""
    narrow = Network(SETUP).named(torch.as_tensor(old))
    wide = Network(replace(SETUP, capacity=5)).named(torch.as_tensor(new))
    assert narrow["head.bias"].any()
    for name, weights in narrow.items():
        assert torch.equal(wide[name][: len(weights)], weights)
        assert not wide[name][len(weights) :].any()


def test_ewc_holds_the_same_weights_as_before_and_none_of_the_new():
    played = begun(METHODS["fedavg_ewc"])
    old = under("earlier", played.states["c0"].arrays)
    new = under("earlier", widen(played, 5).play(2).states["c0"].arrays)
    for name in ("fisher", "anchor"):
        assert_same_by_name(old[name].copy(), new[name].copy())


def dense(arrays, capacity):
    vector = np.zeros(len(Network(replace(SETUP, capacity=capacity)).initial_weights), np.float32)
    vector[arrays["0.indices"]] = arrays["0.values"]
    return vector


def test_fedweits_knowledge_keeps_its_place_on_the_server_and_on_a_client():
    method = FedWeit(**STEPS, sparsity=0, adaptive_share=1)
    played = ToyFederation(method, SETUP, TASKS).play(1, ["c0"]).play(1, ["c1"])
    old = dense(played.job("c1", 2).instructions.arrays, 3)
    widen(widen(played, 4), 5)
    assert_same_by_name(old, dense(played.job("c1", 2).instructions.arrays, 5))
    held = under("task.1.knowledge", played.play(1, ["c1"]).states["c1"].arrays)
    assert_same_by_name(old, dense(held, 5))
    # What is sent afterwards has the new places already.
    sent = under("adaptive", played.play(1, ["c0"]).updates[-1].state.arrays)
    assert same(State(under("0", played.job("c1", 2).instructions.arrays)), State(sent))


IMAGE = Spec("image", (1, 12, 12))


@pytest.mark.parametrize(
    ("model", "spec"),
    [
        (Auto(), IMAGE),
        (Cnn((4,), 8, (4, 4), refine=True), IMAGE),
        (LeNet5((2, 3), (8, 8)), IMAGE),
        (Vgg((2, 2), 8), IMAGE),
        (ResNet18("large"), IMAGE),
        (Lstm(4, 6), Spec("tokens", (7,), vocabulary=30)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_model_gets_room(model, spec):
    is_text = spec.kind == "tokens"
    method = FedAvg() if is_text else FedCIL()
    x = toy("lstm")[1][0][0] if is_text else torch.linspace(-1, 1, 288).view(2, *spec.shape)
    played = ToyFederation(method, Setup(spec, 2, model), [(x, None)])
    before = played.scores()
    torch.testing.assert_close(widen(played, 3).scores()[:, :2], before)


@dataclass(frozen=True)
class Squared(Mlp):
    """Two of this generator's axes follow its number of inputs."""

    def generator(self, spec, noise):
        return nn.Sequential(nn.Linear(noise, noise), nn.Linear(noise, spec.shape[0]))


@dataclass(frozen=True)
class Normalised(Mlp):
    """This generator's weights fit, but what it makes depends on its number of inputs."""

    def generator(self, spec, noise):
        norm = nn.LayerNorm(noise, elementwise_affine=False)
        return nn.Sequential(norm, nn.Linear(noise, spec.shape[0]))


@pytest.mark.parametrize("model", [Squared(), Normalised()], ids=str)
def test_a_users_generator_that_cannot_grow_is_refused(model, store):
    for method in (GAN, Alone(GAN, store("alone"))):
        played = ToyFederation(method, replace(SETUP, architecture=model), TASKS)
        with pytest.raises(UserError, match=f"generator of {type(model).__name__} cannot"):
            widen(played, 4)


@dataclass(frozen=True)
class Anchored(GradientMethod):
    """This user's method keeps a flat vector, and reads it as it is."""

    def remember(self, setup, job, network, weights):
        return State({"anchor": to_array(weights)})

    def steering(self, setup, job, network):
        if not job.state.arrays:
            return super().steering(setup, job, network)
        anchor = network.tensor(self.read(job.state.arrays["anchor"], network))
        return lambda weights, gradient: gradient + 0.01 * (weights.detach() - anchor)

    def read(self, anchor, network):
        return anchor


@dataclass(frozen=True)
class AnchoredAndGrowing(Anchored):
    def read(self, anchor, network):
        return network.widened(anchor)


def test_a_users_method_grows_unless_what_its_clients_keep_would_not_fit():
    played = finished(begun(AnchoredAndGrowing(**STEPS)))
    assert (played.predictor()(TASKS[3][0], 3).argmax(1) == TASKS[3][1]).all()
    with pytest.raises(UserError, match="Anchored keeps something that was made for 3 classes"):
        widen(begun(Anchored(**STEPS)), 4)


def test_a_users_method_that_made_up_samples_upset_is_not_refused():
    @dataclass(frozen=True)
    class ByName(GradientMethod):
        def loss(self, model, x, y, context):
            return {"c0": 1, "c1": 2}[context.job.client] * super().loss(model, x, y, context)

    assert finished(begun(ByName(**STEPS))).scores().shape[1] == 5


def test_a_users_array_on_the_server_grows_only_along_an_axis_of_classes():
    @dataclass(frozen=True)
    class WithExtra(GradientMethod):
        is_flat: bool = False

        def initial(self, setup):
            flat = sum(weights.numel() for weights in new_classifier(setup).parameters())
            extra = np.full(flat if self.is_flat else (3, setup.capacity), setup.capacity)
            return State(super().initial(setup).arrays | {"extra": extra})

    played = widen(ToyFederation(WithExtra(), SETUP, TASKS), 4)
    assert played.server.arrays["extra"].tolist() == [[3, 3, 3, 4]] * 3
    with pytest.raises(UserError, match="array 'extra'"):
        widen(ToyFederation(WithExtra(is_flat=True), SETUP, TASKS), 4)


def test_alone_ends_a_task_as_its_method_does_and_asks_it_to_keep_no_parts(store):
    seen = set()

    @dataclass(frozen=True)
    class Watched(Majority):
        learns_in_one_turn = True

        def aggregate(self, setup, *others):
            seen.add((setup.real_sites, setup.natural_tasks))
            return super().aggregate(setup, *others)

    method = Alone(Watched(), store("alone"))
    ToyFederation(method, replace(SETUP, real_sites=True, natural_tasks=True), TASKS).play(1)
    assert seen == {(False, False)}
    assert method.learns_in_one_turn and not Alone(Majority()).learns_in_one_turn
