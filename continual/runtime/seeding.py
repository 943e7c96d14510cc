"""Randomness that follows from (seed, purpose, ...) alone, whatever ran before or beside it."""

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

_GLOBAL_GENERATOR = threading.RLock()


def derive(seed: int, *keys: str | int) -> int:
    digest = hashlib.sha256(json.dumps([seed, *keys]).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def numpy_generator(seed: int, *keys: str | int) -> np.random.Generator:
    return np.random.default_rng(derive(seed, *keys))


def torch_generator(
    seed: int, *keys: str | int, device: "torch.device | None" = None
) -> "torch.Generator":
    import torch

    return torch.Generator(device).manual_seed(derive(seed, *keys))


@contextmanager
def seeded_layers(seed: int, *keys: str | int) -> Iterator[None]:
    """Seed the layers built inside. They use torch's global generator, which threads share."""
    import torch

    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive(seed, *keys))
        yield


@contextmanager
def seeded_globals(device: "torch.device", seed: int, *keys: str | int) -> Iterator[None]:
    """Seed what is behind dropout, `torch.rand`, `np.random` and `random`. One thread only."""
    import torch

    number, before = derive(seed, *keys), (np.random.get_state(), random.getstate())
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        (torch.default_generator if device.type == "cpu" else torch).manual_seed(number)
        np.random.seed(number % 2**32)
        random.seed(number)
        try:
            yield
        finally:
            np.random.set_state(before[0])
            random.setstate(before[1])
