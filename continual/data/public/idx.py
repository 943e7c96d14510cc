"""The IDX files of the MNIST family, gzipped or not."""

import gzip
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from continual.data.files import reading
from continual.data.splitting import stratified
from continual.data.types import Dataset, Spec, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

_IMAGES = re.compile(r"(?P<stem>.*?)-?images[-.]idx3-ubyte(\.gz)?")
_ROLE = re.compile(r"(^|-)(train|test|t10k)$")
# Where torchvision and NIST's archive put the files.
_SUBFOLDERS = (".", "raw", "gzip", "{name}/raw")


@dataclass(frozen=True)
class IdxSet:
    """The image files of one data set. Their label files lie beside them."""

    train: Path
    test: Path | None = None


def file_names(*stems: str) -> list[str]:
    """The image file and the label file of each stem, such as `train`."""
    return [f"{stem}-{kind}-ubyte" for stem in stems for kind in ("images-idx3", "labels-idx1")]


def find_sets(path: Path, name: str) -> dict[str, IdxSet]:
    """The data sets in a folder, or the one that a file belongs to, by the start of their names."""
    folders = [path.parent] if path.is_file() else [path / s.format(name=name) for s in _SUBFOLDERS]
    roles: dict[str, dict[bool, Path]] = {}
    for file in (file for folder in folders for file in sorted(folder.glob("[!.]*"))):
        if file.is_file() and (match := _IMAGES.fullmatch(file.name)):
            is_test = match["stem"].endswith(("test", "t10k"))
            roles.setdefault(_ROLE.sub("", match["stem"]), {}).setdefault(is_test, file)
    sets = {
        stem: IdxSet(files[False], files.get(True)) if False in files else IdxSet(files[True])
        for stem, files in roles.items()
    }
    if path.is_file():
        stem = _ROLE.sub("", re.split(r"-?(?:images|labels)[-.]idx", path.name)[0])
        sets = {stem: sets[stem]} if stem in sets else {}
    if not sets:
        raise UserError(
            f"Found no IDX images at {path}. Set data.path to a folder that holds "
            "NAME-images-idx3-ubyte and NAME-labels-idx1-ubyte, gzipped or not."
        )
    return sets


def read_pair(images_file: Path) -> Split:
    """Images (samples, 1, height, width) as they are stored, and their labels."""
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
    """Cuts validation from `train`, and test too if it had no files of its own."""
    if test is None:
        notes += (Note("One pair of IDX files: split 70/10/20 by class, from the seed."),)
    splits = stratified(train, classes, seed, test=test)
    return Dataset(Spec("image", train.x.shape[1:]), classes, *splits, notes=notes)


def _read(file: Path, dimensions: int) -> np.ndarray:
    with reading(file, "an IDX file"):
        data = file.read_bytes()
        if data[:2] == b"\x1f\x8b":
            data = gzip.decompress(data)
        if data[:4] != bytes([0, 0, 8, dimensions]):
            raise ValueError(f"it does not start like {dimensions}-dimensional IDX data of bytes")
        shape = np.frombuffer(data, ">u4", dimensions, offset=4).tolist()
        values = np.frombuffer(data, np.uint8, offset=4 + 4 * dimensions)
        if len(values) != math.prod(shape):
            raise ValueError(
                f"it holds {len(values)} of {math.prod(shape)} values. Fetch it again."
            )
        return values.reshape(shape)
