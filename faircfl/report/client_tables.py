"""The tables with a row for each client, or for each group of people."""

import numpy as np
import pandas as pd

from faircfl.report.answers import interval
from faircfl.report.comparisons import BETTER, WORSE
from faircfl.report.groups import Group
from faircfl.report.people import GroupGaps
from faircfl.report.study import Study
from faircfl.report.tables import Cell, Row, Table
from fairness.groups import Z_95, wilson
from fairness.log import FEW_TEST_SAMPLES
from fairness.metrics import PERCENT, UNDEFINED

MAX_ROWS = 60
_SMALL = "too few to rank"
_AVERAGED = "Counts are means over the seeds, and the 95% intervals are those of one test set."


def clients_table(study: Study, group: Group, key: str) -> Table:
    """Each client's accuracy and gain, the least accurate first."""
    table, runs = study.client_table(group), study.runs_with_the_same_clients(group)
    has_gain = table["gain"].notna().any()
    rows = []
    for client, row in table.head(MAX_ROWS).iterrows():
        cells = [_estimate(row, "accuracy"), _estimate(row, "lead")]
        if has_gain:
            cells += [Cell(PERCENT.number(row[side])) for side in ("joined", "alone")]
            cells.append(_estimate(row, "gain"))
        rows.append(Row(str(client), False, cells))
    headings = ["Average accuracy (%)", "Against the others (points)"]
    note = (
        "Brackets are 95% intervals, uncorrected. ▲ and ▼ mark what is more than noise "
        "after Holm's correction over the clients."
    )
    if has_gain:
        headings += ["Joined, own labels (%)", "Alone (%)", "Gain (points)"]
        note += " The gain compares two models that both choose among the client's own labels."
    seeds = f"seed {runs[0].seed}" if len(runs) < len(study.runs_of(group)) else ""
    title = f"Each client under {group.name}{seeds and ', ' + seeds}"
    return _table(key, title, note, "Client", headings, rows, table.reset_index())


def gap_tables(found: GroupGaps, group: Group, suffix: str) -> list[Table]:
    """Accuracy by label and group, then the gap at each client."""
    return [
        _by_group(found.counts, f"groups{suffix}", group),
        _by_client(found.by_client, f"gap-by-client{suffix}", group),
    ]


def _by_group(counts: pd.DataFrame, key: str, group: Group) -> Table:
    table = counts.assign(accuracy=counts["correct"] / counts["total"])
    table["low"], table["high"] = wilson(table["accuracy"], table["total"], Z_95)
    table["small"] = table["total"] < FEW_TEST_SAMPLES
    table = _ranked(table, "accuracy", ["label"], ascending=True)
    rows = [
        Row(
            f"{row['label']}, {row['group']}",
            False,
            [
                Cell(f"{row['total']:,.0f}", _SMALL if row["small"] else ""),
                Cell(PERCENT.number(row["accuracy"]), f"[{interval(row['low'], row['high'])}]"),
            ],
        )
        for _, row in table.head(MAX_ROWS).iterrows()
    ]
    title = f"Accuracy by label and {group.keys.get('data.group', 'group')} under {group.name}"
    headings = ["Test samples", "Accuracy (%)"]
    return _table(key, title, _AVERAGED, "Label, group", headings, rows, table)


def _by_client(gaps: pd.DataFrame, key: str, group: Group) -> Table:
    table = _ranked(gaps.reset_index(), "gap", [], ascending=False)
    rows = [
        Row(
            row["client"],
            False,
            [
                Cell(PERCENT.number(row["gap"]), f"[{interval(row['low'], row['high'])}]"),
                Cell(_SMALL if row["small"] else f"{row['behind']}, on {row['label']}"),
            ],
        )
        for _, row in table.head(MAX_ROWS).iterrows()
    ]
    note = (
        f"{_AVERAGED} An interval that starts at 0 may be noise. Clients where a group has under "
        f"{FEW_TEST_SAMPLES} test samples of a label come last, by name."
    )
    title = f"Gap between groups at each client under {group.name}"
    return _table(key, title, note, "Client", ["Gap (points)", "Who is behind"], rows, table)


def _ranked(table: pd.DataFrame, column: str, within: list[str], ascending: bool) -> pd.DataFrame:
    """Rows that are flagged as small follow the rest, in the order in which they came."""
    rank = (table[column] if ascending else -table[column]).mask(table["small"], np.inf)
    return (
        table.assign(rank=rank).sort_values([*within, "rank"], kind="stable").drop(columns="rank")
    )


def _estimate(row: "pd.Series[float]", name: str) -> Cell:
    if np.isnan(row[name]):
        return Cell(UNDEFINED)
    signed = name != "accuracy"
    text = PERCENT.number(row[name], signed)
    remark = f"[{interval(row[f'{name}_low'], row[f'{name}_high'], signed)}]"
    if not row.get(f"{name}_is_clear"):
        return Cell(text, remark)
    return Cell(f"{text} ▲", remark, BETTER) if row[name] > 0 else Cell(f"{text} ▼", remark, WORSE)


def _table(
    key: str,
    title: str,
    note: str,
    row_heading: str,
    headings: list[str],
    rows: list[Row],
    data: pd.DataFrame,
) -> Table:
    if len(rows) < len(data):
        note += f" These are the first {len(rows)} of {len(data):,} rows; the CSV file has all."
    return Table(key, title, note, headings, rows, [], row_heading=row_heading, data=data)
