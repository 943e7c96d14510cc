"""This module adds the Gaussian noise that makes a release private.

Every noisy value passes through `Noise.add`, so an audit can wrap that one function.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

# OpenDP rounds values to multiples of 2 to this power, in units of the sensitivity.
GRID_EXPONENT = -40
# The deviation is raised by this share, to pay for that rounding and for the sums' own.
ROUNDING_MARGIN = 1e-6


def deviation_of(sensitivity: float, rho: float) -> float:
    """Return the deviation of the noise that spends `rho`, which is sensitivity / √(2ρ)."""
    if not (0 < sensitivity < math.inf and 0 < rho < math.inf):
        raise ValueError(f"the sensitivity {sensitivity} and rho {rho} must be finite and above 0")
    return sensitivity / math.sqrt(2 * rho)


class Noise(Protocol):
    """A noise is a source of Gaussian noise."""

    def add(self, values: np.ndarray, sensitivity: float, rho: float) -> np.ndarray:
        """Return the values in float64, each with noise of `deviation_of(sensitivity, rho)`.

        Args:
            values: exact and finite values, of any shape.
            sensitivity: the most by which one row or person moves them all, as a Euclidean length.
            rho: what the release spends.
        """


class SystemNoise:
    """This noise comes from OpenDP's exact sampler and the system's entropy. Real sites use it."""

    def add(self, values: np.ndarray, sensitivity: float, rho: float) -> np.ndarray:
        deviation = deviation_of(sensitivity, rho)
        exact = np.asarray(values, np.float64)
        if not exact.size:
            return exact.copy()
        import opendp.prelude as dp

        dp.enable_features("contrib")
        vectors = dp.vector_domain(dp.atom_domain(T=float, nan=False), size=exact.size)
        scale = (1 + ROUNDING_MARGIN) * deviation / sensitivity
        gaussian = dp.m.make_gaussian(vectors, dp.l2_distance(T=float), scale, k=GRID_EXPONENT)
        if gaussian.map(1.0) > rho:
            raise RuntimeError(f"OpenDP finds that noise on {exact.size} values would exceed rho")
        noisy = np.array(gaussian(exact.ravel() / sensitivity), np.float64)
        return sensitivity * noisy.reshape(exact.shape)


@dataclass(frozen=True)
class SeededNoise:
    """This noise follows a generator. It is for simulations, as the seed can undo it."""

    rng: np.random.Generator

    def add(self, values: np.ndarray, sensitivity: float, rho: float) -> np.ndarray:
        exact = np.asarray(values, np.float64)
        return np.asarray(exact + self.rng.normal(0, deviation_of(sensitivity, rho), exact.shape))
