"""This module reads EMNIST (Cohen, Afshar, Tapson and van Schaik, 2017)."""

from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase, digits
from typing import ClassVar, Literal

import numpy as np

from continual.data.base import DataSource
from continual.data.encoders.embedding import Encoder, embed_splits
from continual.data.files import existing_path
from continual.data.pixels import Side, resize
from continual.data.public.downloads import RemoteFile, download_from_zip
from continual.data.public.idx import IdxSet, as_dataset, file_names, find_sets, read_pair
from continual.data.types import Dataset, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

# In these splits, a lower-case letter that looks like its capital is one class with it.
_MERGED = digits + ascii_uppercase + "abdefghnqrt"
_CLASSES = {
    "balanced": _MERGED,
    "bymerge": _MERGED,
    "byclass": digits + ascii_uppercase + ascii_lowercase,
    "letters": ascii_uppercase,
    "digits": digits,
    "mnist": digits,
}
_SPLIT_BY_HIGHEST_LABEL = {9: "digits", 26: "letters", 46: "bymerge", 61: "byclass"}


@dataclass(frozen=True, kw_only=True)
class Emnist(DataSource):
    """EMNIST has 28×28 grey images of handwritten digits and letters.

    Attributes:
        path: a folder of IDX files, gzipped or not, or one of the files. None downloads them.
        split: which of EMNIST's sets of classes to use. The files of a split that has more
            classes will also do.
        size: the side in pixels that images are resized to. None keeps 28.
        encoder: `edges`, or a pretrained model whose embedding replaces each image.
    """

    split: Literal["balanced", "bymerge", "byclass", "letters", "digits", "mnist"] = "balanced"
    size: Side | None = None
    encoder: Encoder = None

    # The address and the hash are those that torchvision publishes.
    remote: ClassVar[RemoteFile] = RemoteFile(
        "gzip.zip",
        "https://biometrics.nist.gov/cs_links/EMNIST/gzip.zip",
        "md5:58c8d27c78d21e728a6bc7b3cc06412e",
    )

    def load(self, seed: int) -> Dataset:
        """Return the data set. `seed` cuts the splits that the files do not give."""
        name, files = self._find_files()
        samples = read_pair(files.train)
        stored = _stored_split(name, samples, files.train)
        classes = tuple(_CLASSES[self.split])
        notes = []
        if stored != self.split:
            merged = ", with upper and lower case merged" if self.split == "letters" else ""
            notes.append(
                Note(
                    f"These are not EMNIST's {self.split} files: the {len(classes)} classes come "
                    f"from {files.train.name}{merged}."
                )
            )
        test = self._convert(read_pair(files.test), stored, files.test) if files.test else None
        train = self._convert(samples, stored, files.train)
        return embed_splits(as_dataset(train, test, classes, seed, *notes), self.encoder)

    def _find_files(self) -> tuple[str, IdxSet]:
        """Return the start of the names of the files to read, and those files."""
        path = existing_path(self.path or self._download(), "a folder of EMNIST's IDX files")
        sets = find_sets(path, "EMNIST")
        if len(sets) > 1:
            found = ", ".join(sets)
            sets = {name: sets[name] for name in sets if self.split in name.split("-")}
            if len(sets) != 1:
                raise UserError(
                    f"{path} holds several data sets ({found}), and data.split={self.split} does "
                    "not single one out. Change data.split, or set data.path to one images file."
                )
        return sets.popitem()

    def _download(self) -> Path:
        names = file_names(f"emnist-{self.split}-train", f"emnist-{self.split}-test")
        return download_from_zip("EMNIST/raw", self.remote, names)

    def _convert(self, samples: Split, stored: str, file: Path) -> Split:
        """Keep the chosen split's classes, number them from 0, and turn the images upright."""
        stored_classes, wanted = _CLASSES[stored], _CLASSES[self.split]
        first_label = 1 if stored == "letters" else 0
        labels = samples.y - first_label
        if labels.min() < 0 or labels.max() >= len(stored_classes):
            raise UserError(
                f"The labels of {file} run from {samples.y.min()} to {samples.y.max()}, which "
                f"does not fit EMNIST's {stored} split. Use EMNIST's own files under their names."
            )
        if not set(wanted) <= set(stored_classes):
            raise UserError(
                f"data.split={self.split} has {len(wanted)} classes, which {file} ({stored}, "
                f"{len(stored_classes)} classes) does not hold. Set data.split={stored}."
            )
        # A lower-case letter that is not wanted joins its capital. Other unwanted classes get -1.
        new_numbers = [wanted.find(c if c in wanted else c.upper()) for c in stored_classes]
        renumbered = np.array(new_numbers)[labels]
        kept = renumbered >= 0
        upright = np.ascontiguousarray(samples.x[kept].swapaxes(2, 3))
        return Split(resize(upright, self.size), renumbered[kept])


def _stored_split(name: str, samples: Split, file: Path) -> str:
    """Return the split that the files hold, going by their name or else by their labels."""
    named = [word for word in name.split("-") if word in _CLASSES]
    stored = named[0] if named else _SPLIT_BY_HIGHEST_LABEL.get(int(samples.y.max()))
    if stored is None:
        raise UserError(
            f"Cannot tell which EMNIST split {file} is. Start the files' names with emnist-SPLIT-, "
            f"where SPLIT is one of {', '.join(_CLASSES)}."
        )
    return stored
