"""Ridge's features, penalties and personal heads for tables."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import torch
from sklearn.linear_model import BayesianRidge

from continual.data.readers.frames import from_frame
from continual.data.scaling import prepare_inputs
from continual.data.types import Scaling
from continual.methods.base import CPU
from continual.methods.ridge.personal import OwnSums, Shared
from continual.methods.ridge.relevance import fit_by_relevance
from continual.methods.ridge.table_features import table_features


def table(rows, columns=3, **options):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_cauchy((rows, columns)).round(3)).add_prefix("x")
    frame = frame.assign(ward=rng.choice(["a", "b", ""], rows), label=rng.choice(2, rows), year=1)
    return from_frame(frame, **options).load(0)


@pytest.mark.parametrize("task", [None, "year"])
def test_no_row_is_longer_than_1_whatever_it_holds(task):
    data = table(500, task=task)
    features = table_features(data.spec.table, 0, CPU, 3072)
    wild = np.vstack([data.test.x, data.test.x * 1e30, np.full_like(data.test.x, np.nan)])
    inputs = torch.from_numpy(prepare_inputs(data.spec, wild, Scaling()))
    assert 0 < features(inputs).norm(dim=1).max() <= 1


def test_a_table_gets_only_the_features_that_it_can_use():
    def size(rows, columns, most=3072, **options):
        found = table_features(table(rows, columns, **options).spec.table, 0, CPU, most)
        return found and found.size

    assert size(150, 4) < 250 < size(150, 4, task="year")
    assert size(6000, 1) < 900 and size(6000, 12) == 3072
    assert size(150, 40, most=128) == 128 and size(150, 200, most=128) is None


def solved(x, y, blocks):
    products, _ = scipy.linalg.lapack.dtrttp(x.T @ x)
    return fit_by_relevance(products, x.T @ y, len(x), [x.shape[1]], np.array(blocks), 1.0)


def test_one_block_gets_the_penalty_of_scikit_learns_bayesian_ridge():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 40))
    y = x @ rng.normal(0, 0.1, 40) + rng.normal(0, 0.7, 300)
    y /= np.sqrt(np.square(y).mean())  # as one-hot labels have it
    fit, reference = solved(x, y[:, None], [1] * 40), BayesianRidge(fit_intercept=False).fit(x, y)
    assert fit.penalty == pytest.approx(reference.lambda_ / reference.alpha_, rel=0.01)
    np.testing.assert_allclose(fit.weights[:, 0], reference.coef_, atol=1e-3)


def test_a_block_of_noise_is_shrunk_and_an_unused_feature_is_0():
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(300), rng.normal(size=(300, 62)), np.zeros(300)]
    y = np.eye(2)[(x[:, 1] + x[:, 2] > 0).astype(int)]
    apart, together = solved(x, y, [0, 1, 1, *[2] * 61]), solved(x, y, [0, *[1] * 63])
    assert np.abs(apart.weights[3:]).sum() < 0.7 * np.abs(together.weights[3:]).sum()
    assert apart.weights[-1].tolist() == [0, 0]


@pytest.mark.parametrize(("agreement", "low", "high"), [(1, 0.9, 1.2), (0, 0, 0.15), (-1, 0, 0)])
def test_a_client_trusts_the_shared_model_as_far_as_its_own_data_agrees(agreement, low, high):
    rng = np.random.default_rng(0)
    phi = rng.normal(size=(2000, 30)).astype(np.float32)
    theirs, other = rng.normal(0, 0.06, (2, 30, 2))
    other -= theirs * np.vdot(other, theirs) / np.vdot(theirs, theirs)
    own = agreement * theirs + (1 - abs(agreement)) * other
    labels = (phi @ own + rng.normal(0, 0.3, (2000, 2))).astype(np.float32)
    sums = OwnSums.empty(30, 30, 2)
    for rows in np.split(np.arange(2000), [10, 900]):
        sums = sums.adding(phi[rows], phi[rows], labels[rows])
    trust, weights = sums.head(Shared(theirs, 0.5, 0.0), np.ones(30, int), 1.0)
    assert low <= trust <= high
    np.testing.assert_allclose(trust * theirs + weights, own, atol=0.03)
