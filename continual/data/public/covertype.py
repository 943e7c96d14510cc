"""This module reads UCI's Covertype (Blackard, Dean and Anderson, 1998)."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from continual.data.base import DataSource
from continual.data.files import existing_path, explaining_read_errors
from continual.data.names import name_key
from continual.data.public.downloads import RemoteFile, download_files
from continual.data.samples import Samples
from continual.data.schema.layout import Layout
from continual.data.schema.statement import ColumnSchema, Kind, Schema
from continual.data.tables.describing import Describer, own_min_rows
from continual.data.tables.formats import read_cells
from continual.data.tables.numbers import read_numbers
from continual.data.tables.parsing import Parsed
from continual.data.tables.raw import table_spec
from continual.data.tables.rules import current_rules
from continual.data.types import Dataset, Spec, Split
from faircfl.core.errors import UserError

# The copy of UCI's file that scikit-learn uses, and its hash from there.
_URL = "https://ndownloader.figshare.com/files/5976039"
_SHA256 = "614360d0257557dd1792834a85a1cdebfadc3c4f30b011d56afee7ffb5b15771"
_FILE_NAMES = ("covtype.data.gz", "covtype.data", "train.csv", "covtype.csv")
_CLASSES = (
    "spruce-fir",
    "lodgepole pine",
    "ponderosa pine",
    "cottonwood-willow",
    "aspen",
    "douglas-fir",
    "krummholz",
)
_MEASURED = (
    "Elevation",
    "Aspect",
    "Slope",
    "Horizontal_Distance_To_Hydrology",
    "Vertical_Distance_To_Hydrology",
    "Horizontal_Distance_To_Roadways",
    "Hillshade_9am",
    "Hillshade_Noon",
    "Hillshade_3pm",
    "Horizontal_Distance_To_Fire_Points",
)
_COLUMNS = (
    *_MEASURED,
    *(f"Wilderness_Area{number}" for number in range(1, 5)),
    *(f"Soil_Type{number}" for number in range(1, 41)),
)
# A run of format 1 or 2 takes the columns in this form.
_STANDARDISED = Spec(
    "vector", (len(_COLUMNS),), scaled=tuple(range(len(_MEASURED))), columns=_COLUMNS
)


@dataclass(frozen=True, kw_only=True)
class Covertype(DataSource):
    """Covertype gives the kind of forest, one of 7, for 54 features of a patch of land.

    Attributes:
        path: UCI's `covtype.data`, gzipped or not, Kaggle's CSV file, or the folder of either.
            None downloads UCI's file.
    """

    remote: ClassVar[RemoteFile] = RemoteFile(_FILE_NAMES[0], _URL, f"sha256:{_SHA256}")

    def load(self, seed: int) -> Dataset:
        """Return the data set, with splits that `seed` decides."""
        file = _find_file(self.path or download_files("covertype", [self.remote]))
        rows = _read(file)
        labels = rows[:, -1]
        if rows.shape[1] != len(_COLUMNS) + 1 or not np.isin(labels, range(1, 8)).all():
            raise UserError(
                f"Each row of {file} must hold {len(_COLUMNS)} features and a cover type from "
                "1 to 7. For other tables, use data=table."
            )
        split = Split(rows[:, :-1], labels.astype(np.int64) - 1)
        dataset = Samples(_STANDARDISED, _CLASSES, split).split(seed)
        return dataset if current_rules().hashed else _with_schema(dataset)


def _with_schema(dataset: Dataset) -> Dataset:
    """Return the data set as a table, with a schema that is drafted from its training rows."""
    kinds = {name: Kind.NUMBER if name in _MEASURED else Kind.BINARY for name in _COLUMNS}
    columns = {name: ColumnSchema(kind=kind) for name, kind in kinds.items()}
    schema, train = Schema(label="Cover_Type", labels=_CLASSES, columns=columns), dataset.train.x
    parsed = {name_key(name): Parsed(train[:, place]) for place, name in enumerate(_COLUMNS)}
    describer = Describer()
    describer.add(parsed, np.arange(len(train)), schema)
    layout = Layout.first(describer.describe(schema, own_min_rows(len(train)), {}), may_grow=False)
    # The raw samples keep the file's order of columns.
    rooms = {room.column: room for room in layout.rooms}
    layout = replace(layout, rooms=tuple(rooms[key] for key in parsed), rows=len(train))
    return replace(dataset, spec=table_spec(layout))


def _find_file(given: str | Path) -> Path:
    """Return the file that was given, or the first of `_FILE_NAMES` in the folder that was."""
    wanted = f"one of {', '.join(_FILE_NAMES)}, or its folder"
    path = existing_path(given, wanted)
    if not path.is_dir():
        return path
    found = [path / name for name in _FILE_NAMES if (path / name).is_file()]
    return existing_path(found[0] if found else path / _FILE_NAMES[0], wanted)


def _read(file: Path) -> np.ndarray:
    """Return the rows of UCI's bare file or of a table with a header, with the label last."""
    if ".data" in file.suffixes:
        with explaining_read_errors(file, "UCI's covtype.data"):
            return np.loadtxt(file, np.int32, delimiter=",", ndmin=2).astype(np.float32)
    cells = read_cells(file, "Cover_Type", encoding_option=None)
    columns = [cells.column(name, "data=covertype") for name in (*_COLUMNS, "Cover_Type")]
    return np.stack([read_numbers(column, None) for column in columns], axis=1)
