"""This package holds ridge regression on fixed features, which is solved from the clients' sums.

The result equals training on all the data at once, in whatever order it came. Throughout, Φ is the
matrix of features with a row for each sample, Y the one-hot labels, and λ the penalty.
"""

from continual.methods.ridge.method import Ridge, TunedRidge

__all__ = ["Ridge", "TunedRidge"]
