"""Which sites ridge flags as harmful, and what it then does."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from ridge_federation import SETUP, RidgeFederation, rows

from benchmarks.harm import site_summaries
from continual.methods.ridge import Ridge, TunedRidge
from continual.methods.ridge.harm import contributions_of

METHOD = TunedRidge(features=128, personalise=True)
HONEST = {(name, 1): rows(place, 400, shift=place - 1.5) for place, name in enumerate("abcd")}
X, Y = rows(9, 400)
LARGE_X, LARGE_Y = rows(9, 1200)
JITTER = np.random.default_rng(0).normal(0, 0.01, (30_000, 4)).astype(np.float32)
HARMFUL = {
    "flipped": (X, 1 - Y),
    "flipped and the largest": (rows(9, 5000)[0], 1 - rows(9, 5000)[1]),
    "repeated": (np.tile(X, (10, 1)), np.tile(Y, 10)),
    "repeated, and large already": (np.tile(LARGE_X, (30, 1)), np.tile(LARGE_Y, 30)),
    "copies": (np.repeat(X[:1], 30_000, 0), np.repeat(Y[:1], 30_000)),
    "jittered among honest rows": (np.r_[X, X[0] + JITTER], np.r_[Y, np.repeat(Y[0], 30_000)]),
}


def federation_of(tasks, setup=SETUP):
    return RidgeFederation(METHOD, setup).learn(tasks)


@pytest.mark.parametrize("fault", HARMFUL)
def test_a_harmful_site_is_named_and_left_out_whenever_it_comes(fault):
    odd, clean = {("odd", 1): HARMFUL[fault]}, federation_of(HONEST)
    first, last = federation_of(odd | HONEST), federation_of(HONEST | odd)
    assert METHOD.contributions(first.server) == METHOD.contributions(last.server)
    value, weight, _ = METHOD.contributions(last.server)["odd"]
    assert last.flagged == ["odd"] and value < 0 and weight == 0
    for federation in (first, last):
        for client in (None, "a"):
            np.testing.assert_allclose(federation.scores(client), clean.scores(client), atol=1e-6)


def test_a_flagged_site_stays_out_keeps_its_own_head_and_returns_once_it_is_corrected():
    right = {("odd", task): rows([9, task], 300) for task in (1, 2)}
    federation = federation_of(HONEST | {key: (x, 1 - y) for key, (x, y) in right.items()})
    np.testing.assert_allclose(federation.scores(), federation_of(HONEST).scores(), atol=1e-6)
    assert np.mean(federation.scores("odd").argmax(1) != federation.scores().argmax(1)) > 0.8
    federation.learn(right, corrects=True)
    assert not federation.flagged
    np.testing.assert_allclose(
        federation.scores(), federation_of(HONEST | right).scores(), atol=1e-6
    )


def one_class(number, size):
    x = np.random.default_rng(number).normal(0, 0.05, (size, 4)) + 2 * np.eye(4)[number]
    return x.astype(np.float32), np.full(size, number)


@pytest.mark.parametrize(
    "tasks",
    [
        HONEST | {("large", 1): rows(9, 14_400, shift=3)},
        HONEST | {("random", 1): (X, np.random.default_rng(0).permutation(Y))},
        {("a", 1): rows(0), ("flipped", 1): (X, 1 - Y)},
        {(name, 1): (X, Y if name in "ab" else 1 - Y) for name in "abcd"},
        {key: (np.tile(x, (5, 1)), np.tile(y, 5)) for key, (x, y) in HONEST.items()},
        {(str(n), 1): one_class(n, size) for n, size in enumerate([9000, 100, 100])},
        {(str(n), 1): rows(n, classes=(n, (n + 1) % 3)) for n in range(3)},
    ],
    ids=["90%", "no signal", "two sites", "two camps", "all repeat", "own class", "other classes"],
)
def test_where_no_site_is_clearly_at_fault_the_model_is_the_pooled_one(tasks):
    federation = federation_of(tasks)
    pooled = federation_of(tasks, replace(SETUP, natural_tasks=False))
    assert not federation.flagged and not METHOD.contributions(pooled.server)
    np.testing.assert_allclose(federation.scores(), pooled.scores(), atol=1e-4)


def test_a_sites_value_is_what_it_does_to_the_others_error_on_new_rows():
    method = Ridge(features=32, penalty=0.1, balance=0.0, lift=0.0)
    others, (x, y) = {(name, 1): rows(n, 1500) for n, name in enumerate("ab")}, rows(5, 20_000)
    phi = method.encode(SETUP, torch.from_numpy(x)).numpy()

    def error(federation):
        return (np.eye(3)[y] - phi @ federation.server.arrays["weights"]).var(0).sum()

    federation = RidgeFederation(method).learn(others)
    before = error(federation)
    mixed_x, mixed_y = rows(9, 3000)
    federation.learn({("mixed", 1): (mixed_x[:, [0, 2, 1, 3]], mixed_y)})
    value, weight, _ = method.contributions(federation.server)["mixed"]
    assert weight == 1 and value < -0.05
    assert value == pytest.approx(1 - error(federation) / before, abs=0.03)


@pytest.mark.parametrize("sites", [2, 4])
@pytest.mark.parametrize("size", [1000, 8000])
def test_a_sharp_rule_that_no_other_site_has_is_no_fault(sites, size, tmp_path):
    for seed in range(4):
        rng, site = np.random.default_rng(seed), np.repeat(np.arange(sites), size)
        x, z = rng.normal(size=(2, len(site)))
        rule = x > 0 if seed % 2 else np.sin(4 * x) > 0
        y = np.where(site == 0, rule, rng.random(len(site)) < 0.5)
        pd.DataFrame({"site": site, "x": x, "z": z, "y": y}).to_csv(tmp_path / "t.csv", index=False)
        summaries, _ = site_summaries(tmp_path / "t.csv", {"label": "y", "client": "site"}, seed)
        assert not any(each.harm for each in contributions_of(summaries).values())
