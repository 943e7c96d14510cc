"""A calibration is fitted to noisy bins only where they support one."""

import numpy as np
import pytest
from scipy.special import expit

from continual.calibration_noisy import fit_noisy_calibration
from continual.privacy.scores import BINS_SHAPE, MARGIN_EDGES, MARGIN_MIDDLES

NOISE = 10.0


def fitted(rows, slope, offset, seed=0, with_offsets=True):
    rng = np.random.default_rng(seed)
    margin = rng.normal(0, 2.5, rows)
    second = rng.random(rows) < expit(slope * margin + offset)
    bins = len(MARGIN_MIDDLES) * (margin > 0) + np.searchsorted(MARGIN_EDGES, np.abs(margin))
    counts = rng.normal(0, NOISE, BINS_SHAPE)
    np.add.at(counts, (bins, (second == (margin > 0)).astype(int)), 1)
    return fit_noisy_calibration(counts, NOISE, 2, with_offsets)


def test_many_rows_give_the_slope_and_an_offset_that_is_there():
    found = fitted(5000, 0.5, -1)
    assert (found.slope, found.offsets[1]) == pytest.approx((0.5, -1), abs=0.1)
    assert fitted(5000, 0.5, -1, with_offsets=False).offsets == {}


def test_noise_alone_gives_no_calibration_and_changes_no_answer():
    assert sum(fitted(20, 1, 0, seed) is not None for seed in range(40)) <= 1
    assert not any(fitted(3000, 1, 0, seed).offsets for seed in range(20))
