"""This module reads UCI's Covertype (Blackard, Dean and Anderson, 1998)."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from continual.data.base import DataSource
from continual.data.files import existing_path, explaining_read_errors
from continual.data.public.downloads import RemoteFile, download_files
from continual.data.samples import Samples
from continual.data.tables.formats import read_cells
from continual.data.tables.numbers import read_numbers
from continual.data.types import Dataset, Spec, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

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
_SPEC = Spec("vector", (len(_COLUMNS),), scaled=tuple(range(len(_MEASURED))), columns=_COLUMNS)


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
        note = Note(
            f"{len(_MEASURED)} measurements are standardised; the other columns are binary."
        )
        split = Split(rows[:, :-1], labels.astype(np.int64) - 1)
        return Samples(_SPEC, _CLASSES, split, notes=(note,)).split(seed)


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
