"""Embeddings from a frozen pretrained encoder, cached on disk by content."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from continual.data.downloads import cache_folder
from continual.data.samples import Samples
from continual.data.types import Spec
from faircfl.core.errors import UserError

# The hub name or folder of a frozen model, whose embeddings replace the images or words.
Encoder = str | None

# Raise it when the same encoder and samples would give other embeddings.
_CACHE_FORMAT = 1


def embed_texts(encoder: str, texts: Sequence[str], length: int) -> tuple[Spec, np.ndarray]:
    from continual.data import pretrained  # loads torch

    content = hashlib.sha256(json.dumps([length, *texts]).encode()).hexdigest()
    return _cached(encoder, content, lambda: pretrained.encode_texts(encoder, texts, length))


def embed_images(samples: Samples, encoder: Encoder) -> Samples:
    """The samples with vectors in place of images; without an encoder, as they are."""
    if encoder is None:
        return samples
    if samples.spec.kind != "image":
        raise UserError("data.encoder needs images or text, but the data is numbers. Unset it.")
    from continual.data import pretrained

    images = np.ascontiguousarray(samples.rows.x)
    content = f"{images.shape}{hashlib.sha256(images.data).hexdigest()}"
    spec, vectors = _cached(encoder, content, lambda: pretrained.encode_images(encoder, images))
    note = f"Images: {spec.shape[0]} features each, from the frozen encoder {encoder}."
    return replace(
        samples, spec=spec, rows=replace(samples.rows, x=vectors), notes=(*samples.notes, note)
    )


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
    if not folder.is_dir():
        return encoder
    digest = hashlib.sha256()
    for file in sorted(file for pattern in pretrained.FILES for file in folder.glob(pattern)):
        with file.open("rb") as opened:
            digest.update(file.name.encode() + hashlib.file_digest(opened, "sha256").digest())
    return f"encoder-{digest.hexdigest()[:16]}"
