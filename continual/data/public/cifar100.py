"""CIFAR-100: 32×32 colour images (Krizhevsky, Nair and Hinton, 2009)."""

import tarfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from continual.data.base import DataSource
from continual.data.encoders.embedding import Encoder, embed_images
from continual.data.files import MAX_ARRAY_BYTES, existing, reading, refuse_above
from continual.data.public.downloads import download_known_file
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
# A coarse label, a fine label, then the pixels.
_RECORD = 2 + 3 * 32 * 32


@dataclass(frozen=True, kw_only=True)
class Cifar100(DataSource):
    encoder: Encoder = None

    def load(self, seed: int) -> Dataset:
        path = self.path or download_known_file("cifar100", f"{_URL}/{_ARCHIVE}", _ARCHIVE, _SHA256)
        samples = _read(existing(path, f"{_ARCHIVE}, its unpacked folder or an .npz file"))
        return embed_images(samples, self.encoder).split(seed)


def _read(path: Path) -> Samples:
    if path.is_dir():
        patterns = ("train.bin", "cifar-100-binary/train.bin", _ARCHIVE, "[!.]*.npz")
        found = next((files for p in patterns if (files := sorted(path.glob(p)))), [])
        if len(found) == 1:
            path = found[0]
        elif (path / "train").is_dir():
            return read_class_folders(path, _SHAPE[1], grey=False)
    if path.suffix == ".npz":
        return read_npz(path)[0]
    with reading(path, "CIFAR-100's binary version"):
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
    classes = tuple(contents["fine_label_names.txt"].decode().split())

    def split(name: str) -> Split:
        if not contents[name] or len(contents[name]) % _RECORD:
            raise ValueError(f"{name} is cut short. Fetch it again.")
        records = np.frombuffer(contents[name], np.uint8).reshape(-1, _RECORD)
        if records[:, 1].max() >= len(classes):
            raise ValueError(f"{name} has labels that fine_label_names.txt does not name")
        return Split(records[:, 2:].reshape(-1, *_SHAPE), records[:, 1].astype(np.int64))

    train, test = split("train.bin"), split("test.bin")
    rows = Split(np.concatenate([train.x, test.x]), np.concatenate([train.y, test.y]))
    roles = np.repeat([TRAIN, TEST], [len(train.y), len(test.y)])
    return Samples(Spec("image", _SHAPE), classes, rows, roles, frozenset([TRAIN, TEST]))
