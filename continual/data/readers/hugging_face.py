"""This module reads Hugging Face data sets: a DatasetDict, or a Flower Datasets partitioner."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from continual.data.base import DataSource
from continual.data.files import explaining_read_errors
from continual.data.names import (
    listed,
)
from continual.data.readers.frames import from_frame
from continual.data.readers.in_memory import array_data
from continual.data.samples import SPLITS_BY_NAME, TEST, TRAIN, VALIDATION
from continual.data.scenario.dealing import client_names
from faircfl.core.errors import UserError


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
    _require_columns(columns, (label, task, group), "the partitions have")
    if names := getattr(parts[0].features[label], "names", None):
        columns[label] = _named(columns[label], names)
    clients = np.repeat(client_names(len(parts)), [len(part) for part in parts])
    if (samples := _input_column(columns)) is None:
        frame = pd.DataFrame(columns).assign(flower_partition=clients)
        return from_frame(frame, label, "flower_partition", task, group=group)
    used = {"x": samples, "y": label, "task": task, "group": group}
    arrays = {role: columns[name] for role, name in used.items() if name}
    return array_data({"train": arrays | {"client": clients}}, _left_out(columns, used))


def from_dataset_dict(
    datasets: Mapping[str, Any],
    label: str = "label",
    client: str | None = None,
    task: str | None = None,
    group: str | None = None,
    **options: Any,
) -> DataSource:
    """Make a run's data from a Hugging Face DatasetDict, and keep to its splits.

    The inputs are the one column of images or vectors, or else all columns, as a table.

    Args:
        datasets: the split `train`, and any of `validation` and `test`. The others are cut from it.
        label: the column to predict. A `ClassLabel` gives the classes their names.
        client: the column that says which client holds each row. Without it, they are dealt out.
        task: the column that gives each row's task.
        group: the column that gives each row's group of people.
        **options: for a table, other options of `data=table`, such as `text`.

    Returns:
        What `faircfl.run` takes as `data`.

    Raises:
        UserError: a split is unknown, a column is missing, or several could be the input.
    """
    given, splits = _by_split(datasets), {}
    for split, dataset in given.items():
        with explaining_read_errors(f"the {split} split", "columns whose values have one shape"):
            splits[split] = _joined_columns([dataset])
        _require_columns(splits[split], (label, client, task, group), f"the {split} split has")
        for column in filter(None, (client, task, group)):
            if names := getattr(dataset.features[column], "names", None):
                splits[split][column] = _named(splits[split][column], names)
    names, *others = (getattr(each.features[label], "names", None) for each in given.values())
    if any(other != names for other in others):
        raise UserError(f"the splits number the classes of {label!r} differently")
    if (samples := _input_column(splits["train"])) is None:
        frames = {split: pd.DataFrame(columns) for split, columns in splits.items()}
        if names:
            for frame in frames.values():
                frame[label] = _named(frame[label].to_numpy(), names)
        return from_frame(
            frames.pop("train"), label, client, task, group=group, **frames, **options
        )
    if options:
        raise UserError(f"{min(options)}= is for tables, but the inputs are the column {samples!r}")
    used, arrays = {"x": samples, "y": label, "client": client, "task": task, "group": group}, {}
    for split, columns in splits.items():
        _require_columns(columns, [samples], f"the {split} split has")
        arrays[split] = {role: columns[name] for role, name in used.items() if name}
    # The labels stay numbers, so that `scenario.class_order` may list those.
    class_names = {"class_names": np.array(names)} if names else {}
    return array_data(arrays, class_names | _left_out(splits["train"], used))


def _by_split(datasets: Mapping[str, Any]) -> dict[str, Any]:
    """Return the data sets as `train`, `validation` and `test`, however those are spelt."""
    if not isinstance(datasets, Mapping):
        raise UserError('from_dataset_dict takes splits by name, as in {"train": dataset}')
    spelling = {TRAIN: "train", VALIDATION: "validation", TEST: "test"}
    splits = {spelling[SPLITS_BY_NAME[n]]: d for n, d in datasets.items() if n in SPLITS_BY_NAME}
    if len(splits) < len(datasets) or "train" not in splits:
        raise UserError(
            f"the splits are {listed(datasets) or 'missing'}, but must be train, and any of "
            "validation and test. Rename or remove the others"
        )
    if empty := [name for name, dataset in splits.items() if not getattr(dataset, "num_rows", 0)]:
        raise UserError(f"the {empty[0]} split must be a Hugging Face Dataset with some rows")
    return splits


def _require_columns(columns: Mapping[str, Any], names: Iterable[str | None], lead: str) -> None:
    for name in filter(None, names):
        if name not in columns:
            raise UserError(f"{lead} no column {name!r}, only {listed(columns)}")


def _input_column(columns: Mapping[str, np.ndarray]) -> str | None:
    """Return the one column of images or vectors, or None if the columns make a table."""
    inputs = [name for name, values in columns.items() if values.ndim > 1]
    if len(inputs) > 1:
        raise UserError(f"the columns {listed(inputs)} could each be the input; keep one")
    return inputs[0] if inputs else None


def _named(numbers: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Return the names of a `ClassLabel`'s numbers, of which -1 and None stand for no name."""
    return np.array(["" if number in (None, -1) else names[number] for number in numbers.tolist()])


def _left_out(columns: Iterable[str], used: Mapping[str, str | None]) -> dict[str, np.ndarray]:
    """Return the unused columns without their values, so that the run names them as left out."""
    return {f"{name} (a column)": np.zeros(0) for name in columns if name not in used.values()}


def _joined_columns(partitions: Sequence[Any]) -> dict[str, np.ndarray]:
    """Return each column of some Hugging Face data sets, joined end to end."""
    # Their NumPy format imports a name that torchvision lacks.
    tables = [partition.with_format(None)[:] for partition in partitions]
    return {
        name: np.array([*chain.from_iterable(table[name] for table in tables)])
        for name in tables[0]
    }
