"""This module finds the sites that clearly harm the others, from the sites' summaries alone.

Honest sites differ in size, in their shares of the labels and in what predicts them, and none of
that is flagged. A site is flagged for one of three faults:

1. It holds most of all rows, and they are nearly all one row.
2. Its rows are counted several times. Tuning then takes their noise for a pattern.
3. Its labels go against those of most other sites.
"""

from collections.abc import Iterable, Mapping
from statistics import median
from typing import NamedTuple, Self, TypeVar

import numpy as np

from continual.methods.base import Contribution
from continual.methods.ridge.summary import Summary
from continual.methods.ridge.value import Pool

Sites = Mapping[str, Summary]
Item = TypeVar("Item")

LARGEST = 9  # sites that the others are compared with. No other is large enough to swamp them.
ONE_LABEL = 0.9  # of a site's rows
ROWS_PER_INFORMATION = 20  # times as many as at the other sites
REPETITION = 3.0  # times what distinct rows would show
REPETITION_ERROR = 0.3  # by which chance may lower its estimate
STRONGER_PATTERN = 2.0  # an honest site's may be so many times the others'
LEAST_SHARE = 0.1  # of the others' rows, under which a site's repetition cannot mislead the tuning
LEAST_HARM = 0.002  # of the others' error
CLEARLY = 2.5  # standard errors

COPIES = "it holds most of the rows, and they are nearly all copies of one"
REPEATED = "its rows seem to be counted several times, so the model would learn their noise"
CONTRARY = "its labels go against those of most other sites"


def contributions_of(sites: Sites) -> dict[str, Contribution]:
    """Return each site's value to the unflagged others. A flagged site has the weight 0.

    The result does not depend on the order of `sites`. It is empty if there is only one.
    """
    kept = {name: sites[name] for name in sorted(sites) if sites[name].samples}
    if len(kept) < 2:
        return {}
    harms: dict[str, str] = {}
    for find, harm in ((_copying, COPIES), (_repeating, REPEATED), (_contrary, CONTRARY)):
        if len(kept) > 1:
            harms |= dict.fromkeys(find(kept), harm)
            kept = {name: site for name, site in kept.items() if name not in harms}
    pool = Pool(kept)
    found = {
        name: Contribution(pool.value_of_outsider(sites[name]), 0.0, harm)
        for name, harm in harms.items()
    }
    if len(kept) > 1:
        found |= {name: Contribution(pool.value_of_member(name)) for name in kept}
    return dict(sorted(found.items()))


class _Judge(NamedTuple):
    """A judge is one site's own model, which is tried on the other sites' samples.

    Attributes:
        weights: the model.
        classes: a mask of the classes that the site holds.
        doubt: the covariance of a class's weights, from the noise in the site's labels.
    """

    weights: np.ndarray
    classes: np.ndarray
    doubt: np.ndarray

    @classmethod
    def of(cls, site: Summary) -> Self:
        fit, classes = site.fit(), site.counts > 0
        inverse, noise = fit.root @ fit.root.T, min(fit.error, 1) / max(classes.sum() - 1, 1)
        return cls(fit.weights, classes, noise * inverse @ site.gram() @ inverse)


def _largest(sites: Sites) -> list[str]:
    """Return the names of the `LARGEST` sites, the largest first."""
    return sorted(sites, key=lambda name: -sites[name].samples)[:LARGEST]


def _without(by_site: Mapping[str, Item], name: str) -> dict[str, Item]:
    return {other: item for other, item in by_site.items() if other != name}


def _copying(sites: Sites) -> list[str]:
    """Return the largest site if it has one label, and far more rows than information."""
    name = _largest(sites)[0]
    site, others = sites[name], Summary.pooled(_without(sites, name).values())
    label = site.counts.argmax()
    has_one_label = site.counts[label] > ONE_LABEL * site.samples
    # A class that is the site's own may well fill only a corner of the features.
    if site.samples < others.samples or not has_one_label or not others.counts[label]:
        return []
    root = site.plus(others).fit(others.fit().penalty).root
    # Each side's information is the number of the fit's weights that its rows determine.
    own, theirs = (np.vdot(root, side.gram() @ root) for side in (site, others))
    return [name] if site.samples * theirs > ROWS_PER_INFORMATION * others.samples * own else []


def _repeating(sites: Sites) -> list[str]:
    """Return the sites that repeat their rows far more than others do, and raise their error."""
    repetitions = {name: max(sites[name].repetition(), 1) for name in _largest(sites)}
    suspects = [
        name
        for name, repetition in repetitions.items()
        if repetition > REPETITION * median(_without(repetitions, name).values())
    ]
    if not suspects:
        return []
    rest = {name: site for name, site in sites.items() if name not in suspects}
    pool, pooled = Pool(rest), Summary.pooled(rest.values())
    # A real pattern in the weak directions passes for repetition, and the more so with more rows.
    pattern = max(pooled.repetition() - 1, 0) + REPETITION_ERROR
    allowed_per_row = STRONGER_PATTERN * pattern / pooled.samples
    return [
        name
        for name in suspects
        if sites[name].samples > LEAST_SHARE * pooled.samples
        and repetitions[name] > REPETITION + allowed_per_row * sites[name].samples
        and pool.value_of_outsider(sites[name]) < -LEAST_HARM
    ]


def _contrary(sites: Sites) -> list[str]:
    """Return the sites that go against the rest, unless they are too many to say who is right."""
    judges = {name: _Judge.of(sites[name]) for name in _largest(sites)}
    found = [
        name for name, site in sites.items() if _goes_against(site, _without(judges, name).values())
    ]
    return found if 2 * len(found) < len(sites) else []


def _on_classes(weights: np.ndarray, is_shared: np.ndarray) -> np.ndarray:
    """Return weights that only tell these classes apart. They are 0 for fewer than two."""
    mean = weights @ is_shared / max(is_shared.sum(), 1)
    contrasts: np.ndarray = (weights - mean[:, None]) * is_shared
    return contrasts


def _goes_against(site: Summary, judges: Iterable[_Judge]) -> bool:
    """Return whether other sites' own models are worse than chance on a site's samples.

    Two thirds of them must be, where the site's side counts the site itself, and the sum of their
    scores must be so clearly. Each has one vote, so no site can outvote the rest by its size.
    """
    spread = site.spread()
    shared = [(judge, judge.classes & (site.counts > 0)) for judge in judges]
    models = [_on_classes(judge.weights, classes) for judge, classes in shared]
    agreements = np.array([np.vdot(weights, spread.cross) for weights in models])
    if (agreements < 0).sum() < 2 * ((agreements > 0).sum() + 1):
        return False
    together = np.sum(models, axis=0)
    # This is the variance of the agreement if the site's labels were shuffled.
    variance = np.vdot(together.T @ spread.features @ together, spread.labels) / site.samples
    # Judges that have learnt only noise may well go against a strong pattern by chance.
    for judge, classes in shared:
        cross = _on_classes(spread.cross, classes)
        variance += np.vdot(cross, judge.doubt @ cross)
    return bool(agreements.sum() < -CLEARLY * np.sqrt(max(variance, 0)))
