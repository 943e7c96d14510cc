"""This module gives each period's accuracy, with its interval, from a run's noisy counts."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from continual.data.names import natural_key
from fairness.noise import DEVIATIONS, estimate, sum_counts

_COUNTS = ["correct", "total", *DEVIATIONS]


def noisy_periods(records: Iterable[dict[str, Any]], final: pd.DataFrame) -> pd.DataFrame:
    """Return `Results.periods`, given the rounds' records and the clients' last evaluations."""
    rows = [
        (preview["period"], client, name, *counts, *preview["noise"][name])
        for record in records
        for client, preview in record.get("previews", {}).items()
        for name, counts in preview["counts"].items()
    ]
    before = pd.DataFrame(rows, columns=["period", "client", "class", *_COUNTS])
    at_end = before[["period", "client", "class"]].merge(final, on=["client", "class"])
    before = before.merge(at_end[["period", "client", "class"]])
    sums = {"before": sum_counts(before, ["period"]), "at_end": sum_counts(at_end, ["period"])}
    table = pd.DataFrame({"samples": sums["before"]["total"].clip(lower=0)})
    for column, counts in sums.items():
        found = estimate(counts)
        table[column] = found.accuracy
        table[f"{column}_low"], table[f"{column}_high"] = found.interval()
    return table.loc[sorted(table.index, key=natural_key)]
