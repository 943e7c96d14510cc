"""This module divides the budget of a period's held-out rows among the releases of their scores.

The table is fixed, so no request can overspend: a split's shares add up to less than 1 however
long a run lasts. `strategies.score_timetable` says when the server asks for each release.
"""

from typing import Literal

HeldOut = Literal["validation", "test"]

TOTALS = "totals"  # the rows of each label and group, which all scorings have in common
PREVIEW = "preview"  # a scoring before the period is trained on
# These count the rows by the model's confidence: at the period's end, and at the run's.
BINS, FINAL_BINS = "bins", "final bins"
# These scorings are made within a task: three in the period's own, and three in the next.
INTERIM = tuple(f"interim scoring {number}" for number in range(1, 7))
# These are made at the end of a task, when the period's age reaches 0, 1, 2, 4, 8 and so on.
AT_AGE = tuple(f"scoring at age {2**place // 2}" for place in range(21))
# These are of the last model of a run, and of the last model of that run's first extension.
FINAL = ("final scoring", "second final scoring")

# After the age of 32, each scoring has half the share of the one before.
_AGEING = {AT_AGE[0]: 0.16} | {
    purpose: 0.035 / 2 ** max(0, place - 5) for place, purpose in enumerate(AT_AGE[1:])
}

SHARES: dict[HeldOut, dict[str, float]] = {
    "test": {
        TOTALS: 0.15,
        PREVIEW: 0.05,
        BINS: 0.05,
        FINAL_BINS: 0.08,
        **dict.fromkeys(INTERIM, 0.0125),
        **_AGEING,
        FINAL[0]: 0.15,
        FINAL[1]: 0.035,
    },
    "validation": {
        TOTALS: 0.15,
        BINS: 0.11,
        FINAL_BINS: 0.18,
        **dict.fromkeys(INTERIM, 0.025),
        **_AGEING,
    },
}
