"""The tables with a row for each client, or for each group of people."""

from collections.abc import Callable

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

    def line(row: pd.Series) -> Row:
        cells = [_estimate(row, "accuracy"), _estimate(row, "lead")]
        if has_gain:
            cells += [Cell(PERCENT.number(row[side])) for side in ("joined", "alone")]
            cells.append(_estimate(row, "gain"))
        return Row(row["client"], False, cells)

    headings = ["Client", "Average accuracy (%)", "Against the others (points)"]
    note = (
        "Brackets are 95% intervals, uncorrected. ▲ and ▼ mark what is more than noise "
        "after Holm's correction over the clients."
    )
    if has_gain:
        headings += ["Joined, own labels (%)", "Alone (%)", "Gain (points)"]
        note += " The gain compares two models that both choose among the client's own labels."
    title = f"Each client under {group.name}"
    if len(runs) < len(study.runs_of(group)):
        title += f", seed {runs[0].seed}"
    return _table(key, title, note, headings, table.reset_index(), line)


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
    title = f"Accuracy by label and {group.keys.get('data.group', 'group')} under {group.name}"
    headings = ["Label, group", "Test samples", "Accuracy (%)"]
    return _table(key, title, _AVERAGED, headings, table, _group_line)


def _group_line(row: pd.Series) -> Row:
    samples = Cell(f"{row['total']:,.0f}", _SMALL if row["small"] else "")
    return Row(f"{row['label']}, {row['group']}", False, [samples, _bracketed(row, "accuracy")])


def _by_client(gaps: pd.DataFrame, key: str, group: Group) -> Table:
    table = _ranked(gaps.reset_index(), "gap", [], ascending=False)
    note = (
        f"{_AVERAGED} An interval that starts at 0 may be noise. Clients where a group has under "
        f"{FEW_TEST_SAMPLES} test samples of a label come last, by name."
    )
    title = f"Gap between groups at each client under {group.name}"
    return _table(key, title, note, ["Client", "Gap (points)", "Who is behind"], table, _gap_line)


def _gap_line(row: pd.Series) -> Row:
    behind = Cell(_SMALL if row["small"] else f"{row['behind']}, on {row['label']}")
    return Row(row["client"], False, [_bracketed(row, "gap"), behind])


def _bracketed(row: pd.Series, name: str) -> Cell:
    return Cell(PERCENT.number(row[name]), f"[{interval(row['low'], row['high'])}]")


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
    headings: list[str],
    data: pd.DataFrame,
    line: Callable[[pd.Series], Row],
) -> Table:
    """The first rows of `data`. The first heading stands over their names."""
    rows = [line(row) for _, row in data.head(MAX_ROWS).iterrows()]
    if len(rows) < len(data):
        note += f" These are the first {len(rows)} of {len(data):,} rows; the CSV file has all."
    return Table(key, title, note, headings[1:], rows, [], row_heading=headings[0], data=data)
