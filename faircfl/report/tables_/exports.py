"""Writes the numbers behind tables as CSV, so that a user's text is never run as a formula."""

from pathlib import Path

import pandas as pd

from faircfl.report.metrics import is_share_of_rounds
from faircfl.report.study import Study
from faircfl.report.tables import Table
from fairness.log import csv_text


def write_csv(table: pd.DataFrame, path: Path, mark: str | None = None) -> None:
    """Write numbers in full, and text as in the evaluation log. A `mark` goes into every row."""
    text = csv_text(table.assign(caution=mark) if mark else table)
    path.write_text(text, encoding="utf-8", newline="")


def table_numbers(study: Study, table: Table, setting: str | None) -> pd.DataFrame:
    """The unrounded numbers behind a table, a row for each group and figure."""
    if table.data is not None:
        return table.data
    if table.is_paired:
        numbers = study.comparisons.drop(columns=["p_unpaired", "stars"])
    else:
        tests = study.comparisons[["setting", "group", "metric", "baseline", "p_unpaired", "stars"]]
        numbers = study.summary.merge(tests, how="left")
    wanted = numbers["metric"].isin(table.numbers)
    numbers = numbers[wanted if setting is None else wanted & (numbers["setting"] == setting)]
    if not any(map(is_share_of_rounds, table.numbers)):
        return numbers
    groups = {(group.setting, group.name): group for group in study.groups}
    shares = numbers.loc[[is_share_of_rounds(metric) for metric in numbers["metric"]]]
    counts = [
        study.informative(groups[where, name], metric)
        for where, name, metric in shares[["setting", "group", "metric"]].to_numpy()
    ]
    columns = ["informative_fair", "informative_rounds"]
    return numbers.join(pd.DataFrame(counts, shares.index, columns, dtype="Int64"))
