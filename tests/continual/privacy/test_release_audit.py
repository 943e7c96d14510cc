"""This audit measures how far one row or person moves each noisy release, over its real noise."""

import math

import numpy as np
import pytest
from private_releases import RHO, SPECS, random_inputs, release

from continual.privacy import counts, shares, sums
from continual.privacy.noise import SeededNoise

SHARES = {
    "counts": shares.COUNTS,
    "first length": shares.FIRST_LENGTH,
    "rough totals": shares.ROUGH_TOTALS,
    "second length": shares.SECOND_LENGTH,
    "totals": shares.TOTALS,
    "products": shares.PRODUCTS,
}
MEASURING_ERROR = 1.02  # four standard errors of a deviation that is measured on so many draws
DRAWS = 20_000


class Recorder:
    """This noise notes each call, and measures the deviation that the real noise has in it."""

    def __init__(self, noise):
        self.noise, self.exact, self.noisy, self.spent, self.deviations = noise, [], [], [], []

    def add(self, values, sensitivity, rho):
        self.exact.append(values.copy())
        self.spent.append(rho)
        self.deviations.append(self.noise.add(np.zeros(DRAWS), sensitivity, rho).std())
        self.noisy.append(self.noise.add(values, sensitivity, rho))
        return self.noisy[-1].copy()


class Replay:
    """This noise gives a recorder's outputs again, since later steps depend on earlier ones."""

    def __init__(self, recorder):
        self.outputs, self.exact = iter(recorder.noisy), []

    def add(self, values, sensitivity, rho):
        self.exact.append(values.copy())
        return next(self.outputs).copy()


class HalvedNoise(SeededNoise):
    def add(self, values, sensitivity, rho):
        return super().add(values, sensitivity / 2, rho)


def hostile_units(spec, unit, centre):
    """Yield the rows and labels of units that lie as far out, or as far in, as any can."""
    signs = np.random.default_rng(1).choice([-1, 1], spec.shape)
    rows = [np.full(spec.shape, value) for value in (0, 1, -1, np.nan, np.inf, -1e30)]
    for row in [*rows, 1e6 * signs, centre]:
        for labels in [[0], [2], [7]] if unit == "row" else [[0] * 9, [0, 1, 2, 1, 7]]:
            yield np.array([row] * len(labels), np.float32), np.array(labels)


def audit(spec, unit, noise_type=SeededNoise, rows=200):
    """Return, for each release, the largest shift over the most that its share allows."""
    rng = np.random.default_rng(0)
    x, y = random_inputs(spec, rows, rng), rng.integers(0, 2, rows)
    persons = np.arange(rows) // 2 if unit == "person" else None
    recorder = Recorder(noise_type(rng))
    sent = release(spec, x, y, persons=persons, noise=recorder)
    assert recorder.spent == pytest.approx([share * RHO for share in SHARES.values()])
    allowed = np.array(recorder.deviations) * np.sqrt(2 * np.array(recorder.spent))
    worst = np.zeros(len(SHARES))
    centre = sent.centres[0] if spec is SPECS["array"] else np.zeros(spec.shape)
    for more_x, more_y in hostile_units(spec, unit, centre):
        owners = None if persons is None else np.r_[np.full(len(more_y), -1), persons]
        replay = Replay(recorder)
        again = release(spec, np.r_[more_x, x], np.r_[more_y, y], persons=owners, noise=replay)
        # With the same noisy values, nothing else may tell the two data sets apart.
        assert again.pack().digest() == sent.pack().digest()
        pairs = zip(replay.exact, recorder.exact, strict=True)
        worst = np.maximum(worst, [np.linalg.norm(one - other) for one, other in pairs])
    return dict(zip(SHARES, worst / allowed, strict=True))


def overspent(found):
    return {name for name, ratio in found.items() if not ratio <= MEASURING_ERROR}


def test_the_shares_are_all_there_is_and_add_up_to_the_budget():
    named = [value for name, value in vars(shares).items() if name.isupper()]
    assert sorted(named) == sorted(SHARES.values())
    assert math.fsum(named) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("unit", ["row", "person"])
@pytest.mark.parametrize("form", SPECS)
def test_no_unit_moves_a_release_by_more_than_its_share_allows(form, unit):
    assert not overspent(audit(SPECS[form], unit, rows=60))


@pytest.mark.parametrize("unit", ["row", "person"])
def test_the_hostile_units_reach_every_bound(unit):
    assert min(audit(SPECS["array"], unit).values()) > 1 / MEASURING_ERROR


def test_a_task_without_rows_is_as_private_as_any():
    assert not overspent(audit(SPECS["table"], "person", rows=0))


def test_halved_noise_fails_the_audit():
    assert overspent(audit(SPECS["array"], "row", HalvedNoise)) == set(SHARES)


def test_dropped_clipping_fails_the_audit(monkeypatch):
    monkeypatch.setattr(sums, "clipped", lambda rows, radius: rows)
    assert overspent(audit(SPECS["array"], "row")) == {"rough totals", "totals", "products"}


def test_clipping_rows_but_not_persons_fails_the_audit(monkeypatch):
    for module in (counts, sums):
        monkeypatch.setattr(module, "unit_weights", lambda rows, persons: np.ones(rows))
    assert overspent(audit(SPECS["array"], "person")) == set(SHARES)
