"""This module chooses the reader for an object that is passed as a run's data."""

from collections.abc import Mapping

import pandas as pd
import torch

from continual.data.readers.frames import from_frame
from continual.data.readers.hugging_face import from_dataset_dict, from_partitioner
from continual.data.readers.in_memory import from_arrays, from_torch
from faircfl.core.errors import UserError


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
    if (
        isinstance(data, Mapping)
        and data
        and all(hasattr(each, "features") for each in data.values())
    ):
        return from_dataset_dict(data)
    if not hasattr(data, "streams"):
        raise UserError(
            "data must be a DataSource, a tuple (x, y, client, task), a DataFrame, a torch "
            f"Dataset, a DatasetDict or a partitioner, not {type(data).__name__}"
        )
    return data
