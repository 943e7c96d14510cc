"""This module compares a site's models with training alone, on the site's own test rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from client_app.site.periods import Periods
from faircfl.core.errors import UserError
from faircfl.inference.evaluation import Z_95
from faircfl.inference.finished import FinishedRun
from faircfl.inference.site_scores import (
    commonest_label,
    held_out_rows,
    right_answers,
    right_by_commonest,
)
from faircfl.site.alone import train_alone

PERSONAL, SHARED, ALONE, COMMONEST = "personal", "shared", "alone", "commonest"


class Gain(NamedTuple):
    """A gain is one model's accuracy minus another's on the same rows, with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, rows: pd.DataFrame, model: str, rival: str) -> "Gain":
        """Return the gain of a column of `Comparison.rows` over another.

        The interval is Wald's for paired shares, with one more row won and one more lost. That
        keeps a few rows from seeming certain.
        """
        won, lost = (rows[model] & ~rows[rival]).sum(), (rows[rival] & ~rows[model]).sum()
        total = len(rows) + 2
        centre, differing = (won - lost) / total, (won + lost + 2) / total
        margin = Z_95 * math.sqrt((differing - centre**2) / total)
        return cls((won - lost) / len(rows), max(centre - margin, -1), min(centre + margin, 1))


@dataclass(frozen=True)
class Comparison:
    """A comparison holds which of a site's test rows each model answers rightly.

    Attributes:
        rows: each test row's `period` and `group`, and a column for each of the `models`.
        models: those that there are, of `PERSONAL`, `SHARED`, `ALONE` and `COMMONEST`.
        commonest: the label that most training rows have.
        caveats: sentences on what the comparison lacks.
    """

    rows: pd.DataFrame
    models: list[str]
    commonest: str
    caveats: list[str]

    @property
    def joined(self) -> str | None:
        """This is the model that joining gives the site, and that `predict` uses by default."""
        return next((model for model in self.models if model in (PERSONAL, SHARED)), None)


def compare(run: FinishedRun, periods: Periods) -> Comparison:
    """Score a site's models, and train its rival. A model that cannot be had gets a caveat."""
    rows = held_out_rows(periods, run.setup.grouped)
    if rows.empty:
        raise UserError("the site has no test rows yet, so there is nothing to score the models on")
    scores, caveats = {}, list(_data_caveats(run, periods))
    if site := run.usual_client(None, shared=False):
        try:
            model = ALONE if run.config.train_alone else PERSONAL
            scores[model] = right_answers(run.scorer(site), periods)
        except UserError as error:
            if not run.method.has_shared_model:
                raise
            caveats.append(f"The personal model is left out, because {error}.")
    if run.method.has_shared_model:
        scores[SHARED] = right_answers(run.scorer(), periods)
    if not run.config.train_alone:
        try:
            scores[ALONE] = right_answers(train_alone(run, periods), periods)
        except UserError as error:
            caveats.append(f"Training alone failed: {error}")
    scores[COMMONEST] = right_by_commonest(periods)
    return Comparison(rows.assign(**scores), list(scores), commonest_label(periods), caveats)


def _data_caveats(run: FinishedRun, periods: Periods) -> Iterator[str]:
    if periods.deleted:
        sentence = (
            f"These periods have been deleted, and are not scored: {', '.join(periods.deleted)}."
        )
        if not run.config.train_alone:
            sentence += " Training alone could not learn from them, which flatters joining."
        yield sentence
    if (table := run.agreement.spec.table) and table.schema.person:
        yield "The intervals count each row, so they are too narrow if a person has many."
