"""This module replaces images and texts with a frozen encoder's embeddings, cached by content."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from continual.data.encoders import cache
from continual.data.encoders.checkpoint import EDGES, Checkpoint, using_hugging_face
from continual.data.encoders.pooling import MEAN
from continual.data.fingerprints import row_checksums
from continual.data.samples import Samples
from continual.data.types import Dataset, Spec, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

# The type of the option `encoder`: a pretrained model, as `checkpoint` explains, or `edges`.
Encoder = str | None

# Increase this whenever the same encoder and samples would give other embeddings.
_CACHE_FORMAT = 1


class _Settings(NamedTuple):
    """These are the arguments of `encoding_on`."""

    device: str = "cpu"
    precision: str = "float32"
    size: int | None = None
    one_at_a_time: bool = False


_OUTSIDE_A_RUN = _Settings()
_settings = ContextVar("encoding", default=_OUTSIDE_A_RUN)


@contextmanager
def encoding_on(
    device: str, precision: str, size: int | None = None, one_at_a_time: bool = False
) -> Iterator[None]:
    """Give the encoders inside the block a run's settings, which a source's `load` is not told.

    Args:
        device: the run's `device`.
        precision: the run's `encoder_precision`.
        size: the run's `encoder_size`.
        one_at_a_time: whether each sample is encoded alone, as a private site needs. A batch's
            size and padding change how each of its samples is rounded.
    """
    token = _settings.set(_Settings(device, precision, size, one_at_a_time))
    try:
        yield
    finally:
        _settings.reset(token)


def embed_texts(encoder: str, texts: Sequence[str], length: int) -> tuple[Spec, np.ndarray]:
    """Return the form of an embedding, and the embedding of each text's first `length` pieces."""
    if encoder == EDGES:
        raise UserError("data.encoder=edges describes images. For text, name a pretrained model.")
    if _settings.get().size:
        raise UserError("encoder_size is for images, but the data is text. Unset it.")
    from continual.data.encoders import pretrained  # it loads torch

    content = hashlib.sha256(json.dumps([length, *texts]).encode()).hexdigest()
    # Batches of like length waste little on padding.
    order = np.argsort([len(text) for text in texts], kind="stable")
    load = partial(pretrained.text_encoder, length=length)
    return _embed_pretrained(encoder, "text", load, [texts[row] for row in order], content, order)


def pooling_of(spec: Spec) -> str:
    """Return the pooling that made the text embeddings in a spec's last columns."""
    identity, _, _ = spec.columns[-1].rpartition("[")
    return Checkpoint.parse(identity).pooling or MEAN


def embed_images(samples: Samples, encoder: Encoder) -> Samples:
    """Return the samples with embeddings in place of images, or unchanged without an encoder."""
    if encoder is None:
        return samples
    if samples.spec.kind != "image":
        raise UserError("data.encoder needs images or text, but the data is numbers. Unset it.")
    spec, vectors = _image_vectors(encoder, samples.rows.x)
    spec = replace(spec, bits=samples.spec.bits, encoded_from=samples.spec.shape)
    notes = (*samples.notes, _images_note(spec, encoder))
    return replace(samples, spec=spec, rows=_with_vectors(samples.rows, vectors), notes=notes)


def embed_splits(dataset: Dataset, encoder: Encoder) -> Dataset:
    """Do what `embed_images` does, for images that are split already."""
    if encoder is None:
        return dataset
    splits = (dataset.train, dataset.validation, dataset.test)
    # No seed changes the sorted images, so every seed finds their embeddings in the cache.
    distinct, places = _sorted_distinct(np.concatenate([split.x for split in splits]))
    spec, vectors = _image_vectors(encoder, distinct)
    ends = np.cumsum([len(dataset.train.y), len(dataset.validation.y)])
    train, validation, test = map(_with_vectors, splits, np.split(vectors[places], ends))
    spec = replace(spec, encoded_from=dataset.spec.shape)
    notes = (*dataset.notes, _images_note(spec, encoder))
    return Dataset(spec, dataset.classes, train, validation, test, dataset.tasks, notes)


def _sorted_distinct(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct images in the order of their bytes, and each image's place among them."""
    rows = images.reshape(len(images), -1)
    as_bytes = rows.view(np.dtype((np.void, rows.shape[1]))).ravel()
    distinct, places = np.unique(as_bytes, return_inverse=True)
    return distinct.view(np.uint8).reshape(-1, *images.shape[1:]), places


def _with_vectors(images: Split, vectors: np.ndarray) -> Split:
    return replace(images, x=vectors, source=row_checksums(each.tobytes() for each in images.x))


def _images_note(spec: Spec, encoder: str) -> Note:
    return Note(f"Images: {spec.shape[0]} features each, from the frozen encoder {encoder}.")


def _image_vectors(encoder: str, images: np.ndarray) -> tuple[Spec, np.ndarray]:
    """Return the form of an embedding, and the embedding of each uint8 image."""
    from continual.data.encoders import edges, pretrained  # they load torch

    images = np.ascontiguousarray(images)
    content = f"{images.shape}{hashlib.sha256(images.data).hexdigest()}"
    if encoder == EDGES:
        return _cached(EDGES, content, lambda _: _batched_safely(edges.encode_images)(images))
    size = _settings.get().size
    if size:
        content += f" at {size}"
    load = partial(pretrained.image_encoder, size=size)
    return _embed_pretrained(encoder, "images", load, images, content)


def _embed_pretrained(
    encoder: str,
    inputs: str,
    load: Callable[..., Callable[[Any], np.ndarray]],
    samples: Any,
    content: str,
    order: np.ndarray | None = None,
) -> tuple[Spec, np.ndarray]:
    """Return the form of an embedding, and the embeddings. Only a cache miss loads the model.

    Args:
        encoder: the option `data.encoder`.
        inputs: "text" or "images", for messages.
        load: `pretrained.text_encoder` or `pretrained.image_encoder`, with its last argument bound.
        samples: the texts or images.
        content: a digest of the samples and of the settings that `load` was given.
        order: if the samples were sorted, the original row of each. The result is unsorted.
    """
    from continual.runtime.devices import all_threads, choose_device, has_bfloat16

    settings = _settings.get()
    device = choose_device(settings.device)
    if settings.precision == "auto":
        bfloat16 = has_bfloat16(device)
    else:
        bfloat16 = settings.precision == "bfloat16"
    if bfloat16:
        content += " bfloat16"
    with using_hugging_face(encoder, inputs):
        checkpoint = Checkpoint.parse(encoder).pinned()
        identity = checkpoint.identity()

    def compute(parts_folder: Path) -> np.ndarray:
        with all_threads():  # the other runs of a sweep are waiting for this one
            encode = _batched_safely(load(str(checkpoint), device, bfloat16))
            vectors = cache.encode_in_parts(parts_folder, samples, encode)
        return vectors if order is None else vectors[np.argsort(order)]

    return _cached(identity, content, compute)


def _batched_safely(encode: Callable[[Any], np.ndarray]) -> Callable[[Any], np.ndarray]:
    """Return an encoder that takes one sample at a time, if `encoding_on` asks for that."""
    if not _settings.get().one_at_a_time:
        return encode
    return lambda samples: np.concatenate(
        [encode(samples[row : row + 1]) for row in range(len(samples))]
    )


def _cached(
    identity: str, content: str, compute: Callable[[Path], np.ndarray]
) -> tuple[Spec, np.ndarray]:
    """Return the form of an embedding, and the embeddings from the cache or else from `compute`.

    The columns are named after the encoder's `identity`, so that a site or a prediction with
    another encoder does not match the run's.
    """
    if _settings.get().one_at_a_time:
        content += " one at a time"
    key = hashlib.sha256(json.dumps([_CACHE_FORMAT, identity, content]).encode()).hexdigest()
    vectors = cache.load_or_compute(key, compute)
    width = vectors.shape[1]
    columns = tuple(f"{identity}[{i}]" for i in range(width))
    return Spec("vector", (width,), scaled=tuple(range(width)), columns=columns), vectors
