"""This benchmark compares a pretrained encoder's speed and embeddings in bfloat16 and float32."""

import time

import numpy as np
import torch
from sklearn.datasets import load_sample_image

from continual.data.encoders.pretrained import image_encoder
from continual.runtime.devices import choose_device, has_bfloat16, limit_threads

ENCODERS = ("timm/resnet18.a1_in1k", "facebook/dinov2-small")
IMAGES, WARM_UP_IMAGES, SIDE = 128, 32, 32


def main() -> None:
    """Encode patches of a photograph, and print the speeds and how far an embedding turns."""
    limit_threads(1)
    photo, device = load_sample_image("china.jpg").transpose(2, 0, 1), choose_device("auto")
    corners = np.random.default_rng(0).integers(photo.shape[1] - SIDE, size=(IMAGES, 2))
    images = np.stack([photo[:, y : y + SIDE, x : x + SIDE] for y, x in corners])
    print(f"{device}, {'with' if has_bfloat16(device) else 'without'} native bfloat16")
    for name in ENCODERS:
        full_rate, full = _measure(name, images, device, bfloat16=False)
        half_rate, half = _measure(name, images, device, bfloat16=True)
        print(
            f"{name}: {full_rate:.1f} images a second in float32, {half_rate:.1f} in bfloat16 "
            f"({half_rate / full_rate:.1f}×); least cosine {(full * half).sum(1).min():.4f}"
        )


def _measure(
    name: str, images: np.ndarray, device: torch.device, bfloat16: bool
) -> tuple[float, np.ndarray]:
    """Return an encoder's images a second, and its embeddings scaled to length 1."""
    encode = image_encoder(name, device, bfloat16)
    encode(images[:WARM_UP_IMAGES])
    start = time.perf_counter()
    embeddings = encode(images)
    rate = len(images) / (time.perf_counter() - start)
    return rate, embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
