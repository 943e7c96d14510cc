"""This module holds what all readers of new data share: their options and their result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, ValidationError

from continual.data.schema.statement import DateOrder
from continual.data.types import Spec
from faircfl.config.validation import as_user_error, unknown_name_error
from faircfl.core.errors import UserError
from faircfl.core.notes import Note


class FileOptions(BaseModel):
    """File options say how a new file is written.

    They are not taken from the run, because its own file may have been written differently.

    Attributes:
        encoding: the file's text encoding.
        decimal: whether its numbers have a decimal point or a decimal comma.
        dates: whether 1/2/2024 has the day or the month first, if that differs from training.
        sheet: the sheet to read, in a workbook.
        columns: the names of the columns, if the file has no header.
        label: the column of labels, if it is not named as in training.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: DateOrder | None = None
    sheet: str | None = None
    columns: tuple[str, ...] = ()
    label: str | None = None


def file_options(given: Mapping[str, object]) -> FileOptions:
    """Return the options that a user gave, or raise a UserError that names the wrong one."""
    if unknown_names := given.keys() - FileOptions.model_fields.keys():
        raise unknown_name_error("option", min(unknown_names), FileOptions.model_fields)
    try:
        return FileOptions.model_validate(given)
    except ValidationError as error:
        raise as_user_error(error, "data") from None


@dataclass(frozen=True)
class Inputs:
    """Inputs are new data as a model takes it, with all that is needed to report on it.

    Attributes:
        x: the raw samples, in the form of the run's spec.
        rows: the text that stands beside each prediction: a table's cells, an image's file name
            or an array's index.
        roles: each row's `label`, `client`, `task` and `group`, for those that the data has.
        notes: how the data was read.
        row_notes: for each row of a table with a schema, the cells that the model could not use.
        is_blank: for each such row, whether it has nothing that the model can use.
    """

    x: np.ndarray
    rows: pd.DataFrame
    roles: dict[str, list[str]] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    row_notes: list[str] | None = None
    is_blank: np.ndarray | None = None


def require_same_encoder(encoded: Spec, trained: Spec) -> None:
    """Refuse new embeddings whose columns are not the last ones that the model was trained on."""
    if encoded.columns != trained.columns[-len(encoded.columns) :]:
        raise UserError("The files of data.encoder have changed since this run was trained.")
