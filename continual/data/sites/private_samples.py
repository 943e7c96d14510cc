"""This module reads and splits a private site's arrays and images, each sample on its own.

Elsewhere, the whole file shows the pixels' range, which features to standardise, and which folders
are splits. Here one sample must not change another, so fixed rules and the schema decide.
"""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from continual.data.encoders.embedding import Encoder, embed_images
from continual.data.files import explaining_read_errors
from continual.data.names import check_names, listed, tidy_name
from continual.data.readers.image_folders import split_of, subfolders
from continual.data.readers.images import Found, image_files, read_found
from continual.data.readers.npz import Pair, classes_of, joined_samples, read_arrays, take_pairs
from continual.data.samples import TRAIN, Samples
from continual.data.tables.keyed_splits import keyed_draws, roles_of, row_units
from continual.data.types import Dataset, Spec, Split
from faircfl.core.notes import Note, warning


def read_private_folder(
    folder: Path, labels: Collection[str], size: int, grey: bool, bits: int
) -> Samples:
    """Return the images under a folder, each with the class and split that its own path gives.

    No split counts as given, as its folder may be there for the sake of one image.
    """
    return read_found(folder, list(_found_in(folder, labels, TRAIN)), frozenset(), size, grey, bits)


def _found_in(folder: Path, labels: Collection[str], role: int) -> Iterator[Found]:
    """Yield the images of each class folder. A folder with a label's name is never a split."""
    for inner in subfolders(folder):
        split = split_of(inner)
        if split is None or tidy_name(inner.name) in labels:
            yield from ((file, inner, role) for file in image_files(inner))
        elif not folder.resolve().is_relative_to(inner.resolve()):  # a link may lead back up
            yield from _found_in(inner, labels, split)


def read_private_npz(file: Path, size: int | None, bits: int) -> Samples:
    """Return a file's samples. A split counts as given if it has arrays, even empty ones."""
    with explaining_read_errors(file, "an .npz file of samples"):
        arrays = read_arrays(file)
        pairs, notes = take_pairs(arrays, judges_labels=False)
        filled = [pair for pair in pairs.values() if len(pair.y)]
        if not filled:
            raise ValueError("it has no samples")
        if len({pair.y.dtype.kind in "US" for pair in filled}) > 1:
            raise ValueError("some splits' labels are strings, and others' numbers. Use one form.")
        y = np.concatenate([pair.y for pair in filled])
        classes, labels = classes_of(y, arrays.pop("class_names", None))
        check_names(classes, "class", file)
        x = joined_samples([*map(_on_one_scale, filled)], size, in_unit_range=[])
    if arrays.pop("logged_names", None) is not None:  # they would tell which classes it holds
        notes.append(warning("A private site logs a class by its label, and not by logged_names."))
    if arrays:
        notes.append(Note(f"Arrays left out: {listed(arrays)}."))
    if x.ndim == 2:
        spec = Spec("vector", x.shape[1:], scaled=tuple(range(x.shape[1])), bits=bits)
    else:
        spec = Spec("image", x.shape[1:], bits=bits)
    roles = np.repeat(list(pairs), [len(pair.y) for pair in pairs.values()])
    return Samples(spec, classes, Split(x, labels), roles, frozenset(pairs), notes=tuple(notes))


def _on_one_scale(pair: Pair) -> Pair:
    """Return images of floats as whole pixels. Each runs from 0 to 1, unless it has one above 1."""
    x = pair.x
    if x.ndim < 3 or x.dtype.kind != "f":
        return pair
    if not (x.min() >= 0 and x.max() <= 255):
        raise ValueError(f"pixels run from {x.min()} to {x.max()}. Scale them to 0..255 or 0..1.")
    brightest = x.max(axis=tuple(range(1, x.ndim)), keepdims=True)
    factors = np.where(brightest <= 1, np.float32(255), np.float32(1))
    return pair._replace(x=np.round(x.astype(np.float32) * factors).astype(np.uint8))


def split_privately(samples: Samples, encoder: Encoder, seed: int) -> Dataset:
    """Return the data set of some arrays or images, with any encoder's embeddings.

    A sample that its file holds out stays there. Each of the others goes where its keyed hash says,
    except into a split that is given.
    """
    assert samples.roles is not None
    digests, roles = _digests(samples), samples.roles.copy()
    pool = np.flatnonzero(roles == TRAIN)
    drawn = roles_of(keyed_draws(row_units(digests[pool]), seed))
    roles[pool] = np.where(np.isin(drawn, list(samples.given)), TRAIN, drawn)
    embedded = embed_images(samples, encoder)
    return replace(embedded, rows=replace(embedded.rows, source=digests)).divided_whole(roles)


def _digests(samples: Samples) -> np.ndarray:
    """Return 64 bits for each sample, from its label and its values."""
    x = samples.rows.x
    if x.dtype.kind == "f":  # 0 and NaN can each be written in several ways
        x = np.where(np.isnan(x), np.float32(np.nan), x + np.float32(0))
    labels = [f"{name}\n".encode() for name in samples.classes]
    hashes = (
        hashlib.blake2s(labels[label] + row.tobytes(), digest_size=8).digest()
        for row, label in zip(x, samples.rows.y.tolist(), strict=True)
    )
    return np.frombuffer(b"".join(hashes), "<u8").copy()
