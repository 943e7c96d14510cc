"""This module reads the digits that come with scikit-learn (Alpaydin and Kaynak, UCI)."""

from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from continual.data.base import DataSource
from continual.data.encoders.embedding import Encoder, embed_splits
from continual.data.files import existing_path, explaining_read_errors
from continual.data.splitting import stratified_splits
from continual.data.types import Dataset, Spec, Split
from faircfl.core.errors import UserError

_CLASSES = tuple("0123456789")
_MAX_PIXEL = 16
_PACKAGED = "sklearn/datasets/data/digits.csv.gz"


@dataclass(frozen=True, kw_only=True)
class Digits(DataSource):
    """The digits are 8×8 grey images of handwriting, which need no download.

    Attributes:
        path: a file in the format of UCI's `optdigits.tra`, or that file's folder. None reads
            scikit-learn's copy.
        encoder: `edges`, or a pretrained model whose embedding replaces each image.
    """

    encoder: Encoder = None

    def load(self, seed: int) -> Dataset:
        """Return the data set, with splits that `seed` decides."""
        pixels, labels = self._read()
        images = np.round(pixels * (255 / _MAX_PIXEL)).astype(np.uint8).reshape(-1, 1, 8, 8)
        splits = stratified_splits(Split(images, labels.astype(np.int64)), _CLASSES, seed)
        return embed_splits(Dataset(Spec("image", (1, 8, 8)), _CLASSES, *splits), self.encoder)

    def _read(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a row of 64 pixels for each image, and the labels."""
        if self.path is None:
            # Importing scikit-learn to ask for it would take over a second.
            file = Path(str(distribution("scikit-learn").locate_file(_PACKAGED)))
        else:
            file = existing_path(self.path, "a file in the format of UCI's optdigits.tra")
        if file.is_dir():
            file = existing_path(file / "optdigits.tra", "optdigits.tra or its folder")
        with explaining_read_errors(file, "UCI's optdigits"):
            rows = np.loadtxt(file, delimiter=",", dtype=np.int64, ndmin=2)
        if (
            rows.shape[1] != 65
            or rows.min() < 0
            or rows.max() > _MAX_PIXEL
            or rows[:, -1].max() > 9
        ):
            raise UserError(f"Each line of {file} must hold 64 pixels from 0 to 16, then a digit.")
        return rows[:, :-1], rows[:, -1]
