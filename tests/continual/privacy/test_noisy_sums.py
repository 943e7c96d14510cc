"""These tests check what a release holds, and the stand-in that is drawn from it."""

import numpy as np
import pytest
from private_releases import LAYOUT, NEARLY_EXACT, RHO, SCHEMA, SPECS, random_inputs, release
from toy_federation import through_disk

from continual.data.encoders.edges import encode_images
from continual.data.scaling import (
    EDGE_STRENGTHS,
    prepare_inputs,
    public_scaling,
    require_describable,
)
from continual.data.schema.inputs import RANK_SCALE, inputs_in_use
from continual.data.schema.layout import Layout
from continual.data.schema.statement import ColumnSchema
from continual.data.tables.raw import table_spec
from continual.data.types import Spec
from continual.privacy.counts import NoisyCounts, noisy_counts
from continual.privacy.noise import SeededNoise
from continual.privacy.stand_in import draw_stand_in
from continual.privacy.sums import NoisySums
from faircfl.core.errors import UserError


class NoNoise:
    def add(self, values, sensitivity, rho):
        return values


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_person_counts_once_across_labels():
    counts = noisy_counts(np.array([0, 0, 0, 1, 1]), np.array([5, 5, 5, 5, 9]), 3, RHO, NoNoise())
    assert counts.counts.tolist() == [0.75, 1.25, 0]


def test_held_labels_and_samples_worked_on_paper():
    counts = NoisyCounts.of(through_disk(NoisyCounts(np.array([40.4, -3, 4, 19.7]), 5.0).pack()))
    assert (counts.held, counts.samples) == ((0, 3), 60)
    nothing = NoisyCounts(np.array([-4.0, -1, -2]), 5.0)
    assert (nothing.held, nothing.samples) == ((1,), 1)


@pytest.mark.parametrize("classes", [47, 1000])
def test_few_labels_are_falsely_held(classes, rng):
    y = np.repeat([3, 8], 40)
    held = [set(noisy_counts(y, None, classes, RHO, SeededNoise(rng)).held) for _ in range(300)]
    assert all(each >= {3, 8} for each in held)
    assert sum(len(each) - 2 for each in held) <= 9


def test_sums_worked_on_paper():
    x = np.array([[3, 1], [1, 1], [-2, 0], [-2, -2]], np.float32)
    sums = release(Spec("vector", (2,)), x, np.array([0, 0, 1, 1]), 2, 1e12, noise=NoNoise())
    means = sums.centres + sums.totals / sums.counts[:, None]
    assert means == pytest.approx(np.array([[2, 1], [-2, -1]]), abs=1e-4)
    assert sums.product_matrix() == pytest.approx(np.array([[2, 0], [0, 2]]), abs=1e-4)
    assert (sums.length, sums.radius) == pytest.approx((1, 3), abs=1e-4)


def test_a_release_states_the_noise_that_it_has():
    spec = Spec("vector", (200,))
    sums = release(spec, np.zeros((0, 200)), np.zeros(0, int), classes=40)
    assert sums.totals.std() == pytest.approx(sums.total_noise, rel=0.04)
    off_diagonal = sums.product_matrix()[np.triu_indices(200, 1)]
    assert off_diagonal.std() == pytest.approx(sums.product_noise, rel=0.04)


def test_a_release_is_stored_and_renumbered(rng):
    spec, y = SPECS["array"], np.repeat([0, 2], 100)
    sums = release(spec, random_inputs(spec, 200, rng) + y[:, None], y)
    stored = NoisySums.of(through_disk(sums.pack()))
    assert stored.pack().digest() == sums.pack().digest()
    x, labels = draw_stand_in(spec, stored.renumbered({0: 7, 2: 4}), rng)
    assert (set(labels), len(labels)) == ({4, 7}, sums.samples)
    assert x[labels == 4].mean() - x[labels == 7].mean() == pytest.approx(2, abs=0.4)


def test_a_wide_release_stays_small(rng):
    spec, y = Spec("vector", (2048,)), np.repeat([1, 500], 40)
    sums = release(spec, random_inputs(spec, 80, rng), y, classes=1000)
    assert sums.totals.size + sums.products.size < 300_000
    assert draw_stand_in(spec, sums, rng)[0].shape == (sums.samples, 2048)


@pytest.mark.parametrize("scale", [0.1, 2])
def test_a_stand_in_has_the_means_and_covariance_of_data_of_any_scale(scale, rng):
    spec, y = SPECS["array"], np.repeat([0, 1], 1500)
    mixing = np.array([[1, 0.8, 0, 0], [0, 0.6, 0, 0], [0, 0, 0.3, 0], [0, 0, -0.5, 1]])
    real = scale * (rng.normal(size=(3000, 4)) @ mixing + y[:, None] - 0.2)
    x, labels = draw_stand_in(spec, release(spec, real, y), rng)
    assert x[labels == 1].mean(0) == pytest.approx(real[y == 1].mean(0), abs=0.05 * scale)
    assert np.cov(x.T) == pytest.approx(np.cov(real.T), abs=0.15 * scale**2)


@pytest.mark.parametrize("rows", [0, 1, 50])
@pytest.mark.parametrize("form", SPECS)
def test_any_rows_give_a_finite_stand_in(form, rows, rng):
    spec = SPECS[form]
    real = random_inputs(spec, rows, rng)
    real[:1], real[1:2] = np.nan, np.inf
    sums = release(spec, real, rng.integers(0, 3, rows))
    x, y = draw_stand_in(spec, sums, rng)
    assert (x.shape, x.dtype) == ((sums.samples, *spec.shape), np.float32)
    assert tuple(np.unique(y)) == sums.held
    assert np.abs(x).max() <= (1 if spec.kind == "image" else 10)


def test_an_image_stand_in_looks_like_its_class(rng):
    spec, ramp = Spec("image", (3, 32, 32)), np.linspace(-0.8, 0.8, 32)
    real = ramp * np.array([1, 0, -1])[:, None, None] + rng.normal(0, 0.05, (100, *spec.shape))
    x, _ = draw_stand_in(spec, release(spec, real, np.zeros(100, int), 1, NEARLY_EXACT), rng)
    assert x.mean(0) == pytest.approx(real.mean(0), abs=0.06)


@pytest.mark.parametrize("rho", [0.01, NEARLY_EXACT])
def test_a_table_s_stand_in_has_valid_rows(rho, rng):
    spec = SPECS["table"]
    real = random_inputs(spec, 2000, rng)
    x, _ = draw_stand_in(spec, release(spec, real, np.zeros(2000, int), 1, rho), rng)
    part = {(i.column, i.form): x[:, i.start : i.start + i.width] for i in LAYOUT.inputs}
    assert not x[:, ~inputs_in_use(LAYOUT)].any()
    assert all(np.isin(part[key], (0, 1)).all() for key in part if key[1] != "rank")
    assert (part["ward", "choice"].sum(1) + part["ward", "empty"][:, 0] == 1).all()
    assert not (part["age", "rank"] * part["age", "empty"]).any()
    assert np.abs(part["age", "rank"]).max() <= np.float32(RANK_SCALE / 2)
    assert x.mean(0) == pytest.approx(real.mean(0), abs=0.1)


def test_the_inputs_in_use_are_those_that_rows_can_change(rng):
    extra = {
        "day": ColumnSchema(kind="date", quantiles=(0, 5, 9), hours=True),
        "later": ColumnSchema(kind="empty"),
        "same": ColumnSchema(kind="number", quantiles=(4,)),
    }
    layout = Layout.first(SCHEMA.model_copy(update={"columns": SCHEMA.columns | extra}), True)
    spec, raw = table_spec(layout), rng.integers(0, 36, (2000, 6)) / 4
    x = prepare_inputs(spec, np.where(raw > 8, np.nan, raw), public_scaling(spec))
    assert inputs_in_use(layout).tolist() == (x.std(0) > 0).tolist()


def test_edge_features_vary_by_about_1_under_the_public_scaling(rng):
    images = np.kron(rng.random((50, 1, 4, 4)) < 0.3, np.full((7, 7), 255)).astype(np.uint8)
    raw = encode_images(images)
    assert np.linalg.norm(raw[:, :EDGE_STRENGTHS], axis=1).max() == pytest.approx(1, abs=1e-5)
    width = raw.shape[1]
    names = tuple(f"edges[{place}]" for place in range(width))
    spec = Spec("vector", (width,), scaled=tuple(range(width)), columns=names)
    x = prepare_inputs(spec, raw, public_scaling(spec))
    assert abs(x.mean()) < 0.3
    assert 0.7 < x.std() < 1.5


def test_what_sums_cannot_describe_is_refused_with_what_works():
    for spec in SPECS.values():
        require_describable(spec)
    with pytest.raises(UserError, match=r"data\.encoder"):
        require_describable(Spec("tokens", (8,), vocabulary=100))
    with pytest.raises(UserError, match="schema"):
        require_describable(Spec("vector", (1,), scaled=(0,), columns=("age",)))
