"""Where, and with how much of the machine, a process computes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from faircfl.core.errors import UserError


def choose_device(name: str) -> torch.device:
    available: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"  # never mps, which is untested
    if not available[name]():
        raise UserError(f"device={name}, but torch finds no such device here; try device=auto")
    return torch.device(name)


def limit_threads(threads: int) -> None:
    threadpool_limits(threads, user_api="blas")
    torch.set_num_threads(threads)


@contextmanager
def all_threads() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(cpu_count())
    try:
        yield
    finally:
        torch.set_num_threads(before)


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
