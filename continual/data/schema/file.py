"""This module reads and writes a schema as YAML."""

import datetime
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import ValidationError

from continual.data.files import existing_path, explaining_read_errors, refuse_above
from continual.data.names import printable
from continual.data.schema.layout import STEPS
from continual.data.schema.statement import Kind, Schema
from faircfl.core.errors import UserError

MAX_BYTES = 16 * 2**20
EPOCH = datetime.date(1970, 1, 1)
_HEADING = "# This schema says what the data holds. Once a run uses it, only append to it.\n"


class _TextLoader(yaml.BaseLoader):
    """This loader keeps every value as text, so that the labels no and 010 stay as they are."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise ValueError(f"a key is there twice, below line {node.start_mark.line + 1}")
        return mapping


def read_schema(path: str | Path) -> Schema:
    """Return the schema in a file, or raise a UserError that names what is wrong with it."""
    file = existing_path(path, "a file that `faircfl schema` wrote", "data.schema")
    with explaining_read_errors(file, "a schema"):
        refuse_above(file.stat().st_size, MAX_BYTES, "bytes", file)
        tree = yaml.load(file.read_bytes(), _TextLoader)
        if not isinstance(tree, dict) or not isinstance(tree.get("columns", {}), dict):
            raise ValueError("it must have the keys label, labels and columns")
        tree = _without_blanks(tree)
        tree["columns"] = {name: _column(each) for name, each in tree.get("columns", {}).items()}
    try:
        schema = Schema.model_validate(tree)
    except ValidationError as error:
        problem = error.errors()[0]
        where = "".join(f"{part}: " for part in problem["loc"])
        cause = problem["msg"].removeprefix("Value error, ")
        raise UserError(printable(f"The schema {file} is not valid: {where}{cause}")) from None
    if not schema.labels:
        raise UserError(f"The schema {file} must list its labels.")
    return schema


def schema_text(schema: Schema) -> str:
    """Return the contents of a schema's file."""
    tree = schema.model_dump(mode="json", exclude_defaults=True)
    if schema.describes_table:
        tree = {"label": schema.label} | tree
    for column in tree.get("columns", {}).values():
        write = _date_of if column["kind"] == Kind.DATE else _plain_number
        for key in column.keys() & {"quantiles", "range"}:
            column[key] = [write(value) for value in column[key]]
    body = yaml.safe_dump(
        tree, sort_keys=False, default_flow_style=None, allow_unicode=True, width=96
    )
    return _HEADING + body


def _without_blanks(tree: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in tree.items() if value != ""}


def _column(written: object) -> object:
    """Turn a column's dates into days, and spread quantiles over a range that has none."""
    if not isinstance(written, dict):
        return {"kind": written}
    column = _without_blanks(written)
    if column.get("kind") == Kind.DATE and "quantiles" in column:
        dates = map(datetime.date.fromisoformat, column["quantiles"])
        column["quantiles"] = [(date - EPOCH).days for date in dates]
    if "range" in column and "quantiles" not in column:
        low, high = map(float, column["range"])
        column["quantiles"] = np.linspace(low, high, STEPS + 1).tolist()
    return column


def _date_of(days: float) -> datetime.date:
    return EPOCH + datetime.timedelta(days)


def _plain_number(value: float) -> float | int:
    return int(value) if value.is_integer() and abs(value) < 1e15 else value
