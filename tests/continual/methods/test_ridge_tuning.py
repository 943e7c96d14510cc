"""Ridge's own choices, its personal heads and its equalising, against direct computation."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import torch
from sklearn.linear_model import Ridge as ReferenceRidge
from toy_federation import Memory, same, through_disk

from continual.data.types import Spec
from continual.methods.base import BadUpdate, Job, Setup, Update
from continual.methods.ridge import Ridge, TunedRidge
from continual.methods.ridge.equalising import group_sums_template
from continual.methods.ridge.personal import PENALTIES, OwnSums, Shared
from continual.methods.ridge.tuning import best_fit, fit
from continual.models.mlp import Mlp
from continual.state import State
from faircfl.core.errors import UserError

SETUP = Setup(Spec("vector", (2,), scaled=(0, 1)), 2, Mlp(), grouped=True)
METHOD = TunedRidge(features=400, balance=0.0, lift=0.0)


def samples(rule, count=600, seed=0, noise=0.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 2)).astype(np.float32)
    y = rule(x) + noise * rng.normal(size=count) > 0
    return torch.from_numpy(x), torch.from_numpy(y).long()


class Federation:
    def __init__(self, method=METHOD):
        self.method, self.server = method, method.initial(SETUP)
        self.memory, self.states = Memory(), {}

    def update(self, client, x, y, task=1, groups=None):
        told = self.method.instructions(SETUP, self.server, self.memory, client, task)
        own = self.states.get(client, State())
        job = Job(client, 1, task, x, y, (0, 1), (), State(), told, own, groups)
        trained = self.method.train(SETUP, job)
        sent, kept = through_disk(trained.update), through_disk(trained.state)
        self.states[client] = kept
        return Update(client, task, (0, 1), len(y), sent)

    def turn(self, *arguments, **options):
        update = self.update(*arguments, **options)
        self.method.check_update(SETUP, self.server, update)
        self.server = through_disk(
            self.method.aggregate(SETUP, self.server, self.memory, [update], 1)
        )
        return self

    def scores(self, x, client=None):
        model, own = self.method.release(self.server), self.states.get(client, State())
        return self.method.predictor(SETUP, model, own)(self.method.encode(SETUP, x), 0)

    def accuracy(self, x, y, client=None):
        return (self.scores(x, client).argmax(1) == y).float().mean().item()

    @property
    def fit(self):
        return self.server.values["fit"]


def straight(x):
    return x[:, 0]


def wavy(x):
    return np.sin(4 * x[:, 0]) * np.sin(4 * x[:, 1])


def test_the_error_is_generalised_cross_validation_of_scikit_learns_fit():
    rng = np.random.default_rng(0)
    phi, labels = rng.normal(size=(50, 8)), np.eye(3)[rng.integers(3, size=50)]
    found = fit(np.triu(phi.T @ phi), phi.T @ labels, 50, 4.0)
    reference = ReferenceRidge(4.0, fit_intercept=False).fit(phi, labels)
    np.testing.assert_allclose(found.weights, reference.coef_.T)
    leverage = np.trace(phi @ np.linalg.solve(phi.T @ phi + 4 * np.eye(8), phi.T)) / 50
    residual = np.square(labels - reference.predict(phi)).sum() / 50
    assert (found.leverage, found.error) == pytest.approx(
        (leverage, residual / (1 - leverage) ** 2)
    )


def test_noise_gets_a_small_firm_model_and_fine_detail_a_large_one():
    noisy = Federation().turn("a", *samples(straight, noise=3))
    fine = Federation().turn("a", *samples(wavy, 3000))
    assert noisy.fit["size"] <= 69 < 200 < fine.fit["size"]
    assert noisy.fit["penalty"] > 10 * fine.fit["penalty"]
    assert not noisy.server.arrays["weights"][69:].any()
    assert fine.accuracy(*samples(wavy, seed=1)) > 0.85
    # The defaults that suit handwriting do worse on both.
    fixed = replace(METHOD, penalty=0.003, sharpness=0.7)
    assert Federation(fixed).turn("a", *samples(wavy, 3000)).accuracy(*samples(wavy, seed=1)) < 0.7
    test = samples(straight, 4000, seed=1)
    assert noisy.accuracy(*test) > Federation(fixed).turn(
        "a", *samples(straight, noise=3)
    ).accuracy(*test)
    assert f"{fine.fit['size']} features, with a sharpness" in METHOD.choices_made(
        SETUP, fine.server
    )


def test_the_choice_does_not_depend_on_the_order_of_arrival():
    parts = {str(seed): samples(wavy, 300, seed) for seed in range(3)}
    first, second = Federation(), Federation()
    for one, other in zip("012", "201", strict=True):
        first.turn(one, *parts[one]), second.turn(other, *parts[other])
    assert same(first.server, second.server)


def test_plain_ridge_has_a_fixed_kernel_and_trains_on_a_subclasss_features():
    class Mirrored(Ridge):
        def encode(self, setup, x):
            return super().encode(setup, x).flip(1)

    method = Mirrored(64)
    assert (method.penalty, method.sharpness) == (0.003, 0.7)
    assert Federation(method).turn("a", *samples(straight)).accuracy(*samples(straight)) > 0.95


def test_an_empty_cell_is_told_from_a_value_near_the_mean():
    x, y = samples(straight, seed=1)
    x[:, 1] = torch.where(y > 0, 0, 1e-3)
    x[:, 0] = torch.randn(len(y), generator=torch.Generator().manual_seed(0))
    assert Federation().turn("a", x, y).accuracy(x, y) == 1


@pytest.mark.parametrize("count", [1, 2, 5])
def test_outliers_and_very_few_samples_give_acceptable_sums_and_a_finite_model(count):
    method = replace(METHOD, personalise=True)
    x, y = torch.full((count, 2), 10.0), torch.zeros(count, dtype=torch.long)
    assert METHOD.encode(SETUP, x).norm(dim=1).max() <= 1
    assert Federation(method).turn("a", x, y).accuracy(x, y, "a") == 1


def test_sums_that_no_samples_have_raise_the_penalty_until_they_can_be_solved():
    products, _ = scipy.linalg.lapack.dtrttp(np.array([[1.0, 3], [0, 1]]))
    assert best_fit(products, np.full((2, 1), 0.1), 9, [2], None).penalty > 2


def test_an_old_runs_head_is_ridge_on_the_errors_of_all_earlier_tasks():
    rng = np.random.default_rng(0)
    phi, weights = rng.normal(size=(90, 9)).astype(np.float32), 0.1 * rng.normal(size=(9, 2))
    labels = np.eye(2, dtype=np.float32)[(phi[:, 0] > 0).astype(int)]
    chosen, sums = phi[:, [0, 1, 2, 2]], OwnSums.empty(4, 9, 2)
    for rows in np.split(np.arange(90), [2, 40]):
        sums = sums.adding(chosen[rows], phi[rows], labels[rows])
    assert len(sums.spectrum) == 3
    errors, risks = (labels - phi @ weights) / 0.8, {}
    for penalty in PENALTIES:
        model = ReferenceRidge(penalty, fit_intercept=False).fit(chosen.astype(float), errors)
        freedom = np.trace(
            chosen @ np.linalg.solve(chosen.T @ chosen + penalty * np.eye(4), chosen.T)
        )
        risks[np.square(errors - model.predict(chosen)).sum() + 2 * 0.9 * freedom] = model
    assert PENALTIES[0] < risks[min(risks)].alpha < PENALTIES[-1]
    np.testing.assert_allclose(
        sums.added_head(Shared(weights, 0.9, 0.2)), risks[min(risks)].coef_.T, atol=1e-5
    )


def test_an_outvoted_client_gets_its_own_rule_and_keeps_it():
    def contrary(x):
        return -x[:, 0]

    federation = Federation(replace(METHOD, personalise=True))
    federation.turn("odd", *samples(contrary, 200, seed=1))
    kept = federation.states["odd"]
    assert same(federation.turn("odd", *samples(contrary, 200, seed=1)).states["odd"], kept)
    federation.turn("many", *samples(straight, 2000))
    # Its next task lies elsewhere, and says little about the first.
    x, y = samples(straight, 50, seed=2)
    federation.turn("odd", x / 100 + torch.tensor([0, 5]), y, task=2)
    test = samples(contrary, seed=3)
    assert federation.accuracy(*test) < 0.2 and federation.accuracy(*test, "odd") > 0.9
    assert federation.accuracy(*samples(straight, seed=3), "many") > 0.95
    assert torch.equal(federation.scores(x, "never trained"), federation.scores(x))


def test_a_personal_head_sends_nothing_more():
    plain, personal = (Federation(replace(METHOD, personalise=on)) for on in (False, True))
    assert same(*(each.update("a", *samples(wavy)).state for each in (plain, personal)))


def two_groups(count, seed):
    """The second column gives the group away, and one group has the label far more often."""
    x, y = samples(lambda x: x[:, 0] + np.sign(x[:, 1]), count, seed, noise=1)
    return x, y, np.where(x[:, 1] > 0, "f", "m")


def test_equalising_minimises_the_stated_loss():
    method = replace(METHOD, features=20, sharpness=1.0, penalty=0.1, equalise=3.0)
    x, y, groups = two_groups(200, 0)
    groups[:10] = ""
    order = np.argsort(groups == "f", kind="stable")  # the first client lacks a group
    federation = Federation(method)
    for client, rows in zip("ab", np.split(order, [60]), strict=True):
        federation.turn(client, x[rows], y[rows], groups=groups[rows])
    phi, y = method.encode(SETUP, x).double().numpy(), y.numpy()
    gaps = [
        phi[(y == y[row]) & (groups == groups[row])].mean(0)
        - phi[(y == y[row]) & (groups != "")].mean(0)
        for row in range(10, 200)
    ]
    rows, targets = (
        np.vstack([phi, 3**0.5 * np.array(gaps)]),
        np.vstack([np.eye(2)[y], np.zeros((190, 2))]),
    )
    expected = ReferenceRidge(0.1, fit_intercept=False).fit(rows, targets).coef_.T
    np.testing.assert_allclose(federation.server.arrays["weights"], expected, atol=1e-3)


@pytest.mark.parametrize("personalise", [False, True])
def test_equalising_narrows_the_gap_at_a_cost_and_a_personal_head_does_not_undo_it(personalise):
    def gap_and_accuracy(strength):
        federation = Federation(replace(METHOD, equalise=strength, personalise=personalise))
        x, y, groups = two_groups(3000, 0)
        federation.turn("a", x, y, groups=groups)
        x, y, groups = two_groups(8000, 1)
        right, y = (federation.scores(x, "a").argmax(1) == y).numpy(), y.numpy()
        rates = [[right[(y == c) & (groups == g)].mean() for g in "fm"] for c in (0, 1)]
        return np.abs(np.diff(rates)).max(), right.mean()

    (wide, best), (narrow, lower) = gap_and_accuracy(0), gap_and_accuracy(100)
    assert wide > 0.4 and narrow < 0.1
    assert best > lower > 0.65


def test_equalising_needs_groups_and_rejects_impossible_ones():
    method = replace(METHOD, equalise=1.0)
    with pytest.raises(UserError, match=r"needs data\.group"):
        method.initial(replace(SETUP, grouped=False))
    x, y, groups = two_groups(50, 0)
    federation = Federation(method)
    good = federation.update("a", x, y, groups=groups)
    arrays, values = good.state.arrays, good.state.values
    changes = {"groups.counts": (-1, 2), "groups.totals": (99,)}
    states = [State(arrays | {n: arrays[n] * f}, values) for n in changes for f in changes[n]]
    states += [State(arrays, {"names": names}) for names in (None, ["f"], ["f", "f"], [1, 2], "fm")]
    for state in states:
        with pytest.raises(BadUpdate):
            method.check_update(SETUP, federation.server, replace(good, state=state))


def test_too_many_groups_in_one_round_lock_out_only_further_names():
    known = [f"g{number}" for number in range(102)]
    assert group_sums_template(["g7"], known, 4, 2)["counts"].shape == (1, 2)
    with pytest.raises(BadUpdate):
        group_sums_template(["new"], known, 4, 2)
