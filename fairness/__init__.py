"""This package computes the fairness and accuracy scores of continual federated learning.

Every score is a function of an evaluation log. `Tracker` scores a federation round by round, and
`audit` scores a whole log at once. One engine serves both. `fairness.statistics` compares runs.
"""

from fairness.features import FEATURES, normalise, similarity
from fairness.intervals import Intervals
from fairness.log import (
    GROUP_LOG_HEADER,
    LOG_HEADER,
    GroupRow,
    LogError,
    Row,
    check_log,
    format_rows,
)
from fairness.metrics import Metric, final_metric, round_metric
from fairness.reader import parse_log, read_log
from fairness.scores import (
    RoundScore,
    fair_ratio,
    jain_index,
    pair_gaps,
    relative_drop,
    temporal_fairness,
)
from fairness.summary import Summary
from fairness.thresholds import Thresholds
from fairness.tracker import Standing, Tracker, replay
from fairness.whole_log import Audit, audit

__all__ = [
    "FEATURES",
    "GROUP_LOG_HEADER",
    "LOG_HEADER",
    "Audit",
    "GroupRow",
    "Intervals",
    "LogError",
    "Metric",
    "RoundScore",
    "Row",
    "Standing",
    "Summary",
    "Thresholds",
    "Tracker",
    "audit",
    "check_log",
    "fair_ratio",
    "final_metric",
    "format_rows",
    "jain_index",
    "normalise",
    "pair_gaps",
    "parse_log",
    "read_log",
    "relative_drop",
    "replay",
    "round_metric",
    "similarity",
    "temporal_fairness",
]
