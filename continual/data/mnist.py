"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017)."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from continual.data.base import DataSource
from continual.data.downloads import cache_folder, ensure_files
from continual.data.files import existing
from continual.data.idx import find_sets, read_pair
from continual.data.pixels import Side, resize
from continual.data.splitting import stratified
from continual.data.types import Dataset, Spec, Split
from faircfl.core.errors import UserError

_FILES = [
    f"{role}-{content}-ubyte"
    for role in ("train", "t10k")
    for content in ("images-idx3", "labels-idx1")
]


@dataclass(frozen=True, kw_only=True)
class Mnist(DataSource):
    size: Side | None = None  # resize to size × size; None keeps 28

    torchvision_name: ClassVar[str] = "MNIST"
    source: ClassVar[str] = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    classes: ClassVar[tuple[str, ...]] = tuple("0123456789")

    def load(self, seed: int) -> Dataset:
        path = existing(self.path or self._download(), "a folder of IDX files")
        sets = find_sets(path, self.torchvision_name)
        if "" not in sets and len(sets) > 1:
            raise UserError(f"{path} holds several data sets. Set data.path to one images file.")
        name, files = min(sets.items())
        if name.startswith("emnist"):
            raise UserError(
                f"{files.train} is EMNIST, which is stored transposed. Use data=emnist."
            )
        test = self._read(files.test) if files.test else None
        splits = stratified(self._read(files.train), self.classes, seed, test=test)
        notes = () if test else ("One pair of IDX files: split 70/10/20 by class, from the seed.",)
        return Dataset(Spec("image", splits[0].x.shape[1:]), self.classes, *splits, notes=notes)

    def _read(self, file: Path) -> Split:
        samples = read_pair(file)
        if samples.y.max() >= len(self.classes):
            raise UserError(
                f"The labels of {file} reach {samples.y.max()}, but {self.torchvision_name} has "
                f"{len(self.classes)} classes. Check data.path."
            )
        return Split(resize(samples.x, self.size), samples.y)

    def _download(self) -> Path:
        def download() -> None:
            from torchvision import datasets

            getattr(datasets, self.torchvision_name)(str(cache_folder()), download=True)

        folder = cache_folder() / self.torchvision_name / "raw"
        return ensure_files(folder, _FILES, self.source, download)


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
