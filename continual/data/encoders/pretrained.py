"""Runs Hugging Face models: safetensors only, and never their own code."""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from continual.runtime.seeding import seeded_layers
from faircfl.core.errors import UserError

FILES = ["*.json", "*.txt", "*.model", "*.safetensors"]

_BATCH = 32
_CPU = torch.device("cpu")
_SAFELY: Any = {"local_files_only": True, "trust_remote_code": False}


def encode_texts(encoder: str, texts: Sequence[str], length: int) -> np.ndarray:
    return text_encoder(encoder, length)(texts)


def encode_images(encoder: str, images: np.ndarray) -> np.ndarray:
    return image_encoder(encoder)(images)


def text_encoder(
    encoder: str, length: int, device: torch.device = _CPU, bfloat16: bool = False
) -> Callable[[Sequence[str]], np.ndarray]:
    """It gives the mean of the last layer over each text's first `length` word pieces."""
    with _explained(encoder, "text"):
        from transformers import AutoTokenizer

        folder = _folder(encoder)
        model = _model(folder)[0].to(device)
        tokenizer = AutoTokenizer.from_pretrained(folder, **_SAFELY)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        limit = min(length + tokenizer.num_special_tokens_to_add(), tokenizer.model_max_length)

    def encode_batch(texts: Sequence[str]) -> torch.Tensor:
        tokens = tokenizer(
            list(texts), padding=True, truncation=True, max_length=limit, return_tensors="pt"
        ).to(device)
        mask = tokens["attention_mask"][..., None]
        hidden: torch.Tensor = model(**tokens).last_hidden_state.float()
        return (hidden * mask).sum(1).div(mask.sum(1).clamp(min=1))

    return _batched(encode_batch, partial(_explained, encoder, "text"), device, bfloat16)


def image_encoder(
    encoder: str, device: torch.device = _CPU, bfloat16: bool = False, size: int | None = None
) -> Callable[[np.ndarray], np.ndarray]:
    """It gives the pooled output, after the model's own preparation and any change of `size`."""
    with _explained(encoder, "images"):
        from PIL import Image
        from transformers import AutoImageProcessor

        folder = _folder(encoder)
        model, has_pooler = _model(folder)
        model.to(device, memory_format=torch.channels_last)
        processor = AutoImageProcessor.from_pretrained(folder, **_SAFELY)

    # A transformer has learnt where the patches of its own size lie.
    can_adapt = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    options = {"interpolate_pos_encoding": True} if size and can_adapt else {}

    def encode_batch(images: np.ndarray) -> torch.Tensor:
        batch = [
            Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))
            for image in images
        ]
        inputs = processor([image.convert("RGB") for image in batch], return_tensors="pt")
        pixels = inputs["pixel_values"].to(device)
        if size:
            pixels = F.interpolate(pixels, (size, size), mode="bilinear", antialias=True)
        output = model(pixel_values=pixels, **options)
        pooled = getattr(output, "pooler_output", None) if has_pooler else None
        vector: torch.Tensor = output.last_hidden_state[:, 0] if pooled is None else pooled
        return vector.flatten(1)

    return _batched(encode_batch, partial(_explained, encoder, "images"), device, bfloat16)


def _batched(
    encode_batch: Callable[[Any], torch.Tensor],
    explained: Callable[[], AbstractContextManager[None]],
    device: torch.device,
    bfloat16: bool,
) -> Callable[[Any], np.ndarray]:
    def encode(samples: Any) -> np.ndarray:
        with explained(), torch.no_grad(), torch.autocast(device.type, torch.bfloat16, bfloat16):
            batches = (samples[start : start + _BATCH] for start in range(0, len(samples), _BATCH))
            # Copies, since a view would keep all of a batch's hidden states alive.
            vectors = [encode_batch(batch).to(_CPU, torch.float32, copy=True) for batch in batches]
        return torch.cat(vectors).numpy()

    return encode


@contextmanager
def _explained(encoder: str, inputs: str) -> Iterator[None]:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        yield
    except ImportError as error:
        raise UserError(
            f"data.encoder needs an optional extra: pip install 'faircfl[encoders]' ({error})"
        ) from error
    except Exception as error:
        raise UserError(
            f"Cannot encode {inputs} with {encoder}: {error}\nSet data.encoder to the hub name or "
            f"folder of a model for {inputs} that has safetensors weights and no code of its own."
        ) from error


def _folder(encoder: str) -> Path:
    folder = Path(encoder).expanduser()
    if not folder.is_dir():
        if folder.is_absolute() or encoder.startswith("."):
            raise FileNotFoundError("there is no such folder")
        from huggingface_hub import snapshot_download

        # Loading by name could also ask a conversion service for missing safetensors.
        folder = Path(snapshot_download(encoder, allow_patterns=FILES, ignore_patterns="*/*"))
    if not any(folder.glob("*.safetensors")):
        raise FileNotFoundError("it has no .safetensors file")
    return folder


def _model(folder: Path) -> tuple[Any, bool]:
    """The model, and whether its pooling layer is trained: classifiers are saved without one."""
    from transformers import AutoModel

    with seeded_layers(0, "encoder"):
        model, report = AutoModel.from_pretrained(
            folder,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
            **_SAFELY,
        )
    if untrained := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise ValueError(f"its files lack {len(untrained)} weights, such as {untrained[0]}")
    return model.eval(), not report["missing_keys"]
