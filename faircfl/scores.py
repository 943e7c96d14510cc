"""This module scores an evaluation log from Python."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from fairness import Audit, Metric, Thresholds, audit, read_log


def audit_log(
    log: pd.DataFrame | str | Path,
    thresholds: Thresholds | None = None,
    metrics: Iterable[Metric] = (),
) -> Audit:
    """Score a whole evaluation log, from faircfl or from any other framework.

    Args:
        log: the path of a CSV file, or a table with the log's columns.
        thresholds: the parameters of the scores; None for the defaults.
        metrics: your own metrics, to compute beside the built-in ones.

    Returns:
        Everything that the log says: its figures, its tables and its warnings.

    Raises:
        LogError: if the log breaks one of its rules. The message names the line and the cause.
    """
    table = log if isinstance(log, pd.DataFrame) else read_log(log)
    return audit(table, thresholds, metrics)
