"""Short English texts, each with one of six emotions (Saravia, Liu, Huang, Wu and Chen, 2018)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from continual.data.base import DataSource
from continual.data.encoders.words import TextOptions
from continual.data.files import entries, existing
from continual.data.names import folded
from continual.data.public.downloads import download_files
from continual.data.samples import ROLES, TRAIN, Samples
from continual.data.tables.cells import as_name, as_text
from continual.data.tables.formats import read_cells, read_labelled_lines
from continual.data.types import Dataset, Split
from faircfl.core.errors import UserError

_REVISION = "cab853a1dbdf4c42c2b3ef2173804746df8825fe"
_URL = f"https://huggingface.co/datasets/dair-ai/emotion/resolve/{_REVISION}/split"
_FILES = [f"{split}-00000-of-00001.parquet" for split in ("train", "validation", "test")]
# In the order that the authors' Parquet files number them.
_CLASSES = ("sadness", "joy", "love", "anger", "fear", "surprise")
_INDEX = {name: i for i, emotion in enumerate(_CLASSES) for name in (emotion, str(i))}


@dataclass(frozen=True, kw_only=True)
class Emotions(TextOptions, DataSource):
    def load(self, seed: int) -> Dataset:
        path = self.path or download_files("emotions", _URL, _FILES)
        files = _files_by_role(existing(path, "a folder with train.txt, val.txt and test.txt"))
        rows = [(*row, role) for role in sorted(files) for row in _read(files[role])]
        texts, labels, roles = zip(*rows, strict=True)
        spec, x = self.encode_texts(texts)
        split = Split(x, np.array(labels))
        return Samples(spec, _CLASSES, split, np.array(roles), frozenset(files), texts).split(seed)


def _files_by_role(path: Path) -> dict[int, Path]:
    """A folder and its train file give the same splits. Any other file is split by the seed."""

    def role(file: Path) -> int | None:
        is_data = file.suffix.lower() in (".txt", ".parquet", ".csv", ".tsv")
        return ROLES.get(file.stem.lower().removesuffix("-00000-of-00001")) if is_data else None

    if path.is_file() and role(path) != TRAIN:
        return {TRAIN: path}
    siblings = (
        entries(path)
        if path.is_dir()
        else [file for file in entries(path.parent) if file.suffix == path.suffix]
    )
    files = {found: file for file in siblings if (found := role(file)) is not None}
    if TRAIN not in files:
        raise UserError(
            f"{path} has no train.txt or {_FILES[0]}. Put one there, or set data.path to a file."
        )
    return files


def _read(file: Path) -> list[tuple[str, int]]:
    is_lines = file.suffix.lower() == ".txt"
    cells = (
        read_labelled_lines(file) if is_lines else read_cells(file, "label", encoding_option=None)
    )
    text, label = (cells.column(name, "data=emotions") for name in ("text", "label"))
    for value in label.values:
        if folded(as_name(value)) not in _INDEX:
            raise label.error(
                value, f"is not one of {', '.join(_CLASSES)}. For other labels, use data=table."
            )
    if "" in text.values:
        raise text.error("", "is empty. Remove the line.")
    labels = [_INDEX[folded(name)] for name in label.strings(as_name)]
    return list(zip(text.strings(as_text), labels, strict=True))
