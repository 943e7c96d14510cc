"""This module formats predictions as CSV, beside the rows that they are for."""

import csv
import io

import pandas as pd

from continual.data.names import name_key
from continual.data.tables.numbers import is_number
from faircfl.core.notes import Note
from faircfl.inference.predictions import Predictions

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def prediction_csv(rows: pd.DataFrame, predictions: Predictions) -> tuple[str, list[Note]]:
    """Return the CSV's text, and a note on each column of the input that had to be renamed."""
    added = pd.DataFrame({"prediction": predictions.answers}).map(_escaped)
    if predictions.probabilities is not None:
        added = added.join(predictions.probabilities.add_prefix("p_"))
    if predictions.row_notes is not None:
        added["note"] = _escaped_column(pd.Series(predictions.row_notes))
    new_names = _new_names(list(rows), list(added))
    notes = [
        Note(f"The input's column {old} is written as {new}.") for old, new in new_names.items()
    ]
    echoed = rows.rename(columns=new_names).apply(_escaped_column).rename(columns=_escaped)
    table = pd.concat([echoed, added], axis=1)
    return table.to_csv(index=False, float_format="%.6g", lineterminator="\n"), notes


def is_prediction_csv(start: bytes, needs_probabilities: bool) -> bool:
    """Return whether a file's header ends in the columns that `prediction_csv` adds.

    Args:
        start: the file's first bytes.
        needs_probabilities: whether those columns must be among them. A user's own table may
            well end in a column `prediction`.
    """
    try:
        header = next(csv.reader(io.StringIO(start.decode(errors="replace"), newline="")), [])
    except csv.Error:
        return False
    if header[-1:] == ["note"]:
        header.pop()
    if needs_probabilities and not (header and header[-1].startswith("p_")):
        return False
    while header and header[-1].startswith("p_"):
        header.pop()
    return header[-1:] == ["prediction"]


def _new_names(given: list[str], added: list[str]) -> dict[str, str]:
    """Return a free name for each of the input's columns that is named like an added one."""
    reserved = {name_key(name) for name in added}
    taken = reserved | {name_key(name) for name in given}
    new_names = {}
    for name in given:
        if name_key(name) in reserved:
            new_name = name
            while name_key(new_name) in taken:
                new_name = f"input_{new_name}"
            new_names[name] = new_name
    return new_names


def _escaped_column(cells: "pd.Series[str]") -> "pd.Series[str]":
    return cells.map({cell: _escaped(cell) for cell in cells.unique()})


def _escaped(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run. -3.5 must stay a number."""
    is_formula = len(cell) > 1 and cell.startswith(_FORMULA_STARTS) and not is_number(cell)
    return f"'{cell}" if is_formula else cell
