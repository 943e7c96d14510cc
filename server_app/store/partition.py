"""`partition.csv`: how many samples of each class each client holds in each task."""

import io
from collections.abc import Iterable, Sequence

import pandas as pd

from fairness.log import csv_text, unescape_name

NAMES = ["client", "class"]
COLUMNS = ["client", "task", "class", "train", "validation", "test"]


def format_partition(rows: Iterable[Sequence[object]]) -> bytes:
    """What a real site has not told the server stays empty."""
    table = pd.DataFrame(list(rows), columns=COLUMNS)
    return csv_text(table.astype(dict.fromkeys(COLUMNS[3:], "Int64"))).encode()


def parse_partition(data: bytes) -> pd.DataFrame:
    """Raises ValueError if the file is damaged."""
    table = pd.read_csv(
        io.BytesIO(data),
        usecols=COLUMNS,
        keep_default_na=False,  # NA may be a client
        na_values=dict.fromkeys(COLUMNS[4:], ("",)),
        converters=dict.fromkeys(NAMES, unescape_name),
        dtype={"task": "int64", "train": "int64", "validation": "float64", "test": "float64"},
    )
    return table[COLUMNS]
