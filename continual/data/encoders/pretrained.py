"""This module runs Hugging Face models. It loads only safetensors, and never a model's own code."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from continual.data.encoders.checkpoint import Checkpoint, using_hugging_face
from continual.data.encoders.pooling import MEAN, pool
from continual.runtime.seeding import seeded_layers

_BATCH = 32
_CPU = torch.device("cpu")
_LOCAL_AND_CODELESS: Any = {"local_files_only": True, "trust_remote_code": False}


def text_encoder(
    encoder: str, device: torch.device, bfloat16: bool, length: int
) -> Callable[[Sequence[str]], np.ndarray]:
    """Load a model, and return a function from texts to their pooled last layers.

    Args:
        encoder: a pinned `Checkpoint`, as text. If it names no pooling, the mean is taken.
        device: where the model runs.
        bfloat16: whether it computes in bfloat16. The embeddings are float32 either way.
        length: how many word pieces of each text it reads, not counting special tokens.
    """
    checkpoint = Checkpoint.parse(encoder)
    with using_hugging_face(encoder, "text"):
        from transformers import AutoTokenizer

        folder = checkpoint.folder()
        model, _ = load_model(folder)
        model.to(device)
        tokenizer = AutoTokenizer.from_pretrained(folder, **_LOCAL_AND_CODELESS)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        limit = min(length + tokenizer.num_special_tokens_to_add(), tokenizer.model_max_length)

    @using_hugging_face(encoder, "text")
    def encode_batch(texts: Sequence[str]) -> torch.Tensor:
        tokens = tokenizer(
            list(texts), padding=True, truncation=True, max_length=limit, return_tensors="pt"
        ).to(device)
        hidden = model(**tokens).last_hidden_state.float()
        return pool(hidden, tokens["attention_mask"], checkpoint.pooling or MEAN)

    return _in_batches(encode_batch, device, bfloat16)


def image_encoder(
    encoder: str, device: torch.device, bfloat16: bool, size: int | None = None
) -> Callable[[np.ndarray], np.ndarray]:
    """Load a model, and return a function from uint8 images to its pooled outputs.

    A model without a trained pooling layer gives the vector of its first token.

    Args:
        encoder: a `Checkpoint`, as text.
        device: where the model runs.
        bfloat16: whether it computes in bfloat16. The embeddings are float32 either way.
        size: the side to which images are resized after the model's own preparation, if any.
    """
    with using_hugging_face(encoder, "images"):
        from PIL import Image

        folder = Checkpoint.parse(encoder).folder()
        model, has_pooler = load_model(folder)
        model.to(device, memory_format=torch.channels_last)
        processor = load_image_processor(folder)

    options = resizing_options(model) if size else {}

    def as_rgb(image: np.ndarray) -> Image.Image:
        channels_last = image[0] if len(image) == 1 else image.transpose(1, 2, 0)
        return Image.fromarray(channels_last).convert("RGB")

    @using_hugging_face(encoder, "images")
    def encode_batch(images: np.ndarray) -> torch.Tensor:
        inputs = processor([as_rgb(image) for image in images], return_tensors="pt")
        pixels = inputs["pixel_values"].to(device)
        if size:
            pixels = F.interpolate(pixels, (size, size), mode="bilinear", antialias=True)
        return pooled_images(model(pixel_values=pixels, **options), has_pooler)

    return _in_batches(encode_batch, device, bfloat16)


def resizing_options(model: Any) -> dict[str, bool]:
    """Return the arguments with which a model takes images of another size than its own."""
    # A transformer has learnt the positions of patches at its own size only.
    can_interpolate = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    return {"interpolate_pos_encoding": True} if can_interpolate else {}


def pooled_images(output: Any, has_pooler: bool) -> torch.Tensor:
    """Return a vector for each image: a trained pooling layer's, or else the first token's."""
    if has_pooler and getattr(output, "pooler_output", None) is not None:
        return output.pooler_output.flatten(1)
    return output.last_hidden_state[:, 0].flatten(1)


def _in_batches(
    encode_batch: Callable[[Any], torch.Tensor], device: torch.device, bfloat16: bool
) -> Callable[[Any], np.ndarray]:
    """Return a function that encodes any number of samples, a batch at a time."""

    def encode(samples: Any) -> np.ndarray:
        with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            batches = (samples[start : start + _BATCH] for start in range(0, len(samples), _BATCH))
            # Copy, since a view would keep all of a batch's hidden states alive.
            vectors = [encode_batch(batch).to(_CPU, torch.float32, copy=True) for batch in batches]
        return torch.cat(vectors).numpy()

    return encode


def load_image_processor(folder: Path) -> Any:
    """Return what resizes and normalises images for the model in a folder."""
    from transformers import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(folder, **_LOCAL_AND_CODELESS)


def load_model(folder: Path) -> tuple[Any, bool]:
    """Return the model, and whether its pooling layer is trained: a classifier's files lack it."""
    from transformers import AutoModel

    with seeded_layers(0, "encoder"):
        model, report = AutoModel.from_pretrained(
            folder,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
            attn_implementation=None,  # the model's own choice may name a kernel to fetch and run
            **_LOCAL_AND_CODELESS,
        )
    if untrained := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise ValueError(f"its files lack {len(untrained)} weights, such as {untrained[0]}")
    return model.eval(), not report["missing_keys"]
