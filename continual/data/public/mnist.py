"""This module reads MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao et al., 2017)."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from continual.data.base import DataSource
from continual.data.encoders.embedding import Encoder, embed_splits
from continual.data.files import existing_path
from continual.data.pixels import Side, resize
from continual.data.public.downloads import RemoteFile, download_files
from continual.data.public.idx import as_dataset, file_names, find_sets, read_pair
from continual.data.types import Dataset, Split
from faircfl.core.errors import UserError


def _remote_files(base_url: str, *md5s: str) -> tuple[RemoteFile, ...]:
    """Return the training images and labels, then the test images and labels, with these hashes."""
    pairs = zip(file_names("train", "t10k"), md5s, strict=True)
    return tuple(RemoteFile(name, f"{base_url}/{name}", f"md5:{md5}") for name, md5 in pairs)


@dataclass(frozen=True, kw_only=True)
class Mnist(DataSource):
    """MNIST has 28×28 grey images of handwritten digits.

    Attributes:
        path: a folder of IDX files, gzipped or not, or one of the files. None downloads them.
        size: the side in pixels that images are resized to. None keeps 28.
        encoder: `edges`, or a pretrained model whose embedding replaces each image.
    """

    size: Side | None = None
    encoder: Encoder = None

    title: ClassVar[str] = "MNIST"  # it also names the folder in the cache
    classes: ClassVar[tuple[str, ...]] = tuple("0123456789")
    # The address and the hashes are those that torchvision publishes.
    remote: ClassVar[tuple[RemoteFile, ...]] = _remote_files(
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    )

    def load(self, seed: int) -> Dataset:
        """Return the data set. `seed` cuts the splits that the files do not give."""
        given = self.path or download_files(f"{self.title}/raw", self.remote)
        path = existing_path(given, "a folder of IDX files")
        sets = find_sets(path, self.title)
        if "" not in sets and len(sets) > 1:
            raise UserError(f"{path} holds several data sets. Set data.path to one images file.")
        name, files = min(sets.items())  # the set without a prefix, or else the only one
        if name.startswith("emnist"):
            raise UserError(
                f"{files.train} is EMNIST, which is stored transposed. Use data=emnist."
            )
        test = self._read(files.test) if files.test else None
        dataset = as_dataset(self._read(files.train), test, self.classes, seed)
        return embed_splits(dataset, self.encoder)

    def _read(self, file: Path) -> Split:
        samples = read_pair(file)
        if samples.y.max() >= len(self.classes):
            raise UserError(
                f"The labels of {file} reach {samples.y.max()}, but {self.title} has "
                f"{len(self.classes)} classes. Check data.path."
            )
        return Split(resize(samples.x, self.size), samples.y)


@dataclass(frozen=True, kw_only=True)
class FashionMnist(Mnist):
    """Fashion-MNIST has 28×28 grey images of 10 kinds of clothing. Its options are `Mnist`'s."""

    title: ClassVar[str] = "FashionMNIST"
    classes: ClassVar[tuple[str, ...]] = (
        "t-shirt",
        "trouser",
        "pullover",
        "dress",
        "coat",
        "sandal",
        "shirt",
        "sneaker",
        "bag",
        "ankle boot",
    )
    # The address and the hashes are those that torchvision publishes.
    remote: ClassVar[tuple[RemoteFile, ...]] = _remote_files(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    )
