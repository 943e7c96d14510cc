"""These tests check the accounting against formulas, and the noise against its deviation."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import norm

from continual.privacy.budget import DELTA, epsilon_of, rho_of
from continual.privacy.noise import SeededNoise, SystemNoise, deviation_of


@pytest.mark.parametrize("epsilon", [0.5, 3, 8])
def test_the_accounting_agrees_with_formulas_that_do_not_use_opendp(epsilon):
    rho = rho_of(epsilon)
    assert epsilon - 1e-6 < epsilon_of(rho) <= epsilon
    # The conversion from Rényi divergences of all orders.
    order = 1 + np.geomspace(0.1, 1000, 20_000)
    bounds = order * rho + np.log(1 - 1 / order) - np.log(DELTA * order) / (order - 1)
    assert bounds.min() == pytest.approx(epsilon, rel=1e-4)
    # The exact δ of one Gaussian that spends it all.
    shift = np.sqrt(2 * rho)
    high, low = shift / 2 - epsilon / shift, -shift / 2 - epsilon / shift
    assert DELTA / 10 < norm.cdf(high) - np.exp(epsilon) * norm.cdf(low) < DELTA


@pytest.mark.parametrize("epsilon", [0, -1, np.inf, np.nan])
def test_a_budget_must_be_a_positive_number(epsilon):
    with pytest.raises(ValueError, match="epsilon"):
        rho_of(epsilon)


def test_a_deviation_worked_on_paper():
    assert deviation_of(3, 0.125) == 6


@pytest.mark.parametrize("noise", [SystemNoise(), SeededNoise(np.random.default_rng(0))])
def test_noise_has_its_stated_deviation(noise):
    values = np.arange(10_000.0).reshape(100, 100)
    added = noise.add(values, 3, 0.125) - values
    assert added.std() == pytest.approx(6, rel=0.045)  # six standard errors
    assert abs(added.mean()) < 0.36
    assert noise.add(np.zeros((2, 0)), 1, 1).shape == (2, 0)


def test_system_noise_follows_no_seed():
    draws = []
    for _ in range(2):
        np.random.seed(0)
        draws.append(SystemNoise().add(np.zeros(4), 1, 1))
    assert not np.isin(*draws).any()


def test_a_roll_call_loads_neither_torch_nor_opendp_by_importing():
    modules = ", ".join(f"continual.privacy.{name}" for name in ("budget", "noise", "counts"))
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules or 'opendp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
