"""Embeddings from a frozen encoder, cached on disk by content."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from continual.data.encoders import cache as embedding_cache
from continual.data.fingerprints import row_checksums
from continual.data.samples import Samples
from continual.data.types import Dataset, Spec, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

# The hub name or folder of a frozen model, whose embeddings replace the images or words.
# For images it may also be `edges`, the built-in edge features.
Encoder = str | None
EDGES = "edges"

# Raise it when the same encoder and samples would give other embeddings.
_CACHE_FORMAT = 1
# The run's `device`, `encoder_precision` and `encoder_size`: a source's `load` is not told of it.
SETTINGS: ContextVar[tuple[str, str, int | None]] = ContextVar(
    "encoding", default=("cpu", "float32", None)
)
# (device, whether in bfloat16) -> what turns samples into embeddings
Loader = Callable[[Any, bool], Callable[[Any], np.ndarray]]


@contextmanager
def encoding_on(device: str, precision: str, size: int | None = None) -> Iterator[None]:
    token = SETTINGS.set((device, precision, size))
    try:
        yield
    finally:
        SETTINGS.reset(token)


def embed_texts(encoder: str, texts: Sequence[str], length: int) -> tuple[Spec, np.ndarray]:
    if encoder == EDGES:
        raise UserError("data.encoder=edges describes images. For text, name a pretrained model.")
    if SETTINGS.get()[2]:
        raise UserError("encoder_size is for images, but the data is text. Unset it.")
    from continual.data.encoders import pretrained  # loads torch

    content = hashlib.sha256(json.dumps([length, *texts]).encode()).hexdigest()
    # Batches of like length waste little on padding.
    order = np.argsort([len(text) for text in texts], kind="stable")
    load = partial(pretrained.text_encoder, encoder, length)
    return _pretrained(encoder, content, [texts[row] for row in order], load, order)


def embed_images(samples: Samples, encoder: Encoder) -> Samples:
    """The samples with vectors in place of images; without an encoder, as they are."""
    if encoder is None:
        return samples
    if samples.spec.kind != "image":
        raise UserError("data.encoder needs images or text, but the data is numbers. Unset it.")
    spec, vectors = _image_vectors(encoder, samples.rows.x)
    spec = replace(spec, bits=samples.spec.bits, encoded_from=samples.spec.shape)
    notes = (*samples.notes, _note(spec, encoder))
    return replace(samples, spec=spec, rows=_embedded(samples.rows, vectors), notes=notes)


def embed_splits(dataset: Dataset, encoder: Encoder) -> Dataset:
    """Like `embed_images`, for images that are split already."""
    if encoder is None:
        return dataset
    splits = (dataset.train, dataset.validation, dataset.test)
    # In an order that no seed changes, so that every seed finds them in the cache.
    images = np.concatenate([split.x for split in splits])
    distinct, places = np.unique(_as_bytes(images), return_inverse=True)
    spec, vectors = _image_vectors(encoder, distinct.view(np.uint8).reshape(-1, *images.shape[1:]))
    parts = np.split(vectors[places], np.cumsum([len(split.y) for split in splits[:2]]))
    train, validation, test = map(_embedded, splits, parts)
    spec = replace(spec, encoded_from=dataset.spec.shape)
    notes = (*dataset.notes, _note(spec, encoder))
    return Dataset(spec, dataset.classes, train, validation, test, dataset.tasks, notes)


def _embedded(images: Split, vectors: np.ndarray) -> Split:
    return replace(images, x=vectors, source=row_checksums(each.tobytes() for each in images.x))


def _as_bytes(images: np.ndarray) -> np.ndarray:
    rows = images.reshape(len(images), -1)
    return rows.view(np.dtype((np.void, rows.shape[1]))).ravel()


def _image_vectors(encoder: str, images: np.ndarray) -> tuple[Spec, np.ndarray]:
    from continual.data.encoders import edges, pretrained  # they load torch

    images = np.ascontiguousarray(images)
    content = f"{images.shape}{hashlib.sha256(images.data).hexdigest()}"
    if encoder == EDGES:
        return _cached(encoder, content, lambda _: edges.encode_images(images))
    size = SETTINGS.get()[2]
    load = partial(pretrained.image_encoder, encoder, size=size)
    return _pretrained(encoder, f"{content} at {size}" if size else content, images, load)


def _note(spec: Spec, encoder: str) -> Note:
    return Note(f"Images: {spec.shape[0]} features each, from the frozen encoder {encoder}.")


def _pretrained(
    encoder: str, content: str, samples: Any, load: Loader, order: np.ndarray | None = None
) -> tuple[Spec, np.ndarray]:
    """`samples` are the caller's, taken in this `order`."""
    from continual.runtime.devices import all_threads, choose_device, has_bfloat16

    name, precision, _ = SETTINGS.get()
    device = choose_device(name)
    bfloat16 = precision == "bfloat16" or (precision == "auto" and has_bfloat16(device))

    def compute(parts: Path) -> np.ndarray:
        with all_threads():  # the other runs of a sweep are waiting for this one
            vectors = embedding_cache.in_parts(parts, samples, load(device, bfloat16))
        return vectors if order is None else vectors[np.argsort(order)]

    return _cached(encoder, content + " bfloat16" * bfloat16, compute)


def _cached(
    encoder: str, content: str, compute: Callable[[Path], np.ndarray]
) -> tuple[Spec, np.ndarray]:
    identity = _identity(encoder)
    name = hashlib.sha256(json.dumps([_CACHE_FORMAT, identity, content]).encode()).hexdigest()
    vectors = embedding_cache.cached(name, compute)
    width = range(vectors.shape[1])
    columns = tuple(f"{identity}[{i}]" for i in width)
    return Spec("vector", (len(width),), scaled=tuple(width), columns=columns), vectors


def _identity(encoder: str) -> str:
    """A folder is known by its content, so that sites may keep it in different places."""
    from continual.data.encoders import pretrained

    folder = Path(encoder).expanduser()
    if encoder == EDGES or not folder.is_dir():
        return encoder
    digest = hashlib.sha256()
    for file in sorted(file for pattern in pretrained.FILES for file in folder.glob(pattern)):
        with file.open("rb") as opened:
            digest.update(file.name.encode() + hashlib.file_digest(opened, "sha256").digest())
    return f"encoder-{digest.hexdigest()[:16]}"
