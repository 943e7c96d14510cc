from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as ReferenceRidge
from toy_federation import Memory

from continual.data.encoders.edges import straightened
from continual.data.types import Spec
from continual.methods.base import BadUpdate, Job, Setup, Update
from continual.methods.class_weights import class_weights
from continual.methods.ridge import Ridge
from continual.methods.ridge.features import KernelFeatures
from continual.models.mlp import Mlp
from continual.state import State

SETUP = Setup(Spec("vector", (5,), scaled=(0, 1, 2, 3, 4)), 4, Mlp())
METHOD = Ridge(features=40, penalty=0.1, balance=0.0, lift=0.0)
RNG = torch.Generator().manual_seed(0)
SHARES = [
    (c, torch.randn(30, 5, generator=RNG), torch.tensor(c).repeat(15))
    for c in [(0, 1), (2, 3), (1, 2)]
]


def update_of(number, server):
    classes, x, y = SHARES[number]
    instructions = METHOD.instructions(SETUP, server, Memory(), str(number), 1)
    job = Job(str(number), 1, 1, x, y, classes, (), State(), instructions, State())
    return Update(str(number), 1, classes, 30, METHOD.train(SETUP, job).update)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (0, 0, 1, 2, 1)])
def test_it_equals_joint_training_in_any_order_however_often_a_client_is_picked(order):
    server, memory = METHOD.initial(SETUP), Memory()
    for number in order:
        update = update_of(number, server)
        METHOD.check_update(SETUP, server, update)
        server = METHOD.aggregate(SETUP, server, memory, [update], 1)
    x, y = (torch.cat([share[part] for share in SHARES]) for part in (1, 2))
    features = (
        KernelFeatures(SETUP.spec, SETUP.seed, SETUP.device, 40, METHOD.sharpness, True, True)(x)
        .double()
        .numpy()
    )
    joint = ReferenceRidge(0.1, fit_intercept=False).fit(features, np.eye(4)[y])
    np.testing.assert_allclose(server.arrays["weights"], joint.coef_.T, atol=1e-4)


def test_a_full_lift_gives_every_class_a_mean_score_of_one_on_its_own_samples():
    server = METHOD.initial(SETUP)
    updates = [update_of(number, server) for number in range(3)]
    x, y = (torch.cat([share[part] for share in SHARES]) for part in (1, 2))

    def own_scores(method):
        model = method.aggregate(SETUP, server, Memory(), updates, 1)
        scores = method.predictor(SETUP, model, State())(method.encode(SETUP, x), 1)
        return [scores[y == label, label].mean().item() for label in range(4)]

    assert max(own_scores(METHOD)) < 0.7
    assert own_scores(replace(METHOD, lift=1.0)) == pytest.approx([1] * 4, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "factor"), [("products", -1), ("products", 9), ("totals", 99), ("counts", 2)]
)
def test_impossible_sums_are_rejected(name, factor):
    server = METHOD.initial(SETUP)
    update = update_of(0, server)
    arrays = update.state.arrays | {name: update.state.arrays[name] * factor}
    with pytest.raises(BadUpdate):
        METHOD.check_update(SETUP, server, replace(update, state=State(arrays)))


def test_the_features_approximate_a_gaussian_kernel():
    x = SHARES[0][1][:6]
    features = KernelFeatures(SETUP.spec, SETUP.seed, SETUP.device, 15000, 0.7, True, True)(x)
    kernel = torch.exp(-0.7 * torch.cdist(x, x) ** 2 / 10)
    torch.testing.assert_close(2 * features @ features.T, kernel, atol=0.04, rtol=0)


def test_a_slanted_stroke_becomes_upright_and_a_blank_image_stays_blank():
    images = -torch.ones(2, 1, 21, 21)
    for row in range(4, 15):
        images[0, 0, row, row - 2] = 1
    stroke, blank = straightened(images)[:, 0] + 1
    assert stroke[:, 10].sum() / stroke.sum() > 0.99
    assert not blank.any()


def test_class_weights_worked_on_paper():
    # Tasks of 40 and 100 samples: the classes collect 1/40, 1/40 + 1/100 and 1/100.
    weights = class_weights([[0, 1], [1, 2]], np.array([10, 30, 70, 0]))
    np.testing.assert_allclose(weights, [75 / 70, 105 / 70, 30 / 70, 1])
