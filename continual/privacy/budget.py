"""This module converts between (ε, δ) and the ρ of zero-concentrated differential privacy.

Budgets are kept in ρ, because the ρ of several releases simply add up, even where a later release
depends on an earlier one. OpenDP does the conversion, and is loaded only when it is first needed.
"""

import math
from functools import lru_cache

DELTA = 1e-6
_HALVINGS = 50  # of the interval in which ρ is sought


@lru_cache(maxsize=1024)
def epsilon_of(rho: float, delta: float = DELTA) -> float:
    """Return the ε for which releases that add up to `rho` are (ε, `delta`) private."""
    if not 0 <= rho < math.inf:
        raise ValueError(f"rho must be finite and at least 0, not {rho}")
    if rho == 0:
        return 0.0
    import opendp.prelude as dp

    dp.enable_features("contrib")
    # A Gaussian of deviation 1 spends ρ on a shift of √(2ρ).
    numbers = dp.atom_domain(T=float, nan=False)
    gaussian = dp.m.make_gaussian(numbers, dp.absolute_distance(T=float), 1.0)
    profile = dp.c.make_zCDP_to_approxDP(gaussian).map(math.sqrt(2 * rho))
    return float(profile.epsilon(delta))


@lru_cache(maxsize=64)
def rho_of(epsilon: float, delta: float = DELTA) -> float:
    """Return the largest ρ whose `epsilon_of` is at most `epsilon`, at this `delta`."""
    if not 0 < epsilon < math.inf:
        raise ValueError(f"epsilon must be finite and above 0, not {epsilon}")
    allowed, too_much = 0.0, float(epsilon)
    while epsilon_of(too_much, delta) <= epsilon:
        allowed, too_much = too_much, 2 * too_much
    for _ in range(_HALVINGS):
        middle = (allowed + too_much) / 2
        if epsilon_of(middle, delta) <= epsilon:
            allowed = middle
        else:
            too_much = middle
    return allowed
