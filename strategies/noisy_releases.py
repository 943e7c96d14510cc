"""This module checks a client's noisy releases, and enters them in what the server has of it."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from client_app.protocol.replies import NoisyPeriod, NoisyScores, NoisyValues
from client_app.protocol.requests import Wanted
from continual.methods.base import BadUpdate
from continual.privacy.score_shares import BINS, FINAL_BINS, PREVIEW, TOTALS
from continual.privacy.scores import BINS_SHAPE
from faircfl.core.limits import MAX_GROUPS
from strategies.federation_state import Member
from strategies.score_timetable import revision_of
from strategies.scored_period import Cell, NoisyBins, ScoredPeriod, Scoring

# In deviations of the noise: a total that shows rows to be there, and a count that cannot be.
CLEAR, IMPOSSIBLE = 3.5, 8.0
ROUNDING_VARIANCE = 1 / 12  # of making a count whole
_OF_BINS = (BINS, FINAL_BINS)


def check_scores(answer: NoisyScores, wanted: Sequence[Wanted], labels: Collection[str]) -> None:
    """Raise `BadUpdate` unless these are `wanted` releases that rows and noise could have made."""
    asked = {(each.task, each.split): {TOTALS, *each.purposes} for each in wanted}
    for period in answer.periods:
        if period.releases.keys() != asked.pop((period.task, period.split), None):
            raise BadUpdate("it sent other scores than it was asked for")
        if not {*period.held} <= {*period.labels} <= {*labels} or not period.held:
            raise BadUpdate("it scored labels that the run does not have")
        shape = (len({*period.labels}), len({*period.groups}))
        if shape != (len(period.labels), len(period.groups)) or shape[1] > MAX_GROUPS + 1:
            raise BadUpdate("its scores repeat a label or a group, or have too many groups")
        for purpose, release in period.releases.items():
            rows, columns = BINS_SHAPE if purpose in _OF_BINS else shape
            if [*map(len, release.values)] != [columns] * rows:
                raise BadUpdate(f"its {purpose!r} has the wrong shape")
        for purpose, release in period.releases.items():
            if not _is_possible(purpose, release, period.releases[TOTALS]):
                raise BadUpdate(f"its {purpose!r} holds counts that noise cannot explain")


def _is_possible(purpose: str, release: NoisyValues, totals: NoisyValues) -> bool:
    values = np.array(release.values)
    if purpose in (TOTALS, *_OF_BINS):
        return bool(values.min() >= -IMPOSSIBLE * release.deviation)
    slack = IMPOSSIBLE * math.hypot(release.deviation, totals.deviation / 2)
    return bool((np.abs(values) <= np.array(totals.values) / 2 + slack).all())


def enter_period(member: Member, answer: NoisyPeriod, models: int) -> Scoring | None:
    """Keep a period's checked releases, and return its preview, which is not kept, if it has one.

    Args:
        member: the client.
        answer: its releases.
        models: how many models have been numbered.
    """
    periods = member.scores.setdefault(answer.split, {})
    period = periods.setdefault(answer.task, ScoredPeriod(earlier_models=models))
    if period.revision != (revision := revision_of(member, answer.task)):
        period.revision, period.received = revision, []
    period.received = sorted({*period.received, *answer.releases})
    _name_classes(
        answer, period, {name for each in periods.values() for name in each.names.values()}
    )

    releases = answer.releases
    if bins := [releases[each] for each in _OF_BINS if each in releases]:
        period.bins = NoisyBins(**_averaged(bins).model_dump())
    if leads := [releases[each] for each in sorted(releases.keys() - {TOTALS, PREVIEW, *_OF_BINS})]:
        period.scoring = _scoring(answer, period, _averaged(leads))
    return _scoring(answer, period, releases[PREVIEW]) if PREVIEW in releases else None


def _name_classes(answer: NoisyPeriod, period: ScoredPeriod, taken: Collection[str]) -> None:
    """Name the labels that the period seems to hold. The others' cells would add only noise."""
    totals = answer.releases[TOTALS]
    least = CLEAR * totals.deviation * math.sqrt(len(answer.groups))
    for label, row in zip(answer.labels, totals.values, strict=True):
        if label not in period.names and (label in answer.held or sum(row) > least):
            names = (label, f"{label}@{answer.period or answer.task}")
            spare = f"{label}@{answer.period} ({answer.task})"
            period.names[label] = next((name for name in names if name not in taken), spare)


def _averaged(releases: Sequence[NoisyValues]) -> NoisyValues:
    """Average the releases of the latest model among them, each weighted by its precision."""
    latest = max(each.round for each in releases)
    releases = [each for each in releases if each.round == latest]
    least = min(each.deviation for each in releases)
    weights = [(least / each.deviation) ** 2 for each in releases]
    values = np.average([each.values for each in releases], axis=0, weights=weights)
    deviation = least / math.sqrt(sum(weights))
    return NoisyValues.model_construct(values=values.tolist(), deviation=deviation, round=latest)


def _scoring(answer: NoisyPeriod, period: ScoredPeriod, leads: NoisyValues) -> Scoring:
    totals, cells = answer.releases[TOTALS], []
    for row, label in enumerate(answer.labels):
        for column, group in enumerate(answer.groups):
            total = totals.values[row][column]
            # Most data gives every row a group, so the cell of those without one is usually empty.
            is_empty = not group and len(answer.groups) > 1 and total < CLEAR * totals.deviation
            if label in period.names and not is_empty:
                correct = round(leads.values[row][column] + round(total) / 2)
                cells.append(Cell(period.names[label], group, correct, round(total)))
    return Scoring(
        round=leads.round,
        cells=cells,
        score_noise=round(math.sqrt(leads.deviation**2 + ROUNDING_VARIANCE), 4),
        total_noise=round(totals.deviation, 4),
    )
