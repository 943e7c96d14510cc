"""`partition.csv` says how many samples of each class each client holds in each task."""

import io
from collections.abc import Iterable, Sequence

import pandas as pd

from fairness.log import csv_text, unescape_name

COLUMNS = ["client", "task", "class", "train", "validation", "test"]
_NAME_COLUMNS = ["client", "class"]
_COUNT_COLUMNS = ["train", "validation", "test"]


def format_partition(rows: Iterable[Sequence[object]]) -> bytes:
    """Return the file's contents. A count that a real site has not told the server stays empty."""
    table = pd.DataFrame(list(rows), columns=COLUMNS)
    return csv_text(table.astype(dict.fromkeys(_COUNT_COLUMNS, "Int64"))).encode()


def parse_partition(data: bytes) -> pd.DataFrame:
    """Return the table in the file's contents, or raise ValueError if they are damaged."""
    table = pd.read_csv(
        io.BytesIO(data),
        usecols=COLUMNS,
        keep_default_na=False,  # NA may be a client
        na_values={"validation": [""], "test": [""]},
        converters=dict.fromkeys(_NAME_COLUMNS, unescape_name),
        dtype={"task": "int64", "train": "int64", "validation": "float64", "test": "float64"},
    )
    return table[COLUMNS]


def partition_rows(table: pd.DataFrame | None) -> list[tuple[object, ...]]:
    """Return the rows of what `parse_partition` gave, as `format_partition` takes them."""
    return [] if table is None else list(table.itertuples(index=False, name=None))
