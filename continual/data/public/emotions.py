"""This module reads the Emotions data set (Saravia, Liu, Huang, Wu and Chen, 2018)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from continual.data.base import DataSource
from continual.data.encoders.words import TextOptions
from continual.data.files import entries, existing_path
from continual.data.names import name_key
from continual.data.public.downloads import RemoteFile, download_files
from continual.data.samples import SPLITS_BY_NAME, TRAIN, Samples
from continual.data.tables.cells import as_name, as_text
from continual.data.tables.formats import read_cells, read_labelled_lines
from continual.data.types import Dataset, Split
from faircfl.core.errors import UserError

_REVISION = "cab853a1dbdf4c42c2b3ef2173804746df8825fe"
_URL = f"https://huggingface.co/datasets/dair-ai/emotion/resolve/{_REVISION}/split"
_SHARD = "-00000-of-00001"
_FILE_NAMES = [f"{split}{_SHARD}.parquet" for split in ("train", "validation", "test")]
# Their hashes are not known here, so only the revision in the address fixes their contents.
_REMOTE_FILES = [RemoteFile(name, f"{_URL}/{name}") for name in _FILE_NAMES]
# In the order that the authors' Parquet files number them.
_CLASSES = ("sadness", "joy", "love", "anger", "fear", "surprise")
# A file gives a label by its name or by its number.
_CLASS_OF_LABEL = {name: number for number, name in enumerate(_CLASSES)}
_CLASS_OF_LABEL |= {str(number): number for number in range(len(_CLASSES))}


@dataclass(frozen=True, kw_only=True)
class Emotions(TextOptions, DataSource):
    """Emotions has short English texts, each labelled with one of six emotions.

    It also takes the options of `TextOptions`: `vocabulary`, `length` and `encoder`.

    Attributes:
        path: a folder with a train, a validation and a test file, as lines of `text;label`, CSV,
            TSV or Parquet, or else one such file. None downloads the authors' Parquet files.
    """

    def load(self, seed: int) -> Dataset:
        """Return the data set. `seed` cuts the splits that the files do not give."""
        path = self.path or download_files("emotions", _REMOTE_FILES)
        files = _files_by_role(existing_path(path, "a folder with train.txt, val.txt and test.txt"))
        rows = []
        for role in sorted(files):
            rows += [(text, label, role) for text, label in _read(files[role])]
        texts, labels, roles = zip(*rows, strict=True)
        spec, x = self.encode_texts(texts)
        split = Split(x, np.array(labels))
        return Samples(spec, _CLASSES, split, np.array(roles), frozenset(files), texts).split(seed)


def _role_of(file: Path) -> int | None:
    """Return the split that a data file's name stands for, or None if it names none."""
    if file.suffix.lower() not in (".txt", ".parquet", ".csv", ".tsv"):
        return None
    return SPLITS_BY_NAME.get(file.stem.lower().removesuffix(_SHARD))


def _files_by_role(path: Path) -> dict[int, Path]:
    """Return the file of each split.

    A train file brings the files of its format that lie beside it. Any other file stands alone.
    """
    if path.is_file() and _role_of(path) != TRAIN:
        return {TRAIN: path}
    if path.is_dir():
        candidates = entries(path)
    else:
        candidates = [file for file in entries(path.parent) if file.suffix == path.suffix]
    files = {role: file for file in candidates if (role := _role_of(file)) is not None}
    if TRAIN not in files:
        raise UserError(
            f"{path} has no train.txt or {_FILE_NAMES[0]}. Put one there, or set data.path to a "
            "file."
        )
    return files


def _read(file: Path) -> list[tuple[str, int]]:
    """Return each text of a file with the number of its class."""
    if file.suffix.lower() == ".txt":
        cells = read_labelled_lines(file)
    else:
        cells = read_cells(file, "label", encoding_option=None)
    text, label = (cells.column(name, "data=emotions") for name in ("text", "label"))
    for value in label.values:
        if name_key(as_name(value)) not in _CLASS_OF_LABEL:
            raise label.error(
                value, f"is not one of {', '.join(_CLASSES)}. For other labels, use data=table."
            )
    if "" in text.values:
        raise text.error("", "is empty. Remove the line.")
    labels = [_CLASS_OF_LABEL[name_key(name)] for name in label.strings(as_name)]
    return list(zip(text.strings(as_text), labels, strict=True))
