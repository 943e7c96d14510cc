"""This module writes the numbers behind tables as CSV, in which no text is run as a formula."""

from pathlib import Path

import pandas as pd

from continual.runtime.storage import write_atomically
from faircfl.report.links import names_left_behind
from faircfl.report.study import Study
from faircfl.report.study.columns import is_share_of_rounds
from faircfl.report.tables.table import Table
from fairness.log import csv_text


def write_csv(table: pd.DataFrame, path: Path, caveat: str | None = None) -> None:
    """Write numbers in full, and text as in the evaluation log. A `caveat` goes into every row."""
    text = csv_text(table.assign(caution=caveat) if caveat else table)
    write_atomically(path, text.encode())


def table_numbers(study: Study, table: Table, setting: str | None) -> pd.DataFrame:
    """Return the unrounded numbers behind a table of one setting, or with None of all settings.

    A table of variants gives a row for each variant and figure.
    """
    if table.data is not None:
        return table.data
    if table.is_paired:
        numbers = study.comparisons.drop(columns=["p_unpaired", "stars"])
    else:
        tests = study.comparisons[["setting", "group", "metric", "baseline", "p_unpaired", "stars"]]
        numbers = study.summary.merge(tests, how="left")
    numbers = numbers[numbers["metric"].isin(table.metrics)]
    if setting is not None:
        numbers = numbers[numbers["setting"] == setting]
    numbers = _in_table_order(numbers, table)
    if any(map(is_share_of_rounds, table.metrics)):
        return _with_counts(study, numbers)
    return numbers


def _in_table_order(numbers: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Order the rows as the table's columns are, and give each the heading that it has there."""
    headings = dict(zip(table.metrics, table.headings[-len(table.metrics) :], strict=True))
    numbers = numbers.iloc[
        pd.Index(table.metrics).get_indexer(numbers["metric"]).argsort(kind="stable")
    ]
    return numbers.assign(heading=numbers["metric"].map(headings))


def _with_counts(study: Study, numbers: pd.DataFrame) -> pd.DataFrame:
    """Give each share of fair rounds its counts of informative rounds, and those left behind."""
    variants = {(variant.setting, variant.name): variant for variant in study.variants}
    shares = numbers.loc[[is_share_of_rounds(metric) for metric in numbers["metric"]]]
    asked = [
        (variants[setting, name], metric)
        for setting, name, metric in shares[["setting", "group", "metric"]].to_numpy()
    ]
    counts = [study.informative(*each) for each in asked]
    columns = ["informative_fair", "informative_rounds"]
    numbers = numbers.join(pd.DataFrame(counts, shares.index, columns, dtype="Int64"))
    behind = {variant: study.left_behind(variant) for variant in variants.values()}
    names = {variant: str(names_left_behind(each, len(each))) for variant, each in behind.items()}
    numbers["left_behind"] = pd.Series([names[variant] for variant, _ in asked], shares.index)
    if not any(map(study.is_noisy, study.variants)):
        return numbers
    bounds = [study.fair_bounds(*each) for each in asked]
    columns = ["informative_fair_low", "informative_fair_high"]
    return numbers.join(pd.DataFrame(bounds, shares.index, columns, dtype="Int64"))
