import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from continual.methods.fedcil.mixture import FEWEST_SAMPLES, fit_mixture


def fitted(x, y=None, components=4, rank=3, seed=0):
    y = np.zeros(len(x), np.int64) if y is None else y
    return fit_mixture(x.astype(np.float32), y, components, rank, np.random.default_rng(seed))


def drawn(mixture, labels):
    source = torch.Generator().manual_seed(0)
    codes = torch.randn(len(labels), mixture.axes.shape[1], generator=source)
    components = mixture.choose(np.array(labels), np.random.default_rng(0))
    return mixture.decode(components, codes, source).numpy()


def test_one_component_is_the_principal_components_and_keeps_every_columns_spread():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 8)) @ rng.normal(size=(8, 8)) + 5
    mixture, pca = fitted(x, components=1), PCA(3).fit(x)
    wanted = pca.components_.T * (pca.explained_variance_ * 499 / 500) @ pca.components_
    np.testing.assert_allclose(mixture.axes[0].T @ mixture.axes[0], wanted, atol=1e-3)
    np.testing.assert_allclose(mixture.spreads(np.array([0]))[0], x.std(0), rtol=1e-4)
    samples = drawn(mixture, [0] * 40_000)
    np.testing.assert_allclose(samples.mean(0), x.mean(0), atol=0.1)
    np.testing.assert_allclose(samples.std(0), x.std(0), rtol=0.03)


@pytest.mark.parametrize("offset", [0, 1e4])
def test_samples_stay_in_their_classes_clusters_and_in_their_proportions(offset):
    centres = np.repeat([-10, 10, 50], [300, 100, 200])
    x = np.random.default_rng(0).normal(size=(600, 5)) + centres[:, None] + offset
    mixture = fitted(x, np.repeat([3, 7], [400, 200]), components=8)
    first, second = (drawn(mixture, [label] * 4000).mean(1) - offset for label in (3, 7))
    assert (np.abs(np.abs(first) - 10) < 3).all() and (np.abs(second - 50) < 3).all()
    assert (first > 0).mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("seed", range(30))
def test_no_component_is_small_enough_to_copy_its_samples(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 150))
    x = rng.standard_cauchy((count, 30))[rng.integers(count, size=count)]  # outliers, repeats
    mixture = fitted(x, components=16, rank=12, seed=seed)
    assert mixture.counts.sum() == count
    assert mixture.counts.min() >= min(FEWEST_SAMPLES, count)
    assert (mixture.axes.any(2).sum(1) <= mixture.counts // 2).all()
    assert np.isfinite(drawn(mixture, [0] * 20)).all()


@pytest.mark.parametrize("count", [1, 2, 9])
def test_a_small_class_is_blurred_by_noise_that_the_seed_does_not_give_away(count):
    x = np.random.default_rng(0).normal(size=(count, 2000))
    mixture = fitted(x)
    noise = mixture.means[0] - x.mean(0)
    assert noise.std() == pytest.approx(0.5 / count**0.5, rel=0.1)
    assert not mixture.axes.any() and len(np.unique(mixture.rests)) == 1
    others = fitted(x + 1).means[0] - (x + 1).mean(0)
    assert abs(np.corrcoef(noise, others)[0, 1]) < 0.1


def test_large_samples_get_fewer_components():
    x = np.random.default_rng(0).normal(size=(100, 40_000))
    assert len(fitted(x, components=16, rank=12).counts) == 1


def test_identical_samples_give_themselves():
    assert (drawn(fitted(np.full((100, 4), 2.0)), [0] * 5) == 2).all()


def test_a_sample_on_the_axes_is_made_again_from_its_code():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(120, 2)) @ rng.normal(size=(2, 6))).astype(np.float32)
    y = np.arange(120) % 2
    mixture = fitted(x, y, rank=2)
    components, codes = mixture.encode(x, y)
    assert (mixture.labels[components] == y).all()
    again = mixture.decode(components, torch.from_numpy(codes), None)
    np.testing.assert_allclose(again, x, atol=1e-3)
