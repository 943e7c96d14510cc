"""This module makes a client's ΦᵀΦ, in the smaller of two forms.

One is the packed upper triangle. The other suits a task with far fewer samples than features. It is
a factor F, with FᵀF = ΦᵀΦ and no more rows than Φ. Its rows are the eigenvectors of ΦᵀΦ, each times
the root of its eigenvalue, so it tells no more of the samples than ΦᵀΦ does.
"""

import numpy as np
from scipy.linalg import blas, lapack

from continual.state import Arrays

FEATURES_PER_ROW = 4  # with fewer, a factor saves too little to be worth its time
NEGLIGIBLE = 1e-13  # of the largest eigenvalue


class Products:
    """These are the products of a task's features, which come some rows at a time.

    Args:
        features: the number of features.
        as_factor: whether they are sent as a factor.
    """

    def __init__(self, features: int, as_factor: bool) -> None:
        self._rows: list[np.ndarray] = []
        self._upper = None if as_factor else np.zeros((features, features), np.float32, order="F")

    def add(self, phi: np.ndarray) -> None:
        if self._upper is None:
            self._rows.append(phi)
        else:  # this adds φᵀφ to the upper triangle, in place
            self._upper = blas.ssyrk(1.0, phi.T, 1.0, self._upper, overwrite_c=True)

    def to_send(self) -> Arrays:
        """Return the `factor`, or else the `products`, which are packed column by column."""
        if self._upper is None:
            return {"factor": _factor_of(np.concatenate(self._rows, dtype=np.float64))}
        triangle, _ = lapack.strttp(self._upper)
        return {"products": triangle}


def is_worth_factoring(samples: int, features: int) -> bool:
    return 0 < FEATURES_PER_ROW * samples <= features


def _factor_of(phi: np.ndarray) -> np.ndarray:
    """Return the factor of ΦᵀΦ in float32. That matrix itself is never made."""
    eigenvalues, rotation = np.linalg.eigh(phi @ phi.T)
    rows = rotation[:, eigenvalues > NEGLIGIBLE * eigenvalues[-1]].T @ phi
    # The signs would otherwise depend on the samples, and not only on their sums.
    signs = np.sign(rows[np.arange(len(rows)), np.abs(rows).argmax(1)])
    return np.ascontiguousarray(signs[:, None] * rows, np.float32)
