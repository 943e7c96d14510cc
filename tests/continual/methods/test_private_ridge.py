"""These tests play the private ridge's two halves on small made-up tasks."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from private_releases import LAYOUT, NEARLY_EXACT, RHO, SCHEMA, SPECS, random_inputs, release
from ridge_federation import SETUP, RidgeFederation, rows
from toy_federation import through_disk

from continual.data.scaling import prepare_inputs
from continual.data.schema.statement import ColumnSchema
from continual.data.tables.raw import table_spec
from continual.data.types import Scaling, Spec
from continual.methods.base import BadUpdate, Job, Update
from continual.methods.fedavg import FedAvg
from continual.methods.ridge import Ridge, TunedRidge
from continual.privacy.noise import SeededNoise
from continual.runtime.seeding import numpy_generator
from continual.state import State
from faircfl.core.errors import UserError

SHARED, PERSONAL = TunedRidge().with_privacy(), TunedRidge(personalise=True).with_privacy()


class PrivateFederation(RidgeFederation):
    """Its clients fit their personal heads to real rows, and train on noisy sums."""

    def __init__(self, method=SHARED, setup=SETUP, rho=RHO):
        super().__init__(method, setup)
        self.rho = rho

    def update(self, client, task, x, y, corrects=False):
        method, setup = self.method, self.setup
        noise = SeededNoise(numpy_generator(0, client, task))
        sums = release(setup.spec, x, y, setup.capacity, self.rho, noise=noise)
        instruct = method.instructions_to_correct if corrects else method.instructions
        told = instruct(setup, self.server, self, client, task)
        real = (torch.from_numpy(x), torch.from_numpy(y), sums.held)
        job = Job(client, 1, task, *real, (), State(), told, State(), corrects=corrects)
        if method.fits_exact_rows:
            own = method.fit_personal(setup, replace(job, state=self.states.get(client, State())))
            self.states[client] = through_disk(own)
        trained = method.train(setup, replace(job, x=job.x[:0], y=job.y[:0], sums=sums))
        sent = through_disk(trained.update)
        return Update(client, task, sums.held, sums.samples, sent, corrects=corrects)

    def accuracy(self, x, y, client=None):
        model, own = self.method.release(self.server), self.states.get(client, State())
        predict = self.method.predictor(self.setup, model, own)
        scores = predict(self.method.encode(self.setup, torch.from_numpy(x)), 1)
        return (scores.argmax(1).numpy() == y).mean()


def sites(count=4, size=400):
    return {(f"site {number}", 1): rows(number, size) for number in range(count)}


def flipped(task):
    return task[0], 1 - task[1]


def test_only_plain_ridge_is_replaced_under_privacy():
    @dataclass(frozen=True)
    class Own(Ridge):
        def train(self, setup, job):
            return super().train(setup, job)

    assert Ridge().with_privacy().learns_from_sums
    assert (SHARED.fits_exact_rows, PERSONAL.fits_exact_rows) == (False, True)
    for method in (Own(), FedAvg()):
        assert method.with_privacy() is method
        assert not (method.learns_from_sums or method.fits_exact_rows)
    with pytest.raises(UserError, match="equalise"):
        Ridge(equalise=1.0).with_privacy()
    with pytest.raises(UserError, match="raw words"):
        SHARED.initial(replace(SETUP, spec=Spec("tokens", (8,), vocabulary=9)))


def test_with_hardly_any_noise_it_is_least_squares_on_all_rows():
    tasks = {("a", 1): rows(1, 900), ("a", 2): rows(2, 900, (1, 2)), ("b", 1): rows(3, 900, (0, 2))}
    federation = PrivateFederation(rho=NEARLY_EXACT).learn(tasks)
    x, y = (np.concatenate(each) for each in zip(*tasks.values(), strict=True))
    expected, *_ = np.linalg.lstsq(np.c_[x, np.ones(len(x))], np.eye(3)[y])
    assert SHARED.release(federation.server).arrays["fitted"] == pytest.approx(expected, abs=2e-3)


def test_tasks_that_are_too_small_alone_add_up_to_a_model():
    tasks = {(f"site {n % 3}", 1 + n // 3): rows(n, 20, shift=1.0) for n in range(60)}
    x, y = rows(99, 2000, shift=1.0)
    federation = PrivateFederation().learn(tasks)
    assert federation.accuracy(x, y) > (y == 0).mean() + 0.05
    assert not federation.flagged


@pytest.mark.parametrize("form", SPECS)
def test_honest_releases_of_any_form_and_size_are_accepted(form):
    spec, rng = SPECS[form], np.random.default_rng(0)
    x, y = random_inputs(spec, 90, rng), rng.integers(0, 3, 90)
    tasks = {("a", 1): (x, y), ("b", 1): (x[:0], y[:0]), ("b", 2): (0 * x, y), ("c", 1): (x + 9, y)}
    for rho in (1e-4, NEARLY_EXACT):
        federation = PrivateFederation(setup=replace(SETUP, spec=spec), rho=rho).learn(tasks)
        assert all(np.isfinite(each).all() for each in federation.server.arrays.values())


@pytest.mark.parametrize("edges", [True, False])
def test_images_are_learnt_with_edges_or_without(edges):
    spec, y = SPECS["image"], np.arange(300) % 2
    x = 0.3 * random_inputs(spec, 300, np.random.default_rng(0))
    x[y == 1, :, 4:8] += 0.6
    method = TunedRidge(edges=edges).with_privacy()
    federation = PrivateFederation(method, replace(SETUP, spec=spec)).learn({("a", 1): (x, y)})
    assert federation.accuracy(x, y) > 0.95
    assert method.release(federation.server).arrays["weights"][144:-1].any() == edges


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("totals", lambda totals: totals + 1e5),
        ("products", lambda products: products * 1000),
        ("products", lambda products: products[1:]),
        ("centres", lambda centres: centres + 1e4),
        ("counts", lambda counts: counts * 2),
        ("labels", lambda labels: labels + 1),
        ("used", lambda used: used * 0),
        ("is_held", lambda is_held: is_held & False),
        ("radius", lambda radius: radius * 1e6),
        ("product_noise", lambda noise: noise * 1e6),
        ("total_noise", lambda noise: "none"),
    ],
)
def test_an_impossible_release_is_refused(name, change):
    federation = PrivateFederation()
    update = federation.update("a", 1, *rows(0))
    part = update.state.arrays if name in update.state.arrays else update.state.values
    part[name] = change(part[name])
    with pytest.raises(BadUpdate):
        SHARED.check_update(SETUP, federation.server, update)


def test_a_task_is_counted_once():
    federation = PrivateFederation().learn(sites(2))
    before = federation.server.digest()
    assert federation.learn(sites(2)).server.digest() == before


def test_a_correction_leaves_no_trace_in_the_shared_or_the_personal_model():
    right = {("a", 1): rows(1), ("a", 2): rows(2), ("b", 1): rows(3)}
    federation = PrivateFederation(PERSONAL).learn(right | {("a", 1): flipped(rows(7, 300))})
    assert PERSONAL.can_correct(SETUP, federation.server, "a", 1)
    assert not PERSONAL.can_correct(SETUP, federation.server, "b", 2)
    federation.learn({("a", 1): right["a", 1]}, corrects=True)
    clean = PrivateFederation(PERSONAL).learn(right)
    for client in (None, "a"):
        assert np.array_equal(federation.scores(client), clean.scores(client))


def test_a_withdrawal_leaves_no_trace():
    federation = PrivateFederation(rho=NEARLY_EXACT).learn(
        sites(2) | {("gone", 1): rows(9, 400, (1, 2))}
    )
    assert federation.withdraw("gone").classes == [0, 1]
    clean = PrivateFederation(rho=NEARLY_EXACT).learn(sites(2))
    assert through_disk(federation.server).digest() == clean.server.digest()
    assert federation.stored.keys() == clean.stored.keys()


def test_widening_keeps_the_scores_and_makes_room():
    federation = PrivateFederation(PERSONAL).learn(sites(2))
    before = {client: federation.scores(client) for client in (None, "site 0")}
    federation.widen(4)
    assert np.array_equal(federation.scores()[:, :3], before[None])
    assert federation.scores().argmax(1).max() < 2
    assert federation.scores("site 0")[:, :3] == pytest.approx(before["site 0"], abs=1e-3)
    x, y = rows(5, 400)[0] + 3, np.full(400, 3)
    federation.learn({("site 0", 2): (x, y)})
    assert min(federation.accuracy(x, y, client) for client in before) > 0.9


def test_releases_from_before_and_after_a_schema_grew_add_up():
    ward = ColumnSchema(kind="category", categories=("p", "q", "r", "s"), empty=True)
    grown = table_spec(LAYOUT.with_appended(SCHEMA.with_columns({"ward": ward})))

    def task(spec, wards, labels):
        raw = np.c_[np.ones((400, 2)), np.tile(wards, 200)]
        return prepare_inputs(spec, raw, Scaling()), np.tile(labels, 200)

    federation = PrivateFederation(setup=replace(SETUP, spec=SPECS["table"]))
    federation.learn({("a", 1): task(SPECS["table"], [0, 1], [0, 1])})
    federation.setup = replace(SETUP, spec=grown)
    federation.learn({("a", 2): task(grown, [2, 3], [1, 2])})
    assert federation.accuracy(*task(grown, [0, 3], [0, 2])) == 1


def test_a_personal_model_overrules_a_shared_one_that_does_not_suit_it():
    federation = PrivateFederation(PERSONAL).learn(sites(3) | {("odd", 1): flipped(rows(8, 100))})
    x, y = flipped(rows(99, 1000))
    assert federation.accuracy(x, y) < 0.3
    assert federation.accuracy(x, y, "odd") > 0.75


def test_a_personal_model_remembers_tasks_whose_rows_it_is_not_given_again():
    tasks = {("a", 1): rows(1, 300, (0, 1)), ("a", 2): (rows(2)[0] + 6, np.full(120, 2))}
    federation = PrivateFederation(PERSONAL, rho=1e-6).learn(tasks)
    assert federation.accuracy(*rows(99, 1000), "a") > 0.75


def test_a_site_with_flipped_labels_is_flagged_and_left_out():
    honest = PrivateFederation().learn(sites())
    assert not honest.flagged
    federation = PrivateFederation().learn(sites() | {("wrong", 1): flipped(rows(9, 900))})
    assert federation.flagged == ["wrong"]
    assert SHARED.contributions(federation.server)["wrong"].value < 0
    assert np.array_equal(federation.scores(), honest.scores())


def test_sites_whose_labels_are_mere_noise_are_not_flagged():
    rng = np.random.default_rng(0)
    federation = PrivateFederation()
    updates = [
        federation.update(f"site {n}", 1, rows(n, 200)[0] + n % 3, rng.integers(0, 2, 200))
        for n in range(100)
    ]
    federation.server = SHARED.aggregate(SETUP, federation.server, federation, updates, 1)
    assert len(SHARED.contributions(federation.server)) == 100
    assert not federation.flagged
