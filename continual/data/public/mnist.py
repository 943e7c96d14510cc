"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017)."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from continual.data.base import DataSource
from continual.data.encoders.embedding import Encoder, embed_splits
from continual.data.files import existing
from continual.data.pixels import Side, resize
from continual.data.public.downloads import download_with_torchvision
from continual.data.public.idx import as_dataset, file_names, find_sets, read_pair
from continual.data.types import Dataset, Split
from faircfl.core.errors import UserError

_FILES = file_names("train", "t10k")


@dataclass(frozen=True, kw_only=True)
class Mnist(DataSource):
    size: Side | None = None  # None keeps 28
    encoder: Encoder = None

    torchvision_name: ClassVar[str] = "MNIST"
    source: ClassVar[str] = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    classes: ClassVar[tuple[str, ...]] = tuple("0123456789")

    def load(self, seed: int) -> Dataset:
        given = self.path or download_with_torchvision(self.torchvision_name, _FILES, self.source)
        path = existing(given, "a folder of IDX files")
        sets = find_sets(path, self.torchvision_name)
        if "" not in sets and len(sets) > 1:
            raise UserError(f"{path} holds several data sets. Set data.path to one images file.")
        name, files = min(sets.items())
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
                f"The labels of {file} reach {samples.y.max()}, but {self.torchvision_name} has "
                f"{len(self.classes)} classes. Check data.path."
            )
        return Split(resize(samples.x, self.size), samples.y)


@dataclass(frozen=True, kw_only=True)
class FashionMnist(Mnist):
    torchvision_name: ClassVar[str] = "FashionMNIST"
    source: ClassVar[str] = "https://github.com/zalandoresearch/fashion-mnist"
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
