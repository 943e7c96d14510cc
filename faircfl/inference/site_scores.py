"""This module scores models on a real site's own test rows. Each result has the rows' order."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from client_app.site.periods import Periods
from continual.data.scenario.parts import groups_of
from continual.data.types import Part
from faircfl.inference.scorer import Scorer


def held_out_rows(periods: Periods, grouped: bool) -> pd.DataFrame:
    """Return each test row's `period` and `group`. The group is "" if it is unknown."""
    rows = [
        (period, group)
        for period, part in _tested_parts(periods)
        for group in (groups_of(part, "test").tolist() if grouped else [""] * part.count("test"))
    ]
    return pd.DataFrame(rows, columns=["period", "group"])


def right_answers(scorer: Scorer, periods: Periods) -> np.ndarray:
    """Return whether the answer that `predict` would give to each test row is right."""
    is_right = [
        answer == part.label
        for _, part in _tested_parts(periods)
        for answer in scorer.answers(scorer.scores(part.raw("test")))
    ]
    return np.array(is_right, bool)


def commonest_label(periods: Periods) -> str:
    """Return the label that most of the site's training rows have."""
    rows = periods.training_rows
    return max(sorted(rows), key=rows.__getitem__)


def right_by_commonest(periods: Periods) -> np.ndarray:
    """Return whether each test row has the `commonest_label`."""
    label, parts = commonest_label(periods), [part for _, part in _tested_parts(periods)]
    is_right = np.array([part.label == label for part in parts], bool)
    return is_right.repeat([part.count("test") for part in parts])


def _tested_parts(periods: Periods) -> Iterator[tuple[str, Part]]:
    for number, task in periods.tasks.items():
        yield from ((periods.names[number], part) for part in task if part.count("test"))
