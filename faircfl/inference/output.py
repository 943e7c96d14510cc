"""Predictions as CSV, beside the rows that they are for."""

import pandas as pd

from continual.data.names import folded
from continual.data.tables.numbers import is_number
from faircfl.core.notes import Note
from faircfl.inference.predictions import Predictions

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def prediction_csv(rows: pd.DataFrame, predictions: Predictions) -> tuple[str, list[Note]]:
    """The text, and a note on each column of the input that had to be renamed."""
    added = pd.DataFrame({"prediction": predictions.answers}).map(_as_text)
    if predictions.probabilities is not None:
        added = added.join(predictions.probabilities.add_prefix("p_"))
    taken, ours, notes = {*map(folded, (*rows, *added))}, {*map(folded, added)}, []
    for name in [name for name in rows if folded(name) in ours]:
        new = name
        while folded(new) in taken:
            new = f"input_{new}"
        rows = rows.rename(columns={name: new})
        notes.append(Note(f"The input's column {name} is written as {new}."))
    echoed = rows.apply(lambda cells: cells.map({c: _as_text(c) for c in cells.unique()}))
    table = pd.concat([echoed.rename(columns=_as_text), added], axis=1)
    return table.to_csv(index=False, float_format="%.6g", lineterminator="\n"), notes


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell. -3.5 must stay a number."""
    is_formula = len(cell) > 1 and cell.startswith(_FORMULA_STARTS) and not is_number(cell)
    return f"'{cell}" if is_formula else cell
