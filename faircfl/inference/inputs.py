"""New data as a finished run's model takes it, with all that is needed to report on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, ValidationError

from faircfl.config.validation import explain, unknown
from faircfl.core.notes import Note


class FileOptions(BaseModel):
    """How this file is written. The run's own are not inherited: its file may have differed."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    sheet: str | None = None
    columns: tuple[str, ...] = ()  # their names, if the file has no header
    label: str | None = None  # the column, if it is not named as in training


def file_options(given: Mapping[str, object]) -> FileOptions:
    if strange := given.keys() - FileOptions.model_fields.keys():
        raise unknown("option", min(strange), FileOptions.model_fields)
    try:
        return FileOptions.model_validate(given)
    except ValidationError as error:
        raise explain(error, "data") from None


@dataclass(frozen=True)
class Inputs:
    x: np.ndarray  # in the form of the run's spec
    rows: pd.DataFrame  # the input itself, as text
    # Each row's label, client, task and group, for those of them that the input has.
    roles: dict[str, list[str]] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
