"""This module derives all randomness from the run's seed and from keys that name a purpose.

A draw therefore never depends on what ran before it or beside it.
"""

import hashlib
import json
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # a node answers a roll call without loading torch
    import torch

_GLOBAL_GENERATOR_LOCK = threading.RLock()


def derive_seed(seed: int, *keys: str | int) -> int:
    """Return a seed of 63 bits that depends on `seed` and the `keys` alone."""
    digest = hashlib.sha256(json.dumps([seed, *keys]).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def numpy_generator(seed: int, *keys: str | int) -> np.random.Generator:
    """Return a NumPy generator whose numbers depend on `seed` and the `keys` alone.

    Args:
        seed: the run's seed.
        *keys: what sets these numbers apart, such as a purpose, the round and the client's name.
    """
    return np.random.default_rng(derive_seed(seed, *keys))


def torch_generator(
    seed: int, *keys: str | int, device: "torch.device | None" = None
) -> "torch.Generator":
    """Return a torch generator whose numbers depend on `seed`, the `keys` and the device alone.

    Args:
        seed: the run's seed.
        *keys: what sets these numbers apart, such as a purpose, the round and the client's name.
        device: where the numbers are drawn. The default is the CPU.
    """
    import torch

    return torch.Generator(device).manual_seed(derive_seed(seed, *keys))


@contextmanager
def seeded_layers(seed: int, *keys: str | int) -> Iterator[None]:
    """Seed the initial weights of the layers that are built on the CPU inside the block.

    Layers draw from torch's global generator, so threads take turns in such blocks. The generator
    gets its state back afterwards.

    Args:
        seed: the run's seed.
        *keys: what sets these weights apart, such as the network's name.
    """
    import torch

    with _GLOBAL_GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, *keys))
        yield


@contextmanager
def seeded_globals(device: "torch.device", seed: int, *keys: str | int) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and `random` inside the block.

    Dropout draws from torch's. All threads share them, so only one at a time may use this.
    """
    import torch

    derived = derive_seed(seed, *keys)
    numpy_state, python_state = np.random.get_state(), random.getstate()
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        if device.type == "cpu":
            torch.default_generator.manual_seed(derived)
        else:
            torch.manual_seed(derived)  # of every device
        np.random.seed(derived % 2**32)
        random.seed(derived)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)
