"""This module finds and reads the IDX files of the MNIST family, gzipped or not."""

import gzip
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from continual.data.files import explaining_read_errors
from continual.data.splitting import stratified_splits
from continual.data.types import Dataset, Spec, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

_IMAGES = re.compile(r"(?P<stem>.*?)-?images[-.]idx3-ubyte(\.gz)?")
_SPLIT_SUFFIX = re.compile(r"(^|-)(train|test|t10k)$")
# Where torchvision and NIST's archive put the files.
_SUBFOLDERS = (".", "raw", "gzip", "{name}/raw")
_GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True)
class IdxSet:
    """An IDX set is the image files of one data set. Their label files lie beside them."""

    train: Path
    test: Path | None = None


def file_names(*stems: str) -> list[str]:
    """Return the names of the gzipped image file and label file of each stem, such as `train`."""
    names = []
    for stem in stems:
        names += [f"{stem}-images-idx3-ubyte.gz", f"{stem}-labels-idx1-ubyte.gz"]
    return names


def _sets_in(folders: list[Path]) -> dict[str, IdxSet]:
    """Return the data sets in these folders. Of several copies of a file, the first counts."""
    train: dict[str, Path] = {}
    test: dict[str, Path] = {}
    names = []
    for folder in folders:
        for file in sorted(folder.glob("[!.]*")):
            match = _IMAGES.fullmatch(file.name)
            if match and file.is_file():
                name = _SPLIT_SUFFIX.sub("", match["stem"])
                split = test if match["stem"].endswith(("test", "t10k")) else train
                split.setdefault(name, file)
                names.append(name)
    # Test files that stand alone are all the data that there is.
    return {
        name: IdxSet(train[name], test.get(name)) if name in train else IdxSet(test[name])
        for name in names
    }


def find_sets(path: Path, folder_name: str) -> dict[str, IdxSet]:
    """Return the data sets in a folder, or the one that a file belongs to.

    Args:
        path: a folder, or any one IDX file.
        folder_name: torchvision's name for the data set, after which it names a subfolder.

    Returns:
        Each set by the start of its files' names, such as `emnist-letters`, or "" for MNIST.
    """
    if path.is_file():
        stem = re.split(r"-?(?:images|labels)[-.]idx", path.name)[0]
        wanted = _SPLIT_SUFFIX.sub("", stem)
        sets = {name: files for name, files in _sets_in([path.parent]).items() if name == wanted}
    else:
        sets = _sets_in([path / each.format(name=folder_name) for each in _SUBFOLDERS])
    if not sets:
        raise UserError(
            f"Found no IDX images at {path}. Set data.path to a folder that holds "
            "NAME-images-idx3-ubyte and NAME-labels-idx1-ubyte, gzipped or not."
        )
    return sets


def read_pair(images_file: Path) -> Split:
    """Return a file's images as (samples, 1, height, width), with the labels from beside it."""
    name = re.sub(r"images([-.])idx3-ubyte(\.gz)?$", r"labels\1idx1-ubyte", images_file.name)
    choices = [images_file.with_name(name + suffix) for suffix in ("", ".gz")]
    labels_file = next((file for file in choices if file.is_file()), None)
    if labels_file is None:
        raise UserError(f"{images_file} has no labels. Put {name} or {name}.gz beside it.")
    images, labels = _read(images_file, dimensions=3), _read(labels_file, dimensions=1)
    if len(images) != len(labels) or not len(labels):
        raise UserError(
            f"{images_file} holds {len(images)} images and {labels_file.name} holds "
            f"{len(labels)} labels. Use a matching pair of files with at least one image."
        )
    return Split(images[:, None], labels.astype(np.int64))


def as_dataset(
    train: Split, test: Split | None, classes: tuple[str, ...], seed: int, *notes: Note
) -> Dataset:
    """Return the data set, with validation cut from `train`, and test too if there is none."""
    if test is None:
        notes += (Note("One pair of IDX files: split 70/10/20 by class, from the seed."),)
    splits = stratified_splits(train, classes, seed, test=test)
    return Dataset(Spec("image", train.x.shape[1:]), classes, *splits, notes=notes)


def _read(file: Path, dimensions: int) -> np.ndarray:
    """Return the array of bytes in an IDX file."""
    with explaining_read_errors(file, "an IDX file"):
        data = file.read_bytes()
        if data[:2] == _GZIP_MAGIC:
            data = gzip.decompress(data)
        # The header is two zeros, 8 for unsigned bytes, the dimensions, and then their sizes.
        if data[:4] != bytes([0, 0, 8, dimensions]):
            raise ValueError(f"it does not start like {dimensions}-dimensional IDX data of bytes")
        shape = np.frombuffer(data, ">u4", dimensions, offset=4).tolist()
        values = np.frombuffer(data, np.uint8, offset=4 + 4 * dimensions)
        if len(values) != math.prod(shape):
            raise ValueError(
                f"it holds {len(values)} of {math.prod(shape)} values. Fetch it again."
            )
        return values.reshape(shape)
