"""This module reads data from memory: arrays, a DataFrame, a torch Dataset or a partitioner.

None of it is written to the run folder. A fingerprint is, so that a resume knows the same data.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from continual.data.base import DataSource
from continual.data.encoders.embedding import Encoder, embed_images
from continual.data.files import explaining_read_errors
from continual.data.names import (
    check_names,
    check_task_names,
    index_names,
    listed,
    name_key,
)
from continual.data.periods import calendar_order
from continual.data.pixels import Side
from continual.data.readers.npz import samples_of
from continual.data.readers.table import Table
from continual.data.scenario.dealing import client_names
from continual.data.tables.cells import Cell, Cells, as_cell, as_name, from_columns
from continual.data.tables.roles import unknown_name_warnings
from continual.data.tables.rows import in_order
from continual.data.types import Dataset
from faircfl.config.validation import unknown_name_error
from faircfl.core.errors import UserError
from faircfl.core.limits import MAX_GROUPS
from faircfl.core.notes import Note

_ROLES = ("client", "task", "group")  # what a sample may have besides its label


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayData(DataSource):
    """This source holds vectors or images in memory. `from_arrays` and `from_torch` make one.

    Attributes:
        arrays: the samples `x`, the labels `y`, and the arrays that the next three options name.
        client: the name of the array that says which client holds each sample, if there is one.
        task: the name of the array that gives each sample's task, if there is one.
        group: the name of the array that gives each sample's group of people, if there is one.
        size: the side in pixels that images are resized to. None keeps their size.
        encoder: `edges`, or a pretrained model whose embedding replaces each image.
    """

    arrays: dict[str, np.ndarray]
    client: str | None = None
    task: str | None = None
    group: str | None = None
    size: Side | None = None
    encoder: Encoder = None

    @property
    def fingerprint(self) -> str:
        """A hash of all the arrays, which the run stores in their place."""
        digest = hashlib.sha256()
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name}{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def load(self, seed: int) -> Dataset:
        """Return the data set, with splits that `seed` decides."""
        arrays = dict(self.arrays)
        with explaining_read_errors("the arrays", "samples"):
            client, task, group = (
                arrays.pop(name) if name else None for name in (self.client, self.task, self.group)
            )
            samples, _ = samples_of(arrays, self.size)
        tasks, task_of_row = ((), None) if task is None else _periods(task.tolist())
        if group is not None and (len(set(group)) > MAX_GROUPS or "@" in "".join(samples.classes)):
            raise UserError(f"there may be at most {MAX_GROUPS} groups, and then no @ in a label")
        check_names(samples.classes, "class", "The arrays")
        notes = list(samples.notes)
        if tasks:
            notes.append(Note(f"Tasks, in this order: {listed(tasks)}."))
        for role, names in zip(_ROLES, (client, task, group), strict=True):
            if names is not None:
                counts = Counter(names.tolist())
                check_names(counts, role, "The arrays")
                notes += unknown_name_warnings(counts, role)
        if task is not None:
            check_task_names(samples.classes, tasks[1:], "The arrays")
        rows = replace(samples.rows, client=client, task=task_of_row, group=group)
        samples = replace(samples, rows=rows, tasks=tasks, notes=tuple(notes))
        return embed_images(samples, self.encoder).split(seed)


@dataclass(frozen=True, kw_only=True, eq=False)
class FrameData(Table):
    """This source holds a table in memory, and has the options of `Table`. See `from_frame`.

    Attributes:
        frame: the table.
    """

    frame: pd.DataFrame

    @property
    def fingerprint(self) -> str:
        """A hash of the header and of every cell, which the run stores in their place."""
        digest = hashlib.sha256(json.dumps([*map(str, self.frame)]).encode())
        for _, column in self.frame.items():
            digest.update(json.dumps(_cells(column, str(column.name))).encode())
        return digest.hexdigest()

    def load(self, seed: int) -> Dataset:
        """Return the data set, with splits that `seed` decides."""
        for name, column in self.frame.items():
            if name_key(str(name)) == name_key(self.task or ""):
                _require_name_order(column)
        return self.with_schema().read(cells_of_frame(self.frame, self.ignore), seed)


def _periods(names: list[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the periods of some samples in their order, and each sample's index into them."""
    distinct, name_of_row = index_names(names)
    return in_order(distinct, name_of_row, "task", None, None)


def cells_of_frame(frame: pd.DataFrame, ignore: Sequence[str] | None) -> Cells:
    """Return a DataFrame's cells as a file's reader would, given the option `data.ignore`."""
    frame = _with_index_as_columns(frame)
    header, lines = [*map(str, frame)], range(1, len(frame) + 1)
    columns = (_cells(column, str(name)) for name, column in frame.items())
    return from_columns(Path("the DataFrame"), header, columns, lines, ignore)


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with a column for each level of its index that has a name of its own."""
    named = [name for name in frame.index.names if name not in (None, *frame)]
    return frame.reset_index(named) if named else frame


def from_arrays(
    x: ArrayLike,
    y: ArrayLike,
    client: ArrayLike | None = None,
    task: ArrayLike | None = None,
    group: ArrayLike | None = None,
) -> DataSource:
    """Make a run's data from arrays, or from anything that NumPy can turn into them.

    Args:
        x: the samples, as rows of numbers or as images with pixels from 0 to 1 or to 255.
        y: each sample's label, as a whole number or a string.
        client: the name of the client that holds each sample. Without it, they are dealt out.
        task: the name of each sample's task. Tasks follow the calendar, or else their names' order.
        group: each sample's group of people, for comparing groups. It may be empty.

    Returns:
        What `faircfl.run` takes as `data`.

    Raises:
        UserError: the arrays do not fit together, or a label, client or task is missing.
    """
    return _array_data({"x": x, "y": y, "client": client, "task": task, "group": group})


def from_frame(
    frame: pd.DataFrame,
    label: str = "label",
    client: str | None = None,
    task: str | None = None,
    **options: Any,
) -> DataSource:
    """Make a run's data from a DataFrame, which is read as `data=table` reads a file.

    Args:
        frame: the table. An index that has a name counts as a column.
        label: the column to predict.
        client: the column that says which client holds each row. Without it, they are dealt out.
        task: the column that gives each row's task.
        **options: other options of `data=table`, such as `group` or `ignore`.

    Returns:
        What `faircfl.run` takes as `data`.

    Raises:
        UserError: an option is unknown.
    """
    known = {field.name for field in fields(Table)} - {"columns"}
    if unknown_options := options.keys() - known:
        raise unknown_name_error("option", min(unknown_options), known)
    frame = _with_index_as_columns(frame)
    return FrameData(frame=frame, label=label, client=client, task=task, **options).with_schema()


def from_torch(
    dataset: torch.utils.data.Dataset[Any],
    client: ArrayLike | None = None,
    task: ArrayLike | None = None,
    group: ArrayLike | None = None,
) -> DataSource:
    """Make a run's data from a torch Dataset, whose items are all read into memory once.

    Args:
        dataset: items of (x, y), (x, y, client) or (x, y, client, task), as in `from_arrays`.
        client: each item's client, if the items do not say.
        task: each item's task, if the items do not say.
        group: each item's group of people.

    Returns:
        What `faircfl.run` takes as `data`.

    Raises:
        UserError: the items have another form, or a client or task is given twice.
    """
    with explaining_read_errors("the Dataset", "items of (x, y), with any client and task"):
        items = _items_of(dataset)
        if not items or not all(isinstance(i, tuple | list) and 2 <= len(i) <= 4 for i in items):
            raise ValueError("it is empty, or an item is not a tuple of two to four values")
        columns = [np.stack([*map(_array, column)]) for column in zip(*items, strict=True)]
    in_items = dict(zip(("x", "y", "client", "task"), columns, strict=False))
    given = {"client": client, "task": task, "group": group}
    if twice := [role for role, values in given.items() if values is not None and role in in_items]:
        raise UserError(f"the Dataset's items have a {twice[0]} already; leave out {twice[0]}=")
    return _array_data(given | in_items)


def _items_of(dataset: Any) -> list[Any]:
    if isinstance(dataset, torch.utils.data.IterableDataset):
        return list(dataset)
    return [dataset[index] for index in range(len(dataset))]


def from_partitioner(
    partitioner: Any, label: str = "label", task: str | None = None, group: str | None = None
) -> DataSource:
    """Make a run's data from a Flower Datasets partitioner. Each partition is a client.

    The inputs are the one column of images or vectors, or else all columns, as a table.

    Args:
        partitioner: a partitioner whose `dataset` is set.
        label: the column to predict.
        task: the column that gives each row's task.
        group: the column that gives each row's group of people.

    Returns:
        What `faircfl.run` takes as `data`.

    Raises:
        UserError: a partition is empty, a column is missing, or several could be the input.
    """
    with explaining_read_errors("the partitioner", "partitions"):
        parts = [partitioner.load_partition(i) for i in range(partitioner.num_partitions)]
        if empty := [number for number, part in enumerate(parts) if not len(part)]:
            raise ValueError(f"these partitions are empty: {listed(empty)}")
        columns = _joined_columns(parts)
    for name in filter(None, (label, task, group)):
        if name not in columns:
            raise UserError(f"the partitions have no column {name!r}, only {listed(columns)}")
    if names := getattr(parts[0].features[label], "names", None):
        columns[label] = np.array([*names, ""])[columns[label]]  # -1 is "no label"
    clients = np.repeat(client_names(len(parts)), [len(part) for part in parts])
    if not (inputs := [name for name, values in columns.items() if values.ndim > 1]):
        frame = pd.DataFrame(columns).assign(flower_partition=clients)
        return from_frame(frame, label, "flower_partition", task, group=group)
    if len(inputs) > 1:
        raise UserError(f"the columns {listed(inputs)} could each be the input; keep one")
    used = {"x": inputs[0], "y": label, "task": task, "group": group}
    # The rest go along without their values, so that the run names them as left out.
    rest = {f"{name} (a column)": np.zeros(0) for name in columns if name not in used.values()}
    roles = {role: columns[name] for role, name in used.items() if name}
    return _array_data(roles | {"client": clients}, rest)


def _joined_columns(partitions: Sequence[Any]) -> dict[str, np.ndarray]:
    """Return each column of some Hugging Face data sets, joined end to end."""
    # Their NumPy format imports a name that torchvision lacks.
    tables = [partition.with_format(None)[:] for partition in partitions]
    return {
        name: np.array([*chain.from_iterable(table[name] for table in tables)])
        for name in tables[0]
    }


def as_source(data: object) -> object:
    """Return the data source for whatever was passed to `faircfl.run` as `data`."""
    if isinstance(data, pd.DataFrame):
        return from_frame(data)
    if isinstance(data, tuple) and 2 <= len(data) <= 5:
        return from_arrays(*data)
    if isinstance(data, torch.utils.data.Dataset):
        return from_torch(data)
    if hasattr(data, "load_partition"):
        return from_partitioner(data)
    if not hasattr(data, "streams"):
        raise UserError(
            "data must be a DataSource, a tuple (x, y, client, task), a DataFrame, a torch Dataset "
            f"or a partitioner, not {type(data).__name__}"
        )
    return data


def _array_data(given: Mapping[str, Any], unused: Mapping[str, Any] | None = None) -> ArrayData:
    """Check the user's arrays, and return their source.

    Args:
        given: `x`, `y`, and any of the `_ROLES`. One that is None counts as absent.
        unused: further arrays, which the run will name as left out.
    """
    _require_name_order(given.get("task"))
    with explaining_read_errors("the arrays", "samples"):
        arrays = {name: _array(values) for name, values in given.items() if values is not None}
        if arrays["x"].dtype == object:
            raise ValueError("x must hold numbers only. For a table, use from_frame.")
        if arrays["y"].dtype == object:
            arrays["y"] = _names(arrays["y"].reshape(-1), "y")
        roles = [role for role in _ROLES if role in arrays]
        for role in roles:
            if arrays[role].shape != arrays["x"].shape[:1]:
                shapes = f"{role} has shape {arrays[role].shape} and x {arrays['x'].shape}"
                raise ValueError(f"{shapes}. Give one {role} for each sample.")
            arrays[role] = _names(arrays[role], role)
    array_names: dict[str, Any] = {role: role for role in roles}
    return ArrayData(arrays=arrays | dict(unused or {}), **array_names)


def _require_name_order(tasks: object) -> None:
    """Refuse ordered categories as tasks, if their order is not that of their names."""
    dtype = getattr(tasks, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        names = tuple(map(str, dtype.categories))
        if calendar_order(names, "task", None) != tuple(range(len(names))):
            raise UserError(
                f"tasks follow the order of their names, which {listed(names)} do not; "
                "pass their numbers instead, as .cat.codes gives them"
            )


def _array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if isinstance(values, torch.Tensor) else values)


def _names(values: np.ndarray, role: str) -> np.ndarray:
    """Return the values as the names that a table's cells would give. Only a group may be empty."""
    names = np.array([as_name(cell) for cell in _cells(values, role)], dtype=str)
    if role != "group" and (empty := np.flatnonzero(names == "")).size:
        raise ValueError(f"{role} is missing at index {listed(empty, 5)}. Fill it in.")
    return names


def _cells(values: Iterable[Any], name: str) -> list[Cell]:
    """Return a column's values as cells, in which every kind of missing value is an empty one."""
    column = pd.Series(values).astype(object)
    with explaining_read_errors(f"the column {name!r}", "numbers, dates or text"):
        plain = column.where(column.notna(), None).tolist()
        return [as_cell(v.item() if isinstance(v, np.generic) else v) for v in plain]
