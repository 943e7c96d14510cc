"""The figures that describe one run, under the column names that `runs.csv` gives them."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from fairness import Audit
from fairness.bins import DETECTION_METRICS
from fairness.figures import BUILT_IN
from fairness.metrics import Metric
from fairness.scores import SCORES
from fairness.thresholds import THESIS_MIN_SIMILARITY

# Ends the names of the scores that judge only pairs with S >= THESIS_MIN_SIMILARITY.
GATED = "_s08"
# Ends the names of the shares that count only informative rounds.
INFORMATIVE = "_informative"
_SHARE_OF_ROUNDS = re.compile(rf"(daf|dff)({GATED})?(?:{INFORMATIVE})?(_task\d+)?")

METRICS = {
    **BUILT_IN,
    **DETECTION_METRICS,
    "gain": Metric("Gain by joining", unit="points"),
    **{s + INFORMATIVE: Metric(f"Fair by {s.upper()}, informative rounds") for s in SCORES},
    **{s: Metric(f"Fair by {s.upper()}, all rounds") for s in SCORES},
    **{s + GATED: Metric(f"{s.upper()}, S ≥ {THESIS_MIN_SIMILARITY}") for s in SCORES},
    "relative_accuracy": Metric("Relative accuracy"),
    "steps": Metric("Training steps", scale=1, decimals=0, unit="", higher_is_better=False),
    "seconds": Metric("Time", scale=1, unit="s", higher_is_better=False),
    "bytes": Metric("Traffic", scale=1e-6, unit="MB", higher_is_better=False),
}
# DAF and DFF are blind to these three, so they are never shown without them.
COMPANIONS = ("average_accuracy", "worst_client_accuracy", "longest_wait")
FAIR_SHARES = tuple(score + INFORMATIVE for score in SCORES)
HEADLINE = (*COMPANIONS, *FAIR_SHARES)


def task_column(prefix: str, task: int) -> str:
    """The name of a figure for one task, such as `daf_task3`."""
    return f"{prefix}_task{task}"


def tasks_of(columns: Sequence[str], prefix: str) -> list[int]:
    """The tasks for which `columns` hold the figure `prefix`."""
    start = f"{prefix}_task"
    return sorted(int(name.removeprefix(start)) for name in columns if name.startswith(start))


def is_share_of_rounds(column: str) -> bool:
    """Whether a column is a share of fair rounds, which must not be shown without its counts."""
    return bool(_SHARE_OF_ROUNDS.fullmatch(column))


def count_columns(share: str) -> tuple[str, str]:
    """The columns with the fair informative rounds behind a share, and with all of them."""
    stem = _SHARE_OF_ROUNDS.sub(rf"\1\2{INFORMATIVE}_{{}}\3", share)
    return stem.format("fair"), stem.format("rounds")


def measure(result: Audit, records: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Every figure that follows from one run's log and rounds, NaN where undefined."""
    summary = result.summary
    accuracy = summary.temporal_accuracy
    first = next(iter(accuracy.values()))
    relative = {task: value / first for task, value in accuracy.items()} if first else {}
    by_task = {"ta": accuracy, "relative_accuracy": relative, "bwt": summary.temporal_transfer}
    values = {
        **result.figures,
        "relative_accuracy": relative.get(max(accuracy)),
        **_costs(records),
        **_fair_rounds(result, ""),
        **_fair_rounds(result.with_min_similarity(THESIS_MIN_SIMILARITY), GATED),
        **{
            task_column(prefix, task): value
            for prefix, series in by_task.items()
            for task, value in series.items()
        },
    }
    return {name: np.nan if value is None else value for name, value in values.items()}


def steps_of(config: Mapping[str, Any], records: Sequence[Mapping[str, Any]]) -> float:
    """The optimiser steps of clients and server; NaN unless `local_steps` sets them."""
    method = config.get("method", {})
    if not isinstance(method.get("local_steps"), int) or method.get("local_epochs"):
        return np.nan
    turns = [len(record.get("trained", record["picks"])) for record in records]
    merges = sum(turns) if config.get("train_alone") else np.count_nonzero(turns)
    on_server = method.get("server_steps", 0) * method.get("federate", True)
    models = 1 + (method.get("ditto") is not None)
    return float(sum(turns) * models * method["local_steps"] + merges * on_server)


def _fair_rounds(result: Audit, suffix: str) -> dict[str, float | None]:
    values: dict[str, float | None] = {}
    for score, shares in result.summary.temporal_fairness.items():
        name, counts = score + suffix, result.informative(score)
        values[name] = fmean(shares.values()) if shares else None
        values[name + INFORMATIVE] = counts.fair / counts.rounds if counts.rounds else None
        values |= zip(count_columns(name), counts, strict=True)
        for task, share in shares.items():
            values[column := task_column(name, task)] = share
            values |= zip(count_columns(column), result.informative(score, task), strict=True)
    return values


def _costs(records: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    if not records:
        return dict.fromkeys(("seconds", "bytes", "bytes_up", "bytes_down"), np.nan)
    up, down = (sum(record[key] for record in records) for key in ("bytes_up", "bytes_down"))
    seconds = sum(record["seconds"]["total"] for record in records)
    return {"seconds": seconds, "bytes": up + down, "bytes_up": up, "bytes_down": down}
