"""This module words a run's privacy statement, from the record of what its sites have spent."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from continual.data.types import SplitName
from continual.privacy import score_shares as scores
from continual.privacy.spending import ReleaseCount, SiteSpending, Spending

MOST_SITES = 30  # that are listed one by one

Source = Literal["simulation", "server", "site"]  # who has kept the record

_SPLITS: dict[SplitName, str] = {
    "train": "Training rows",
    "validation": "Validation rows",
    "test": "Test rows",
}
# A reader is told of each kind of release under one name, whichever of these purposes it had.
_KINDS = {
    "Rows of each label": ("counts",),
    "Clipped sums, which all shared training uses": ("sums",),
    "Rows of each label and group": (scores.TOTALS,),
    "Score before training": (scores.PREVIEW,),
    "Interim scores": scores.INTERIM,
    "Score at the period's end": scores.AT_AGE[:1],
    "Later scores": scores.AT_AGE[1:],
    "Scores of a last model": scores.FINAL,
    "Rows by confidence, at the period's end": (scores.BINS,),
    "Rows by confidence, under a last model": (scores.FINAL_BINS,),
}
_KIND_OF = {purpose: kind for kind, purposes in _KINDS.items() for purpose in purposes}
_OUTSIDE = (
    "The schema, and each site's name.",
    "Which periods a site has, and that one was replaced or deleted.",
    "When and how quickly a site answers, and that a file was refused or a budget used up.",
    "Personal models, and a calibration fitted at a site. They are fitted to exact rows.",
    "Other runs on the same rows, whose ε adds to this.",
    "Code that a site has approved or listed, which can read its rows.",
)
_OF_SOURCE: dict[Source, str] = {
    "simulation": (
        "This is a simulation: its noise follows the seed, so anyone who knows the seed can take "
        "it off. Its test log, its counts of samples and its personal models are exact, and "
        "outside the promise."
    ),
    "server": (
        "The server recorded this from the sites' replies. Each site's own ledger has the last "
        "word, and faircfl site log shows it."
    ),
    "site": (
        "This is from the site's own ledger, for the whole run so far. It says nothing of the "
        "other sites' rows."
    ),
}


class Listing(NamedTuple):
    """A listing is a table of plain text, whose first column names the rows."""

    headings: list[str]
    rows: list[list[str]]
    note: str


@dataclass(frozen=True)
class Statement:
    """A statement is plain text, which the closing table, the report and the card each lay out.

    Attributes:
        headline: the promise in one sentence, or that there is none.
        details: what qualifies it.
        listings: what each site has spent, and which releases were made.
        outside: what the promise does not cover.
    """

    headline: str
    details: list[str]
    listings: list[Listing] = field(default_factory=list)
    outside: Sequence[str] = ()


def statement_of(spending: Spending | None, source: Source) -> Statement:
    """Return the statement of a run, whose `spending` is None if its replies were exact."""
    if spending is None:
        return Statement(
            "This run has no privacy guarantee: no noise was added.",
            ["Its messages, its models and its scores can reveal the rows behind them."],
        )
    return Statement(
        _headline(spending, source),
        [_OF_SOURCE[source], *_details(spending)],
        [_by_site(spending), _by_release(spending.releases)],
        _OUTSIDE,
    )


def epsilon_text(epsilon: float) -> str:
    """Return an ε to two decimals, rounded up so that it never promises too much."""
    return f"{math.ceil(100 * epsilon - 1e-6) / 100:.2f}".rstrip("0").removesuffix(".")


def _headline(spending: Spending, source: Source) -> str:
    sites = spending.sites.values()
    worst = epsilon_text(max(site.with_corrections for site in sites))
    if len({epsilon_text(site.with_corrections) for site in sites}) > 1:
        worst += " or less"
    unit = "one person's rows in one period" if spending.person else "one row"
    terms = f"ε = {worst}, δ = {spending.delta:g}, for {unit}"
    if any(site.corrections for site in sites):
        terms += ", with corrections"
    if (spending.person or spending.rows_may_recur) and any(site.periods > 1 for site in sites):
        overall = epsilon_text(max(site.over_all_periods for site in sites))
        terms += f"; ε = {overall} for a {'person' if spending.person else 'row'} in every period"
    if source == "simulation":
        return f"Differential privacy was simulated, which guarantees nothing ({terms})."
    sender = "this site" if source == "site" else "each site"
    return f"What {sender} sent is differentially private ({terms})."


def _details(spending: Spending) -> Iterator[str]:
    unit = "one row"
    if spending.person:
        unit = f"all of one person's rows in one period (by the column {spending.person!r})"
    yield (
        f"Adding or removing {unit} makes no outcome more than e^ε times likelier, but for a "
        "chance of δ. So a lower ε protects better. Each site adds its own noise, and need not "
        "trust the server."
    )
    if not spending.person:
        yield "No column names persons, so a person who has several rows is protected less."
    if spending.rows_may_recur:
        yield (
            "Periods were allowed to repeat rows (accept_duplicates). A row is charged "
            "for each period that it is in."
        )
    yield "No outside audit has been made of this mechanism or its code."


def _by_site(spending: Spending) -> Listing:
    def cells(site: SiteSpending) -> tuple[str, ...]:
        return (
            f"{site.periods:,}",
            epsilon_text(site.epsilon),
            f"{site.corrections:,}",
            epsilon_text(site.with_corrections),
            epsilon_text(site.over_all_periods),
        )

    ranked = sorted(
        spending.sites.items(),
        key=lambda item: (-item[1].with_corrections, -item[1].over_all_periods),
    )
    note = (
        "A site's policy may lower its ε. A correction is charged on top, and the total is that of "
        "the costliest period. The last column is for a person or a row that is in every period."
    )
    if len(ranked) > MOST_SITES:
        note += f" These are the {MOST_SITES} of {len(ranked):,} sites that spent most."
    return Listing(
        ["Site", "Periods", "ε", "Corrections", "ε with corrections", "ε over all periods"],
        [[name, *cells(site)] for name, site in ranked[:MOST_SITES]],
        note,
    )


def _by_release(releases: Sequence[ReleaseCount]) -> Listing:
    by_kind: dict[str, list[ReleaseCount]] = {kind: [] for kind in _KINDS}
    for release in releases:
        by_kind.setdefault(_KIND_OF.get(release.purpose, release.purpose), []).append(release)
    rows = [
        [kind, *(_counted([each for each in made if each.split == split]) for split in _SPLITS)]
        for kind, made in by_kind.items()
        if made
    ]
    note = (
        "Each cell gives how many releases are on record, and the share of a period's budget that "
        "each took. A row is in only one of the three splits, so each has a whole budget. The ε "
        "above is that of the whole budget, used or not."
    )
    return Listing(["Noisy release", *_SPLITS.values()], rows, note)


def _counted(releases: Sequence[ReleaseCount]) -> str:
    """Return a cell such as `8 × 15%`, or `5 × up to 3.5%` where the shares differ."""
    if not releases:
        return "–"
    shares = {release.share for release in releases}
    share = f"{'up to ' if len(shares) > 1 else ''}{100 * max(shares):.3g}%"
    return f"{sum(release.count for release in releases):,} × {share}"
