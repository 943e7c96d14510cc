"""The figures that describe one run, under the column names that `runs.csv` gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from fairness import Audit
from fairness.thresholds import THESIS_MIN_SIMILARITY

SCORES = ("daf", "dff")
# Ends the names of the scores that judge only pairs with S >= THESIS_MIN_SIMILARITY.
GATED = "_s08"
UNDEFINED = "–"


@dataclass(frozen=True)
class Metric:
    """How one column is titled and printed."""

    title: str
    scale: float = 100
    decimals: int = 1
    unit: str = "%"
    higher_is_better: bool = True

    def number(self, value: float, signed: bool = False) -> str:
        """The value in this metric's unit, without the unit."""
        if np.isnan(value):
            return UNDEFINED
        shown = round(value * self.scale, self.decimals) + 0.0
        return f"{shown:{'+' if signed and shown else ''},.{self.decimals}f}".replace("-", "−")

    @property
    def heading(self) -> str:
        """The title with its unit."""
        return f"{self.title} ({self.unit})" if self.unit else self.title


METRICS = {
    "average_accuracy": Metric("Accuracy"),
    "worst_client_accuracy": Metric("Worst client"),
    "longest_wait": Metric("Longest wait", scale=1, unit="rounds", higher_is_better=False),
    "daf": Metric("Fair by DAF"),
    "dff": Metric("Fair by DFF"),
    "daf" + GATED: Metric(f"DAF, S ≥ {THESIS_MIN_SIMILARITY}"),
    "dff" + GATED: Metric(f"DFF, S ≥ {THESIS_MIN_SIMILARITY}"),
    "backward_transfer": Metric("BWT", unit="points"),
    "relative_accuracy": Metric("Relative accuracy"),
    "spread": Metric("Spread", unit="points", higher_is_better=False),
    "jain_index": Metric("Jain's index", scale=1, decimals=3, unit=""),
    "seconds": Metric("Time", scale=1, unit="s", higher_is_better=False),
    "bytes": Metric("Traffic", scale=1e-6, unit="MB", higher_is_better=False),
}
# DAF and DFF are blind to these three, so they are never shown without them.
COMPANIONS = ("average_accuracy", "worst_client_accuracy", "longest_wait")
HEADLINE = (*COMPANIONS, *SCORES)
PERCENT = Metric("")


def task_column(prefix: str, task: int) -> str:
    """The name of a figure for one task, such as `daf_task3`."""
    return f"{prefix}_task{task}"


def tasks_of(columns: Sequence[str], prefix: str) -> list[int]:
    """The tasks for which `columns` hold the figure `prefix`."""
    start = f"{prefix}_task"
    return sorted(int(name.removeprefix(start)) for name in columns if name.startswith(start))


def measure(result: Audit, records: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Every figure of one run, NaN where undefined."""
    summary = result.summary
    gated = result.with_min_similarity(THESIS_MIN_SIMILARITY).summary
    accuracy = summary.temporal_accuracy
    first = next(iter(accuracy.values()))
    relative = {task: value / first for task, value in accuracy.items()} if first else {}
    fairness = {
        **summary.temporal_fairness,
        **{score + GATED: shares for score, shares in gated.temporal_fairness.items()},
    }
    by_task = {
        **fairness,
        "ta": accuracy,
        "relative_accuracy": relative,
        "bwt": summary.temporal_transfer,
    }
    values = {
        "average_accuracy": summary.average_accuracy,
        "worst_client_accuracy": summary.worst_client_accuracy,
        "longest_wait": summary.longest_wait,
        **{name: fmean(shares.values()) if shares else None for name, shares in fairness.items()},
        "backward_transfer": summary.backward_transfer,
        "relative_accuracy": relative.get(max(accuracy)),
        "spread": summary.spread,
        "jain_index": summary.jain_index,
        **_costs(records),
        **{
            task_column(prefix, task): value
            for prefix, series in by_task.items()
            for task, value in series.items()
        },
    }
    return {name: np.nan if value is None else value for name, value in values.items()}


def _costs(records: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    if not records:
        return dict.fromkeys(("seconds", "bytes", "bytes_up", "bytes_down"), np.nan)
    up, down = (sum(record[key] for record in records) for key in ("bytes_up", "bytes_down"))
    seconds = sum(record["seconds"]["total"] for record in records)
    return {"seconds": seconds, "bytes": up + down, "bytes_up": up, "bytes_down": down}
