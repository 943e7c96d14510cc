"""A pretrained encoder's speed in bfloat16 beside float32, and how far its embeddings move."""

import time

import numpy as np
from sklearn.datasets import load_sample_image

from continual.data.encoders.pretrained import image_encoder
from continual.runtime.devices import choose_device, has_bfloat16, limit_threads

ENCODERS = ("timm/resnet18.a1_in1k", "facebook/dinov2-small")
IMAGES, SIDE = 128, 32


def main() -> None:
    limit_threads(1)
    photo, device = load_sample_image("china.jpg").transpose(2, 0, 1), choose_device("auto")
    corners = np.random.default_rng(0).integers(photo.shape[1] - SIDE, size=(IMAGES, 2))
    images = np.stack([photo[:, y : y + SIDE, x : x + SIDE] for y, x in corners])
    print(f"{device}, {'with' if has_bfloat16(device) else 'without'} native bfloat16")
    for name in ENCODERS:
        rates, units = [], []
        for bfloat16 in (False, True):
            encode = image_encoder(name, device, bfloat16)
            encode(images[:SIDE])
            start = time.perf_counter()
            vectors = encode(images)
            rates.append(IMAGES / (time.perf_counter() - start))
            units.append(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
        print(
            f"{name}: {rates[0]:.1f} images a second in float32, {rates[1]:.1f} in bfloat16 "
            f"({rates[1] / rates[0]:.1f}×); least cosine {(units[0] * units[1]).sum(1).min():.4f}"
        )
