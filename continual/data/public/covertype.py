"""Forest cover types from map features (Blackard, Dean and Anderson, 1998; UCI)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from continual.data.base import DataSource
from continual.data.files import existing, reading
from continual.data.public.downloads import download_known_file
from continual.data.samples import Samples
from continual.data.tables.formats import read_cells
from continual.data.tables.numbers import read_numbers
from continual.data.types import Dataset, Spec, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

# The copy of UCI's file that scikit-learn uses, and its hash from there.
_URL = "https://ndownloader.figshare.com/files/5976039"
_SHA256 = "614360d0257557dd1792834a85a1cdebfadc3c4f30b011d56afee7ffb5b15771"
_FILES = ("covtype.data.gz", "covtype.data", "train.csv", "covtype.csv")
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
    def load(self, seed: int) -> Dataset:
        wanted = f"one of {', '.join(_FILES)}, or its folder"
        path = self.path or download_known_file("covertype", _URL, _FILES[0], _SHA256)
        file = existing(path, wanted)
        if file.is_dir():
            found = [file / name for name in _FILES if (file / name).is_file()]
            file = existing(found[0] if found else file / _FILES[0], wanted)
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


def _read(file: Path) -> np.ndarray:
    if ".data" in file.suffixes:
        with reading(file, "UCI's covtype.data"):
            return np.loadtxt(file, np.int32, delimiter=",", ndmin=2).astype(np.float32)
    cells = read_cells(file, "Cover_Type", encoding_option=None)
    columns = [cells.column(name, "data=covertype") for name in (*_COLUMNS, "Cover_Type")]
    return np.stack([read_numbers(column, None) for column in columns], axis=1)
