"""This module scores what one site's sums do for the other sites' data."""

from collections.abc import Mapping

import numpy as np

from continual.methods.ridge.relevance import SMALLEST_NOISE
from continual.methods.ridge.summary import SUMMARY_FEATURES, Summary
from continual.methods.ridge.tuning import Fit

MANY_SITES = 30  # with more, each is scored on fewer features, so that the time stays the same
MOST_LEVERAGE = 0.999


class Pool:
    """A pool is some sites whose sums are fitted together.

    A site's value is the share by which it lowers the squared error that the pool's other sites
    can expect on new samples. Each of them may add a constant to each class's score, as its
    personal head does. So a site does no harm just by having other shares of the labels.

    Args:
        sites: each one's summary, by name. There is at least one.
    """

    def __init__(self, sites: Mapping[str, Summary]) -> None:
        self._size = int(SUMMARY_FEATURES * min(1, MANY_SITES / len(sites)) ** (1 / 3))
        self._sites = {name: summary.first(self._size) for name, summary in sites.items()}
        self._total = Summary.pooled(self._sites.values())
        self._fit = self._total.fit()
        self._feature_sums = np.array([site.totals.sum(1) for site in self._sites.values()])
        self._counts = np.array([site.counts for site in self._sites.values()])

    def value_of_member(self, name: str) -> float:
        """Return the value of one of the pool's sites to the others. There must be some."""
        others = self._total.plus(self._sites[name], -1)
        is_other = np.array([each != name for each in self._sites])
        return self._gain(others.fit(self._fit.penalty), self._fit, others, is_other)

    def value_of_outsider(self, site: Summary) -> float:
        """Return the value that a site would have if it joined, and had a say in the penalty."""
        joined = self._total.plus(site.first(self._size)).fit()
        return self._gain(self._fit, joined, self._total, np.full(len(self._sites), True))

    def _gain(self, before: Fit, after: Fit, scored: Summary, is_scored: np.ndarray) -> float:
        """Return the share by which the expected error falls from one fit to another.

        Args:
            before: the fit without the site.
            after: the fit with it.
            scored: the sums of the sites whose error it is. Both fits have seen them.
            is_scored: a mask of those sites.
        """
        gram, counts = scored.gram(), self._counts[is_scored]

        def error(fit: Fit) -> float:
            weights = fit.weights
            squares = scored.samples + np.vdot(weights, gram @ weights - 2 * scored.totals)
            biases = counts - self._feature_sums[is_scored] @ weights
            squares -= (np.square(biases).sum(1) / counts.sum(1)).sum()
            # Generalised cross-validation turns the error on seen samples into that on new ones.
            leverage = min(np.vdot(fit.root, gram @ fit.root) / scored.samples, MOST_LEVERAGE)
            return max(float(squares / scored.samples / (1 - leverage) ** 2), SMALLEST_NOISE)

        return 1 - error(after) / error(before)
