import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from fairness.statistics import holm, mean_and_sd, paired_difference, resampled_mean, stars, t_test

RANDOM = np.random.default_rng(0)
SAMPLES = [
    *((RANDOM.random(size), RANDOM.random(size)) for size in (2, 4, 9)),
    ([1.0, 1.0, 1.0], [0.25, 0.5, 0.875]),
    ([0.5, np.nan, 0.7, 0.9], [0.1, 0.2, 0.4, 0.3]),
]


@pytest.mark.filterwarnings("ignore:Precision loss")
@pytest.mark.parametrize(("treated", "baseline"), SAMPLES)
def test_agrees_with_scipy(treated, baseline):
    unpaired = stats.ttest_ind(treated, baseline, nan_policy="omit")
    assert t_test(treated, baseline) == pytest.approx(unpaired.pvalue, nan_ok=True)
    paired = stats.ttest_rel(treated, baseline, nan_policy="omit")
    found = paired_difference(dict(enumerate(treated)), dict(enumerate(baseline)), confidence=0.9)
    assert found.p == pytest.approx(paired.pvalue, nan_ok=True)
    assert (found.low, found.high) == pytest.approx(tuple(paired.confidence_interval(0.9)))


def test_seeds_that_all_agree_give_no_p_value():
    found = paired_difference(dict.fromkeys(range(3), 1.0), dict.fromkeys(range(3), 0.5))
    assert (found.low, found.high, found.has_spread) == (0.5, 0.5, False)
    others = [t_test([1.0] * 3, [0.5] * 3), resampled_mean([0.5] * 3, 0.25, 0).p]
    assert np.isnan([found.p, *others]).all()


def test_a_missing_seed_is_dropped_from_both_sides():
    found = paired_difference({3: 0.9, 0: 0.5, 2: 0.8}, {0: 0.4, 1: 0.0, 2: 0.5, 3: 0.7})
    assert found.pairs == 3
    assert found.p == pytest.approx(stats.ttest_rel([0.5, 0.8, 0.9], [0.4, 0.5, 0.7]).pvalue)
    unequal = ([0.5, 0.8, 0.9], [0.4, 0.0, 0.5, 0.7])
    assert t_test(*unequal) == pytest.approx(stats.ttest_ind(*unequal).pvalue)


def test_one_seed_gives_no_test():
    found = paired_difference({0: 0.75}, {0: 0.25, 1: 0.3})
    assert (found.pairs, found.mean, found.has_spread) == (1, 0.5, False)
    assert np.isnan([found.p, found.low, t_test([1], [2]), mean_and_sd([1])[1]]).all()


def test_rounding_error_is_not_a_difference():
    assert np.isnan(paired_difference({0: 0.1 + 0.2, 1: 0.1 + 0.2}, {0: 0.3, 1: 0.3}).p)


@pytest.mark.filterwarnings("error")
def test_one_run_or_a_constant_side_is_tested_without_a_warning():
    assert t_test([1.0], [2.0, 3.0]) == pytest.approx(1 / 3)
    assert t_test([1.0, 1.0], [2.0, 3.0]) == pytest.approx(2 * stats.t.sf(3, 2))
    assert np.isnan(t_test([0.1 + 0.2] * 2, [0.3] * 2))


def test_scipys_statistics_load_on_first_use():
    code = "import sys, faircfl.report; assert 'scipy.stats' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_holm():
    found = holm([0.04, np.nan, 0.01, 0.03, 0.6, 0.005])
    np.testing.assert_allclose(found, [0.09, np.nan, 0.04, 0.09, 0.6, 0.025])
    assert holm([0.7, 0.8]).tolist() == [1, 1]


def test_stars():
    assert [stars(p) for p in (0.0009, 0.001, 0.005, 0.05, np.nan)] == ["***", "**", "*", "", ""]


def test_many_seeds_on_the_same_data_get_the_corrected_interval():
    values = [0.1, 0.3] * 5
    found = resampled_mean(values, overlap=0.25, variance=99)
    error = np.std(values, ddof=1) * (1 / 10 + 0.25) ** 0.5
    assert (found.low, found.high) == pytest.approx(stats.t.interval(0.95, 9, 0.2, error))
    assert found.p == pytest.approx(2 * stats.t.sf(0.2 / error, 9))


def test_few_seeds_rest_on_the_test_counts():
    one = resampled_mean([0.2], overlap=0.25, variance=0.01)
    assert (one.low, one.high) == pytest.approx(stats.norm.interval(0.95, 0.2, 0.1))
    # SD² / seeds is 0.01 as well, which doubles the variance and gives 1 × 2² degrees of freedom.
    two = resampled_mean([0.1, 0.3], overlap=0.25, variance=0.01)
    assert (two.low, two.high) == pytest.approx(stats.t.interval(0.95, 4, 0.2, 0.02**0.5))
    assert resampled_mean([0.2] * 20, 0.25, 0.01).low == pytest.approx(one.low)
