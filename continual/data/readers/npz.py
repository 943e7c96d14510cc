"""This module reads the user's own arrays from an .npz file. Nothing in it is unpickled."""

import math
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from continual.data.base import DataSource
from continual.data.encoders.embedding import Encoder, embed_images
from continual.data.files import (
    MAX_ARRAY_BYTES,
    existing_path,
    explaining_read_errors,
    refuse_above,
    single_file,
    unpacked_bytes,
)
from continual.data.names import check_names, index_names, listed, tidy_name
from continual.data.pixels import Side, resize
from continual.data.samples import (
    SPLITS_BY_NAME,
    TEST,
    TRAIN,
    Samples,
    classes_note,
    unlabelled_note,
)
from continual.data.types import Dataset, Spec, Split
from faircfl.core.notes import Note, warning

_SPLITS = {"": TRAIN, **SPLITS_BY_NAME}  # plain x and y are training samples
# What files call a split's samples and labels. The second is MedMNIST's way.
_NAMINGS = (("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("{}_x", "{}_y"))


class Pair(NamedTuple):
    """A pair is one split's samples and labels, with the name of the samples' array."""

    name: str
    x: np.ndarray
    y: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Npz(DataSource):
    """This source reads vectors or images, and their labels, from an .npz file.

    The arrays are `x` and `y`, or a pair for each split, such as `x_train` and `y_train`. An array
    `class_names` may name labels that are numbers.

    Attributes:
        path: the file, or a folder that holds just one.
        size: the side in pixels that images are resized to. None keeps their size.
        encoder: `edges`, or a pretrained model whose embedding replaces each image.
    """

    size: Side | None = None
    encoder: Encoder = None

    def load(self, seed: int) -> Dataset:
        """Return the data set. `seed` cuts the splits that the file does not give."""
        file = single_file(existing_path(self.path, "an .npz file"), [".npz"])
        samples, _ = read_npz(file, self.size)
        # One task of a site may do without test samples, but a whole data set cannot.
        if not np.any(samples.roles == TEST):
            samples = replace(samples, given=samples.given - {TEST})
        return embed_images(samples, self.encoder).split(seed)


def read_npz(file: Path, size: int | None = None) -> tuple[Samples, tuple[str, ...]]:
    """Return a file's samples, at any new `size`, and each class's name in the evaluation log."""
    with explaining_read_errors(file, "an .npz file of samples"):
        return samples_of(read_arrays(file), size)


def read_arrays(file: Path) -> dict[str, np.ndarray]:
    """Return the file's arrays, by their names in lower case."""
    with explaining_read_errors(file, "an .npz file of samples"):
        refuse_above(unpacked_bytes(file), MAX_ARRAY_BYTES, "bytes unpacked", file)
        _check_headers(file)
        with np.load(file, allow_pickle=False) as opened:
            return {name.lower(): opened[name] for name in opened.files}


def samples_of(arrays: dict[str, np.ndarray], size: int | None) -> tuple[Samples, tuple[str, ...]]:
    """Return the samples in named arrays, and each class's name in the evaluation log.

    Args:
        arrays: the arrays by name. Those that are used are taken out, and a note names the rest.
        size: the side in pixels that images are resized to. None keeps their size.

    Raises:
        ValueError: the arrays cannot be used as samples.
    """
    pairs, warnings = take_pairs(arrays)
    roles = np.repeat(list(pairs), [len(pair.y) for pair in pairs.values()])
    if not (roles == TRAIN).any():
        raise ValueError("it has no training samples")
    filled = [pair for pair in pairs.values() if len(pair.y)]
    y = np.concatenate([pair.y for pair in filled])
    classes, labels = classes_of(y, arrays.pop("class_names", None))
    logged = _names(arrays.pop("logged_names")) if "logged_names" in arrays else classes
    if len(logged) != len(classes):
        raise ValueError("logged_names needs one entry for each class")
    check_names((*classes, *logged), "class", "the arrays")

    if size is not None and filled[0].x.ndim > 2:
        refuse_above(len(y) * size**2, MAX_ARRAY_BYTES, "bytes", "x at data.size")
    in_unit_range = _in_unit_range(filled)
    x = joined_samples(filled, size, in_unit_range)
    if x.ndim == 2:
        spec, description = _describe_vectors(x[roles == TRAIN])
        warnings += _scale_warnings(filled)
    else:
        spec, description = _describe_images(x, in_unit_range, len(filled))

    notes = [Note(f"{description} {classes_note(classes)}")]
    if arrays:
        notes.append(Note(f"Arrays left out: {listed(arrays)}."))
    rows = Split(x, labels)
    return Samples(spec, classes, rows, roles, frozenset(pairs), notes=(*notes, *warnings)), logged


def _in_unit_range(pairs: list[Pair]) -> list[str]:
    """Return the names of the pairs whose values, taken as pixels, run from 0 to 1."""
    names = [pair.name for pair in pairs if _has_unit_range(pair.x)]
    # Integers of 0 and 1 are on the scale of the fractions that another split has.
    if names and all(_largest(pair.x) <= 1 for pair in pairs):
        return [pair.name for pair in pairs]
    return names


def joined_samples(pairs: list[Pair], size: int | None, in_unit_range: list[str]) -> np.ndarray:
    """Return all the splits' samples in one array."""
    parts = [as_samples(pair.x, size, unit_range=pair.name in in_unit_range) for pair in pairs]
    if len({part.shape[1:] for part in parts}) > 1:
        shapes = ", ".join(f"{pair.name} {pair.x.shape}" for pair in pairs)
        raise ValueError(f"the splits' samples differ in shape: {shapes}")
    return np.concatenate(parts)


def as_samples(x: np.ndarray, size: int | None = None, *, unit_range: bool = False) -> np.ndarray:
    """Return `x` as float32 vectors or as uint8 images, in the form that a `Spec` describes.

    Args:
        x: rows of numbers, or images with their channels first, last or left out.
        size: the side in pixels that images are resized to. None keeps their size.
        unit_range: whether pixels run from 0 to 1 even if they are integers. Floats and booleans
            always do if none is above 1.

    Raises:
        ValueError: `x` holds neither vectors nor images.
    """
    if x.dtype.kind not in "biuf":
        raise ValueError("x must hold numbers. For text, use data=table.")
    if x.ndim != 2:
        return _as_images(x, size, unit_range or _has_unit_range(x))
    if size is not None:
        raise ValueError("data.size resizes images, but x holds vectors. Unset it.")
    if not x.shape[1] or (np.abs(x) > np.finfo(np.float32).max).any():
        raise ValueError("x must hold finite numbers, or NaN for a missing one")
    return x.astype(np.float32, copy=False)


def _check_headers(file: Path) -> None:
    """Refuse an array whose header claims more bytes than the file holds for it.

    NumPy would set aside that much memory before it read any values.
    """
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            with archive.open(member) as opened:
                if opened.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
                    continue  # NumPy gives such a member as its bytes
                opened.seek(0)
                if npy.read_magic(opened) == (1, 0):
                    shape, _, dtype = npy.read_array_header_1_0(opened)
                else:
                    shape, _, dtype = npy.read_array_header_2_0(opened)
            claimed = math.prod(shape) * max(dtype.itemsize, 1)
            if claimed > member.file_size and not dtype.hasobject:
                raise ValueError(
                    f"{member.filename!r} claims {claimed:,} bytes, but holds "
                    f"{member.file_size:,}. The file is damaged: save or fetch it again."
                )


def take_pairs(
    arrays: dict[str, np.ndarray], judges_labels: bool = True
) -> tuple[dict[int, Pair], list[Note]]:
    """Take each split's pair out of `arrays`. Return them, and notes on splits without labels.

    Unless it `judges_labels` by their values, a split lacks them only if it lacks their array.
    """
    advice = (
        "It needs x and y, x_train and y_train, or train_images and train_labels, "
        f"and has {listed(arrays) or 'nothing'}."
    )
    pairs: dict[int, Pair] = {}
    notes = []
    for role, x_name, y_name in _pair_names(arrays):
        x, y = arrays.pop(x_name, None), arrays.pop(y_name, None)
        if x is None and y is None:
            continue
        may_lack_labels = role != TRAIN and (judges_labels or y is None)
        if x is not None and x.ndim and may_lack_labels and _is_unlabelled(y, pairs.get(TRAIN)):
            split = "test" if role == TEST else "validation"
            notes.append(unlabelled_note(split, len(x), f"no labels in {y_name}"))
            continue
        if x is None or y is None or role in pairs:
            raise ValueError(f"{x_name} and {y_name} must be their split's one pair. {advice}")
        if y.shape not in (x.shape[:1], (*x.shape[:1], 1)):
            raise ValueError(
                f"{x_name} has shape {x.shape} and {y_name} {y.shape}. Give one label for each "
                "sample, not one-hot rows."
            )
        pairs[role] = Pair(x_name, x, y.reshape(-1))
    if TRAIN not in pairs:
        raise ValueError(advice)
    return pairs, notes


def _pair_names(arrays: dict[str, np.ndarray]) -> list[tuple[int, str, str]]:
    """Return every (role, x's name, y's name) of the first naming that finds training samples."""
    for x_pattern, y_pattern in _NAMINGS:
        names = [
            (role, x_pattern.format(split).strip("_"), y_pattern.format(split).strip("_"))
            for split, role in _SPLITS.items()
        ]
        if any(role == TRAIN and x_name in arrays for role, x_name, _ in names):
            return names
    return []


def _is_unlabelled(y: np.ndarray | None, train: Pair | None) -> bool:
    """Return whether a split's labels are withheld, as a competition's test labels are.

    They may be missing, or all be negative, NaN or "" where training has no such label.
    """
    if y is None:
        return True
    if not y.size or train is None:
        return False
    if y.dtype.kind in "US":
        return not np.strings.str_len(y).any()
    return not (y >= 0).any() and not np.isin(y, train.y).any()


def _names(array: np.ndarray) -> tuple[str, ...]:
    """Return an array's values as tidy names of classes."""
    names = tuple(tidy_name(n.decode() if isinstance(n, bytes) else str(n)) for n in array.tolist())
    if "" in names:
        raise ValueError("a class has an empty name")
    return names


def classes_of(y: np.ndarray, names: np.ndarray | None) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the classes and each sample's index among them. `names` is any `class_names`."""
    if y.dtype.kind in "US":
        return index_names(_names(y))
    if not (np.isfinite(y) & (y == np.floor(y.astype(np.float64)))).all():
        raise ValueError("labels must be whole numbers or strings")
    labels = y.astype(np.int64)
    if names is None:
        return index_names(_names(labels))
    classes = _names(names)
    if labels.min() < 0 or labels.max() >= len(classes) or len(set(classes)) < len(classes):
        raise ValueError(
            f"labels run from {labels.min()} to {labels.max()}, but must index "
            f"{len(classes)} distinct class_names from 0"
        )
    return classes, labels


def _largest(x: np.ndarray) -> float:
    """Return the largest value, but at least 0, or infinity if `x` does not hold numbers."""
    return float(x.max(initial=0)) if x.dtype.kind in "biuf" else math.inf


def _has_unit_range(x: np.ndarray) -> bool:
    """Return whether `x` holds floats or booleans, of which none is above 1."""
    return x.dtype.kind in "bf" and _largest(x) <= 1


def _scale_warnings(pairs: list[Pair]) -> list[Note]:
    """Return a warning if some splits' vectors run up to 1, and others' are larger integers.

    They may be flattened pixels, but those look like any other vectors, so they are not rescaled.
    """
    whole = [pair.name for pair in pairs if pair.x.dtype.kind in "iu" and _largest(pair.x) > 1]
    fractions = [pair.name for pair in pairs if _has_unit_range(pair.x)]
    if not (whole and fractions):
        return []
    return [
        warning(
            f"{listed(fractions)} holds fractions up to 1, but {listed(whole)} larger whole "
            "numbers. Check that the splits are on one scale."
        )
    ]


def _describe_vectors(train: np.ndarray) -> tuple[Spec, str]:
    """Return the spec of vectors, which scales all but binary columns, and a sentence on it."""
    binary = ((train == 0) | (train == 1) | np.isnan(train)).all(axis=0)
    spec = Spec("vector", train.shape[1:], scaled=tuple(np.flatnonzero(~binary).tolist()))
    return spec, f"Vectors: {len(spec.scaled)} features are standardised, {binary.sum()} binary."


def _describe_images(x: np.ndarray, in_unit_range: list[str], splits: int) -> tuple[Spec, str]:
    """Return the spec of images, and a sentence on their shape and on each split's scale."""
    if len(in_unit_range) == splits:
        scale = "0 to 1"
    elif in_unit_range:
        scale = f"0 to 255, or 0 to 1 in {listed(in_unit_range)}"
    else:
        scale = "0 to 255"
    shape = "×".join(map(str, x.shape[1:]))
    return Spec("image", x.shape[1:]), f"Images: {shape}, from pixels of {scale}."


def _as_images(x: np.ndarray, size: int | None, unit_range: bool) -> np.ndarray:
    """Return uint8 images with their channels first."""
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim != 4 or (x.shape[1] in (1, 3)) == (x.shape[3] in (1, 3)):
        raise ValueError(
            f"x has shape {x.shape}. It must be (samples, features), (samples, height, width), "
            "or images with 1 or 3 channels on just one of the second and last axes."
        )
    elif x.shape[3] in (1, 3):
        x = x.transpose(0, 3, 1, 2)
    if not (x.min() >= 0 and x.max() <= 255):
        raise ValueError(f"pixels run from {x.min()} to {x.max()}. Scale them to 0..255 or 0..1.")
    if size is not None:
        refuse_above(len(x) * x.shape[1] * size**2, MAX_ARRAY_BYTES, "bytes", "x at data.size")
    if x.dtype != np.uint8 or unit_range:
        x = np.round(x.astype(np.float32) * (255 if unit_range else 1))
    return resize(np.ascontiguousarray(x, dtype=np.uint8), size)
