"""Embeddings from a frozen encoder, cached on disk by content."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from continual.data.downloads import cache_folder
from continual.data.samples import Samples
from continual.data.types import Dataset, Spec
from faircfl.core.errors import UserError

# The hub name or folder of a frozen model, whose embeddings replace the images or words.
# For images it may also be `edges`, the built-in edge features.
Encoder = str | None
EDGES = "edges"

# Raise it when the same encoder and samples would give other embeddings.
_CACHE_FORMAT = 1


def embed_texts(encoder: str, texts: Sequence[str], length: int) -> tuple[Spec, np.ndarray]:
    if encoder == EDGES:
        raise UserError("data.encoder=edges describes images. For text, name a pretrained model.")
    from continual.data import pretrained  # loads torch

    content = hashlib.sha256(json.dumps([length, *texts]).encode()).hexdigest()
    return _cached(encoder, content, lambda: pretrained.encode_texts(encoder, texts, length))


def embed_images(samples: Samples, encoder: Encoder) -> Samples:
    """The samples with vectors in place of images; without an encoder, as they are."""
    if encoder is None:
        return samples
    if samples.spec.kind != "image":
        raise UserError("data.encoder needs images or text, but the data is numbers. Unset it.")
    spec, vectors = _image_vectors(encoder, samples.rows.x)
    notes = (*samples.notes, _note(spec, encoder))
    return replace(samples, spec=spec, rows=replace(samples.rows, x=vectors), notes=notes)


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
    train, validation, test = (replace(s, x=x) for s, x in zip(splits, parts, strict=True))
    notes = (*dataset.notes, _note(spec, encoder))
    return Dataset(spec, dataset.classes, train, validation, test, dataset.tasks, notes)


def _as_bytes(images: np.ndarray) -> np.ndarray:
    rows = images.reshape(len(images), -1)
    return rows.view(np.dtype((np.void, rows.shape[1]))).ravel()


def _image_vectors(encoder: str, images: np.ndarray) -> tuple[Spec, np.ndarray]:
    from continual.data import edges, pretrained  # they load torch

    images = np.ascontiguousarray(images)
    content = f"{images.shape}{hashlib.sha256(images.data).hexdigest()}"
    encode = edges.encode_images if encoder == EDGES else partial(pretrained.encode_images, encoder)
    return _cached(encoder, content, lambda: encode(images))


def _note(spec: Spec, encoder: str) -> str:
    return f"Images: {spec.shape[0]} features each, from the frozen encoder {encoder}."


def _cached(
    encoder: str, content: str, compute: Callable[[], np.ndarray]
) -> tuple[Spec, np.ndarray]:
    from filelock import FileLock

    identity = _identity(encoder)
    name = hashlib.sha256(json.dumps([_CACHE_FORMAT, identity, content]).encode()).hexdigest()
    file = cache_folder() / "embeddings" / f"{name}.npy"
    try:
        vectors = _load(file)
        if vectors is None:
            file.parent.mkdir(parents=True, exist_ok=True)
            # The runs of a sweep wait for the first instead of all encoding.
            with FileLock(file.with_suffix(".lock")):
                vectors = _load(file)
                if vectors is None:
                    vectors = compute()
                    with file.with_suffix(".tmp").open("wb") as unfinished:
                        np.save(unfinished, vectors, allow_pickle=False)
                    file.with_suffix(".tmp").replace(file)
    except OSError as error:
        raise UserError(
            f"Cannot keep embeddings in {file.parent}: {error}. "
            "Set FAIRCFL_CACHE to a folder that can be written."
        ) from error
    width = range(vectors.shape[1])
    columns = tuple(f"{identity}[{i}]" for i in width)
    return Spec("vector", (len(width),), scaled=tuple(width), columns=columns), vectors


def _load(file: Path) -> np.ndarray | None:
    try:
        return np.load(file, allow_pickle=False)
    except (FileNotFoundError, ValueError, EOFError):
        return None


def _identity(encoder: str) -> str:
    """A folder is known by its content, so that sites may keep it in different places."""
    from continual.data import pretrained

    folder = Path(encoder).expanduser()
    if encoder == EDGES or not folder.is_dir():
        return encoder
    digest = hashlib.sha256()
    for file in sorted(file for pattern in pretrained.FILES for file in folder.glob(pattern)):
        with file.open("rb") as opened:
            digest.update(file.name.encode() + hashlib.file_digest(opened, "sha256").digest())
    return f"encoder-{digest.hexdigest()[:16]}"
