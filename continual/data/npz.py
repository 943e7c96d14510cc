"""The user's own arrays, in one .npz file. Nothing in it is unpickled."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from continual.data.base import DataSource
from continual.data.encoders import Encoder, embed_images
from continual.data.files import (
    MAX_ARRAY_BYTES,
    existing,
    reading,
    refuse_above,
    single_file,
    unpacked_bytes,
)
from continual.data.names import listed, numbered, tidy
from continual.data.pixels import Side, resize
from continual.data.samples import ROLES, TRAIN, Samples
from continual.data.types import Dataset, Spec, Split

_NAMES = {"": TRAIN, **{f"_{name}": role for name, role in ROLES.items()}}


@dataclass(frozen=True, kw_only=True)
class Npz(DataSource):
    size: Side | None = None  # None keeps the images' size
    encoder: Encoder = None

    def load(self, seed: int) -> Dataset:
        file = single_file(existing(self.path, "an .npz file"), [".npz"])
        samples, _ = read_npz(file, self.size)
        return embed_images(samples, self.encoder).split(seed)


def read_npz(file: Path, size: int | None = None) -> tuple[Samples, tuple[str, ...]]:
    """The samples, and each class's name in the evaluation log."""
    with reading(file, "an .npz file of samples"):
        refuse_above(unpacked_bytes(file), MAX_ARRAY_BYTES, "bytes unpacked", file)
        with np.load(file, allow_pickle=False) as opened:
            arrays = {name.lower(): opened[name] for name in opened.files}
        return samples_of(arrays, size)


def samples_of(arrays: dict[str, np.ndarray], size: int | None) -> tuple[Samples, tuple[str, ...]]:
    """As `read_npz`, but it empties `arrays`, and raises ValueError for what cannot be used."""
    pairs = _pairs(arrays)
    x, y = (np.concatenate(each) for each in zip(*pairs.values(), strict=True))
    roles = np.repeat(list(pairs), [len(labels) for _, labels in pairs.values()])
    if not (roles == TRAIN).any():
        raise ValueError("it has no training samples")
    classes, labels = _classes(y, arrays.pop("class_names", None))
    logged = _names(arrays.pop("logged_names")) if "logged_names" in arrays else classes
    if len(logged) != len(classes):
        raise ValueError("logged_names needs one entry for each class")
    if x.dtype.kind not in "biuf":
        raise ValueError("x must hold numbers. For text, use data=table.")
    if x.ndim == 2 and size is not None:
        raise ValueError("data.size resizes images, but x holds vectors. Unset it.")
    spec, x, note = _vectors(x, roles == TRAIN) if x.ndim == 2 else _images(x, size)
    notes = (note, *([f"Arrays left out: {listed(arrays)}."] if arrays else []))
    return Samples(spec, classes, Split(x, labels), roles, frozenset(pairs), notes=notes), logged


def _pairs(arrays: dict[str, np.ndarray]) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Take each split's samples and labels out of `arrays`."""
    advice = f"It needs x and y, or x_train and y_train, and has {listed(arrays) or 'nothing'}."
    pairs = {}
    for ending, role in _NAMES.items():
        x, y = arrays.pop(f"x{ending}", None), arrays.pop(f"y{ending}", None)
        if x is None and y is None:
            continue
        if x is None or y is None or role in pairs:
            raise ValueError(f"x{ending} and y{ending} must be their split's one pair. {advice}")
        if y.shape not in (x.shape[:1], (*x.shape[:1], 1)):
            raise ValueError(
                f"x{ending} has shape {x.shape} and y{ending} {y.shape}. Give one label for each "
                "sample, not one-hot rows."
            )
        pairs[role] = x, y.reshape(-1)
    if TRAIN not in pairs:
        raise ValueError(advice)
    return pairs


def _names(array: np.ndarray) -> tuple[str, ...]:
    names = tuple(tidy(n.decode() if isinstance(n, bytes) else str(n)) for n in array.tolist())
    if "" in names:
        raise ValueError("a class has an empty name")
    return names


def _classes(y: np.ndarray, names: np.ndarray | None) -> tuple[tuple[str, ...], np.ndarray]:
    if y.dtype.kind in "US":
        return numbered(_names(y))
    if not (np.isfinite(y) & (y == np.floor(y.astype(np.float64)))).all():
        raise ValueError("labels must be whole numbers or strings")
    labels = y.astype(np.int64)
    if names is None:
        return numbered(_names(labels))
    classes = _names(names)
    if labels.min() < 0 or labels.max() >= len(classes) or len(set(classes)) < len(classes):
        raise ValueError(
            f"labels run from {labels.min()} to {labels.max()}, but must index "
            f"{len(classes)} distinct class_names from 0"
        )
    return classes, labels


def _vectors(x: np.ndarray, is_train: np.ndarray) -> tuple[Spec, np.ndarray, str]:
    if not x.shape[1] or (np.abs(x) > np.finfo(np.float32).max).any():
        raise ValueError("x must hold finite numbers, or NaN for a missing one")
    x = x.astype(np.float32)
    binary = ((x == 0) | (x == 1) | np.isnan(x))[is_train].all(axis=0)
    spec = Spec("vector", x.shape[1:], scaled=tuple(np.flatnonzero(~binary).tolist()))
    return spec, x, f"Vectors: {len(spec.scaled)} features are standardised, {binary.sum()} binary."


def _images(x: np.ndarray, size: int | None) -> tuple[Spec, np.ndarray, str]:
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim != 4 or (x.shape[1] in (1, 3)) == (x.shape[3] in (1, 3)):
        raise ValueError(
            f"x has shape {x.shape}. It must be (samples, features), (samples, height, width), "
            "or images with 1 or 3 channels on just one of the second and last axes."
        )
    elif x.shape[3] in (1, 3):
        x = x.transpose(0, 3, 1, 2)
    is_unit = x.dtype.kind in "bf" and x.max() <= 1
    if not (x.min() >= 0 and x.max() <= 255):
        raise ValueError(f"pixels run from {x.min()} to {x.max()}. Scale them to 0..255 or 0..1.")
    if size is not None:
        refuse_above(len(x) * x.shape[1] * size**2, MAX_ARRAY_BYTES, "bytes", "x at data.size")
    if x.dtype != np.uint8:
        x = np.round(x.astype(np.float32) * (255 if is_unit else 1))
    x = resize(np.ascontiguousarray(x, dtype=np.uint8), size)
    shape = "×".join(map(str, x.shape[1:]))
    return (
        Spec("image", x.shape[1:]),
        x,
        f"Images: {shape}, from pixels of 0 to {1 if is_unit else 255}.",
    )
