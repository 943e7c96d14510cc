"""Sentences about one log, which the terminal and the report share."""

from fairness.groups import small_groups
from fairness.log import FEW_TEST_SAMPLES
from fairness.metrics import PERCENT
from fairness.scores import SCORES
from fairness.whole_log import Audit

MOST_NAMED = 5


def printable(text: str) -> str:
    """`text` without the control characters that would drive a terminal or break a file."""
    return "".join(mark if mark.isprintable() else " " for mark in text)


def unmeasured_sentences(result: Audit) -> list[str]:
    """Which of DAF and DFF had no informative round, and why."""
    scores: dict[str, list[str]] = {}
    for score in SCORES:
        if cause := result.why_unmeasured(score):
            scores.setdefault(cause, []).append(score.upper())
    return [
        f"Fairness could not be measured by {' or '.join(names)}: {cause}."
        for cause, names in scores.items()
    ]


def gap_sentence(result: Audit) -> str:
    """The gap between groups, whether it is more than noise, and which groups are too small."""
    if (gap := result.gap) is None:
        return "No label was tested in two groups."
    size, low, high = map(PERCENT.number, gap[:3])
    noise = "more than noise" if gap.low > 0 else "which may be noise"
    text = f"The gap between groups is {size} points (95% interval {low} to {high}), {noise}."
    if gap.lead:
        text += (
            f" On the label {gap.label!r}, {gap.behind!r} is {PERCENT.number(gap.lead)} points "
            f"behind {gap.ahead!r}."
        )
    if small := small_groups(result.groups):
        rest = f" and {len(small) - MOST_NAMED} more" if len(small) > MOST_NAMED else ""
        text += (
            f" Not ranked where they have under {FEW_TEST_SAMPLES} test samples of a label: "
            f"{', '.join(map(repr, small[:MOST_NAMED]))}{rest}."
        )
    return text
