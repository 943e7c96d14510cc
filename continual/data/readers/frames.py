"""This module reads a table from a DataFrame, of which the run stores only a fingerprint."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from continual.data.base import DataSource
from continual.data.files import explaining_read_errors
from continual.data.names import (
    listed,
    name_key,
)
from continual.data.periods import calendar_order
from continual.data.readers.table import Table
from continual.data.samples import SPLITS_BY_NAME, TRAIN
from continual.data.tables.cells import Cell, Cells, as_cell, from_columns
from continual.data.types import Dataset
from faircfl.config.validation import unknown_name_error
from faircfl.core.errors import UserError


@dataclass(frozen=True, kw_only=True, eq=False)
class FrameData(Table):
    """This source holds a table in memory, and has the options of `Table`. See `from_frame`.

    Attributes:
        frame: the table, with any validation and test rows after the training rows.
        roles: each row's split, as `Samples.roles` has it. It is empty if none is given.
    """

    frame: pd.DataFrame
    roles: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def fingerprint(self) -> str:
        """A hash of the header and of every cell, which the run stores in their place."""
        digest = hashlib.sha256(json.dumps([*map(str, self.frame)]).encode())
        for _, column in self.frame.items():
            digest.update(json.dumps(column_cells(column, str(column.name))).encode())
        digest.update(self.roles.tobytes())
        return digest.hexdigest()

    def load(self, seed: int) -> Dataset:
        """Return the data set, with splits that `seed` decides."""
        for name, column in self.frame.items():
            if name_key(str(name)) == name_key(self.task or ""):
                require_name_order(column)
        if not len(self.roles):
            return self.with_schema().read(cells_of_frame(self.frame, self.ignore), seed)
        cells = cells_of_frame(self.frame, self.ignore, "the DataFrame of all splits, end to end")
        return self.with_schema().read(replace(cells, given=self.roles), seed)


def from_frame(
    frame: pd.DataFrame,
    label: str = "label",
    client: str | None = None,
    task: str | None = None,
    *,
    validation: pd.DataFrame | None = None,
    test: pd.DataFrame | None = None,
    **options: Any,
) -> DataSource:
    """Make a run's data from a DataFrame, which is read as `data=table` reads a file.

    Args:
        frame: the table. An index that has a name counts as a column.
        label: the column to predict.
        client: the column that says which client holds each row. Without it, they are dealt out.
        task: the column that gives each row's task.
        validation: the validation rows, with the same columns. None cuts them from `frame`.
        test: the test rows, likewise.
        **options: other options of `data=table`, such as `group` or `ignore`.

    Returns:
        What `faircfl.run` takes as `data`.

    Raises:
        UserError: an option is unknown, or a split is empty or has other columns.
    """
    known = {each.name for each in fields(Table)} - {"columns"}
    if unknown_options := options.keys() - known:
        raise unknown_name_error("option", min(unknown_options), known)
    frame = _with_index_as_columns(frame)
    given = {"validation": validation, "test": test}
    if splits := {name: each for name, each in given.items() if each is not None}:
        frame, options["roles"] = _joined(frame, splits)
    return FrameData(frame=frame, label=label, client=client, task=task, **options).with_schema()


def _joined(
    train: pd.DataFrame, splits: Mapping[str, pd.DataFrame]
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the training rows followed by those of the other splits, and each row's split."""
    frames = {TRAIN: train}
    for name, split in splits.items():
        if not isinstance(split, pd.DataFrame) or split.empty:
            raise UserError(f"{name} must be a DataFrame with at least one row")
        own = frames[SPLITS_BY_NAME[name]] = _with_index_as_columns(split)
        if different := sorted(map(str, set(own) ^ set(train))):
            raise UserError(f"only one of train and {name} has the columns {listed(different)}")
    try:
        joined = pd.concat(frames.values(), ignore_index=True)
    except pd.errors.InvalidIndexError:
        raise UserError("two columns of a split have one name. Rename or remove one") from None
    return joined, np.repeat(list(frames), [len(each) for each in frames.values()])


def cells_of_frame(
    frame: pd.DataFrame, ignore: Sequence[str] | None, called: str = "the DataFrame"
) -> Cells:
    """Return a DataFrame's cells as a file's reader would, given the option `data.ignore`."""
    frame = _with_index_as_columns(frame)
    header, lines = [*map(str, frame)], range(1, len(frame) + 1)
    columns = (column_cells(column, str(name)) for name, column in frame.items())
    return from_columns(Path(called), header, columns, lines, ignore)


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with a column for each level of its index that has a name of its own."""
    named = [name for name in frame.index.names if name not in (None, *frame)]
    return frame.reset_index(named) if named else frame


def require_name_order(tasks: object) -> None:
    """Refuse ordered categories as tasks, if their order is not that of their names."""
    dtype = getattr(tasks, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        names = tuple(map(str, dtype.categories))
        if calendar_order(names, "task", None) != tuple(range(len(names))):
            raise UserError(
                f"tasks follow the order of their names, which {listed(names)} do not; "
                "pass their numbers instead, as .cat.codes gives them"
            )


def column_cells(values: Iterable[Any], name: str) -> list[Cell]:
    """Return a column's values as cells, in which every kind of missing value is an empty one."""
    column = pd.Series(values).astype(object)
    with explaining_read_errors(f"the column {name!r}", "numbers, dates or text"):
        plain = column.where(column.notna(), None).tolist()
        return [as_cell(v.item() if isinstance(v, np.generic) else v) for v in plain]
