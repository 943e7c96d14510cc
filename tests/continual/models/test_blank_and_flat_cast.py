import copy

import pytest
import torch
from torch import nn

from continual.data.types import Spec
from continual.methods.base import CPU, Setup
from continual.methods.fedcil.acgan import blank_network, to_device
from continual.models.base import Architecture, Classifier
from continual.models.blank import blank
from continual.models.cnn import Cnn
from continual.models.flat_cast import FlatCast
from continual.models.lenet import LeNet5
from continual.models.mlp import Mlp
from continual.models.resnet import ResNet18
from continual.models.vgg import Vgg
from continual.runtime.seeding import seeded_layers

SPEC = Spec("image", (3, 16, 16))
SMALL = [Mlp(7, 1), Cnn((3, 8), 5, (8, 5), True), LeNet5((2, 3), (8, 8)), Vgg((3, 4), 5)]


def part_of(architecture, part):
    """What builds it, and a batch for it."""
    rng = torch.Generator().manual_seed(0)
    if part == "critic":
        return lambda: Classifier(architecture, SPEC, 3), torch.randn(4, *SPEC.shape, generator=rng)
    return lambda: architecture.generator(SPEC, 6), torch.randn(4, 6, generator=rng)


@pytest.mark.parametrize("part", ["critic", "generator"])
@pytest.mark.parametrize(
    "architecture", [*SMALL, pytest.param(ResNet18(), marks=pytest.mark.slow)], ids=repr
)
def test_a_blank_network_draws_nothing_and_is_whole_once_loaded(architecture, part):
    build, x = part_of(architecture, part)
    usual, before = build(), torch.get_rng_state()
    network = blank(build, CPU)
    assert torch.equal(torch.get_rng_state(), before)
    for tensor in (*network.parameters(), *network.buffers()):
        tensor.detach().fill_(7)
    network.load_state_dict(usual.state_dict())
    assert torch.equal(network(x), usual(x))


def test_a_users_network_keeps_random_numbers_that_are_not_weights():
    class Projected(Architecture):
        def backbone(self, spec):
            layer = nn.Linear(2, 2)
            layer.register_buffer("fixed", nn.init.normal_(torch.zeros(5)), persistent=False)
            return layer, 2

    setup = Setup(SPEC, 2, Projected())
    with seeded_layers(setup.seed, "model"):
        usual, _ = Projected().backbone(SPEC)
    assert torch.equal(
        blank_network(setup, lambda: Projected().backbone(SPEC)[0]).fixed, usual.fixed
    )


@pytest.mark.parametrize("part", ["critic", "generator"])
@pytest.mark.parametrize("architecture", SMALL, ids=repr)
def test_one_cast_learns_what_autocast_learns(architecture, part):
    build, x = part_of(architecture, part)
    with seeded_layers(0):
        usual = to_device(build(), Setup(SPEC, 3, architecture))
    before, network = copy.deepcopy(usual.state_dict()), copy.deepcopy(usual)
    for each in (usual, FlatCast(network)):
        with torch.autocast("cpu", torch.bfloat16):
            loss = (each(x).float() - 1).square().mean()
        parameters = list(each.parameters())
        with torch.no_grad():
            for parameter, slope in zip(
                parameters, torch.autograd.grad(loss, parameters), strict=True
            ):
                parameter -= slope
    for name, after in usual.state_dict().items():
        moved = (after - before[name]).float().norm()
        assert (network.state_dict()[name] - after).float().norm() <= 0.02 * moved, name


def test_an_odd_weight_leaves_the_round_ones_aligned():
    network = nn.Sequential(nn.Linear(3, 1), nn.Linear(1, 8), nn.Conv2d(8, 16, 4))
    FlatCast(network)
    offsets = [p.storage_offset() for p in network.parameters() if p.numel() % 8 == 0]
    assert len(set(offsets)) == 4 and not any(offset % 8 for offset in offsets)
