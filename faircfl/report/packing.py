"""This module packs data into the page, whose script unpacks each part when it is needed."""

import base64
import gzip
import json
from typing import Any

import pandas as pd

# A view holds plain values for the page's script.
View = dict[str, Any]


def base64_text(data: bytes) -> str:
    """Return bytes as text that is safe anywhere in HTML."""
    return base64.b64encode(data).decode("ascii")


def pack(view: View) -> str:
    """Return a view as gzipped JSON in base64."""
    text = json.dumps(view, separators=(",", ":"))
    return base64_text(gzip.compress(text.encode(), compresslevel=6, mtime=0))


def plain_columns(table: pd.DataFrame) -> dict[str, list[Any]]:
    """Return a table as a list for each column, with None where a value is undefined."""
    values = table.round(6).astype(object).where(table.notna(), None)
    return {str(name): column.tolist() for name, column in values.items()}
