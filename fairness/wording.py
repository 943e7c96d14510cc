"""This module words the sentences about one log that the terminal and the report share."""

from collections.abc import Iterable

import pandas as pd

from fairness.groups import Gap
from fairness.log import FEW_TEST_SAMPLES
from fairness.metrics import PERCENT
from fairness.scores import SCORES
from fairness.whole_log import Audit

_MOST_NAMED = 3


def printable(text: str) -> str:
    """Put a space for each control character, which would drive a terminal or break a file."""
    return "".join(char if char.isprintable() else " " for char in text)


def noise_clause(is_clear: bool) -> str:
    """Return the clause that ends a sentence about a difference: whether it may be noise."""
    return "more than noise" if is_clear else "which may be noise"


def unmeasured_sentences(result: Audit, scores: Iterable[str] = SCORES) -> list[str]:
    """Say which of these scores had no informative round, in one sentence for each cause."""
    by_cause: dict[str, list[str]] = {}
    for score in scores:
        if cause := result.why_unmeasured(score):
            by_cause.setdefault(cause, []).append(score.upper())
    return [
        f"Fairness could not be measured by {' or '.join(names)}: {cause}."
        for cause, names in by_cause.items()
    ]


def gap_headline(gap: Gap) -> str:
    """Say who is behind, among the groups that are large enough to be ranked."""
    if gap.lead is None:
        return "No two groups are large enough to be ranked."
    if not gap.lead:
        return "No group that is large enough to be ranked is behind another."
    return (
        f"{gap.behind!r} is {PERCENT.number(gap.lead)} points behind {gap.ahead!r} on the label "
        f"{gap.label!r}, {noise_clause(bool(gap.lead_is_clear))}."
    )


def gap_detail(gap: Gap, counts: pd.DataFrame) -> str:
    """Give the gap over all groups, and name the small ones. `counts` is `Audit.groups`."""
    size, low, high = map(PERCENT.number, (gap.gap, gap.low, gap.high))
    text = (
        f"The widest gap between two groups' accuracy on one label is {size} points, with a 95% "
        f"interval of {low} to {high}."
    )
    cells = counts.loc[counts["total"] < FEW_TEST_SAMPLES, ["group", "label"]].to_numpy()
    small = [f"{group!r} on {label!r}" for group, label in cells]
    if not small:
        return text
    names = ", ".join(small[:_MOST_NAMED])
    if len(small) > _MOST_NAMED:
        names += f" and {len(small) - _MOST_NAMED} more"
    return (
        f"{text} Counted in it but not ranked, with under {FEW_TEST_SAMPLES} test samples: {names}."
    )
