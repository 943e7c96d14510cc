"""This module adds up what a run's sites have spent, for the run's privacy statement.

The server and a site's ledger each list their charges, and both lists are added up here.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from continual.data.types import SplitName
from continual.privacy.budget import DELTA, epsilon_of

_LARGEST_CONVERTED_RHO = 1000  # OpenDP's conversion overflows not far above this


class Release(NamedTuple):
    """A release spends a `share` of the budget of one split of a period."""

    split: SplitName
    purpose: str
    share: float


class Charge(NamedTuple):
    """A charge is the budget of some versions of one period, with the releases made from it."""

    period: str
    rho: float  # of each version
    releases: Sequence[Release] = ()
    versions: int = 1


@dataclass(frozen=True)
class SiteSpending:
    """This is what one site has spent in one run. Each ε is at `DELTA`.

    Attributes:
        periods: how many it was charged for.
        corrections: how many further versions of those it was charged for.
        epsilon: that of one version of a period, or the largest if its policy changed.
        with_corrections: that of all versions together, for the period where it is largest.
        over_all_periods: that of all versions of all periods together.
    """

    periods: int
    corrections: int
    epsilon: float
    with_corrections: float
    over_all_periods: float


@dataclass(frozen=True)
class ReleaseCount:
    """This counts one kind of `Release` over all sites and periods."""

    split: SplitName
    purpose: str
    share: float
    count: int


@dataclass(frozen=True)
class Spending:
    """This is all that a private run has spent.

    Attributes:
        sites: each site's spending, by its name.
        releases: the kinds of release that were made.
        person: the column that names a row's person, if the schema has one.
        rows_may_recur: whether the run ever let a period repeat another's rows.
        delta: the δ of every ε.
    """

    sites: dict[str, SiteSpending]
    releases: tuple[ReleaseCount, ...]
    person: str | None
    rows_may_recur: bool
    delta: float = DELTA


def add_up(
    charges: Mapping[str, Sequence[Charge]], person: str | None, rows_may_recur: bool
) -> Spending:
    """Return the `Spending` of sites that each have at least one charge."""
    sites = {name: _of_site(own) for name, own in sorted(charges.items())}
    made = Counter(each for own in charges.values() for charge in own for each in charge.releases)
    releases = tuple(ReleaseCount(*release, count) for release, count in sorted(made.items()))
    return Spending(sites, releases, person, rows_may_recur)


def composed_epsilon(rhos: Iterable[float]) -> float:
    """Return the ε of several budgets that were spent on the same rows."""
    rho = math.fsum(rhos)
    if rho > _LARGEST_CONVERTED_RHO:  # Bun and Steinke's bound, which is a little looser
        return rho + 2 * math.sqrt(rho * math.log(1 / DELTA))
    return epsilon_of(rho)


def _of_site(charges: Sequence[Charge]) -> SiteSpending:
    by_period: dict[str, float] = {}
    for charge in charges:
        by_period[charge.period] = by_period.get(charge.period, 0.0) + charge.versions * charge.rho
    return SiteSpending(
        periods=len(by_period),
        corrections=sum(charge.versions for charge in charges) - len(by_period),
        epsilon=composed_epsilon([max(charge.rho for charge in charges)]),
        with_corrections=composed_epsilon([max(by_period.values())]),
        over_all_periods=composed_epsilon(by_period.values()),
    )
