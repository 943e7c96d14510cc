"""This module reads CIFAR-100 (Krizhevsky, Nair and Hinton, 2009)."""

import tarfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import ClassVar

import numpy as np

from continual.data.base import DataSource
from continual.data.encoders.embedding import Encoder, embed_images
from continual.data.files import (
    MAX_ARRAY_BYTES,
    existing_path,
    explaining_read_errors,
    refuse_above,
)
from continual.data.public.downloads import RemoteFile, download_files
from continual.data.readers.images import read_class_folders
from continual.data.readers.npz import read_npz
from continual.data.samples import TEST, TRAIN, Samples
from continual.data.types import Dataset, Spec, Split
from faircfl.core.errors import UserError

_URL = "https://www.cs.toronto.edu/~kriz"
_ARCHIVE = "cifar-100-binary.tar.gz"
_SHA256 = "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"
_MEMBERS = ("train.bin", "test.bin", "fine_label_names.txt")
_SHAPE = (3, 32, 32)
# A record holds a coarse label, a fine label, then the pixels.
_RECORD_BYTES = 2 + 3 * 32 * 32


@dataclass(frozen=True, kw_only=True)
class Cifar100(DataSource):
    """CIFAR-100 has 32×32 colour photographs of 100 classes.

    Attributes:
        path: the binary version's archive or unpacked folder, an .npz file, or a folder with
            `train` and `test` folders of images. None downloads the archive.
        encoder: `edges`, or a pretrained model whose embedding replaces each image.
    """

    encoder: Encoder = None

    remote: ClassVar[RemoteFile] = RemoteFile(_ARCHIVE, f"{_URL}/{_ARCHIVE}", f"sha256:{_SHA256}")

    def load(self, seed: int) -> Dataset:
        """Return the data set. `seed` cuts the splits that the files do not give."""
        path = self.path or download_files("cifar100", [self.remote])
        samples = _read(existing_path(path, f"{_ARCHIVE}, its unpacked folder or an .npz file"))
        return embed_images(samples, self.encoder).split(seed)


def _candidates(folder: Path) -> list[Path]:
    """Return the folder's files in the most preferred of the forms that it holds the data in."""
    for pattern in ("train.bin", "cifar-100-binary/train.bin", _ARCHIVE, "[!.]*.npz"):
        if files := sorted(folder.glob(pattern)):
            return files
    return []


def _read(path: Path) -> Samples:
    """Return the samples at a path, in whichever form they are."""
    if path.is_dir():
        candidates = _candidates(path)
        if len(candidates) == 1:
            path = candidates[0]
        elif (path / "train").is_dir():
            return read_class_folders(path, _SHAPE[1], grey=False)
    if path.suffix == ".npz":
        return read_npz(path)[0]
    with explaining_read_errors(path, "CIFAR-100's binary version"):
        if path.name in _MEMBERS:
            return _from_binary({name: path.with_name(name).read_bytes() for name in _MEMBERS})
        if path.name.endswith((".tar.gz", ".tar")) and "python" not in path.name:
            return _from_binary(_unpack(path))
    raise UserError(
        f"Found no single copy of CIFAR-100 at {path}. Set data.path to {_ARCHIVE} from {_URL}, "
        "its unpacked folder or an .npz file. The Python version is a pickle, which could run "
        "code, and is never read."
    )


def _unpack(archive: Path) -> dict[str, bytes]:
    """Return the contents of the archive's `_MEMBERS`, by name, without writing any to disk."""
    contents = {}
    with tarfile.open(archive) as opened:
        for member in opened:
            name = PurePosixPath(member.name).name
            if name in _MEMBERS and (content := opened.extractfile(member)):
                refuse_above(member.size, MAX_ARRAY_BYTES, "bytes", archive)
                contents[name] = content.read()
    if missing := [name for name in _MEMBERS if name not in contents]:
        raise ValueError(f"it does not hold {missing[0]}")
    return contents


def _from_binary(contents: dict[str, bytes]) -> Samples:
    """Return the samples in the files of the binary version, with its own test split."""
    classes = tuple(contents["fine_label_names.txt"].decode().split())

    def split(name: str) -> Split:
        if not contents[name] or len(contents[name]) % _RECORD_BYTES:
            raise ValueError(f"{name} is cut short. Fetch it again.")
        records = np.frombuffer(contents[name], np.uint8).reshape(-1, _RECORD_BYTES)
        if records[:, 1].max() >= len(classes):
            raise ValueError(f"{name} has labels that fine_label_names.txt does not name")
        return Split(records[:, 2:].reshape(-1, *_SHAPE), records[:, 1].astype(np.int64))

    train, test = split("train.bin"), split("test.bin")
    rows = Split(np.concatenate([train.x, test.x]), np.concatenate([train.y, test.y]))
    roles = np.repeat([TRAIN, TEST], [len(train.y), len(test.y)])
    return Samples(Spec("image", _SHAPE), classes, rows, roles, frozenset([TRAIN, TEST]))
