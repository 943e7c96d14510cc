"""Scoring a log from Python."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from fairness import Audit, Metric, Thresholds, audit, read_log


def audit_log(
    log: pd.DataFrame | str | Path,
    thresholds: Thresholds | None = None,
    metrics: Iterable[Metric] = (),
) -> Audit:
    """Every score of an evaluation log, given as a table or as a CSV file."""
    return audit(log if isinstance(log, pd.DataFrame) else read_log(log), thresholds, metrics)
