"""This module decides on which device, and with how many threads, a process computes."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from continual.runtime import fallbacks
from faircfl.core.errors import UserError

# An entry of `torch.cuda.get_arch_list()`, such as sm_86, sm_90a or compute_120.
_ARCHITECTURE = re.compile(r"(?P<form>sm|compute)_(?P<major>\d+)(?P<minor>\d)(?P<suffix>[af]?)")

logger = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    """Return the device that the setting `device` comes to on this machine.

    Args:
        name: `cpu`, `cuda`, `mps` or `auto`. That last takes a CUDA GPU if the installed torch
            can use it, and otherwise the CPU. It never takes `mps`, which is untested.

    Raises:
        UserError: the device that was named is missing, or torch has no kernels for it.
    """
    if name == "auto":
        return torch.device("cuda" if _has_usable_gpu() else "cpu")
    if not _is_present(name):
        raise UserError(f"device={name}, but torch finds no such device here; try device=auto")
    if name == "cuda" and (cause := _lack_of_kernels()):
        raise UserError(
            f"device=cuda, but {cause}. Install a build of torch for this GPU, or use device=cpu"
        )
    return torch.device(name)


def _is_present(name: str) -> bool:
    if name == "cuda":
        return torch.cuda.is_available()
    if name == "mps":
        return torch.backends.mps.is_available()
    return True


def _has_usable_gpu() -> bool:
    """Return whether there is a GPU to use, and tell the user of one that has to stay idle."""
    if not torch.cuda.is_available():
        return False
    cause = _lack_of_kernels()
    if cause is None:
        return True
    fallbacks.record("computed on the CPU", cause)
    _warn_once(f"device=auto uses the CPU, because {cause}.")
    return False


@cache
def _warn_once(text: str) -> None:
    logger.warning("%s", text)


def _lack_of_kernels() -> str | None:
    """Return a clause that says why torch cannot run on the current GPU, or None if it can."""
    architectures = torch.cuda.get_arch_list()
    # ROCm's names do not settle it: HSA_OVERRIDE_GFX_VERSION lets a GPU run another's kernels.
    if torch.version.hip or not architectures:
        return None
    major, minor = torch.cuda.get_device_capability()
    if any(_runs_on(architecture, (major, minor)) for architecture in architectures):
        return None
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()} "
        f"(sm_{major}{minor}), only for {', '.join(architectures)}"
    )


def _runs_on(architecture: str, capability: tuple[int, int]) -> bool:
    """Return whether code built for an architecture runs on a GPU of this compute capability."""
    match = _ARCHITECTURE.fullmatch(architecture)
    if match is None:
        return True  # a name that we cannot read is no reason to give up the GPU
    built_for = (int(match["major"]), int(match["minor"]))
    if match["suffix"] == "a":  # it uses features of that one architecture
        return capability == built_for
    if match["form"] == "compute" and not match["suffix"]:  # PTX, which the driver compiles
        return capability >= built_for
    # Binaries, and the code of a family (the suffix f), run on later minor versions only.
    return capability >= built_for and capability[0] == built_for[0]


def limit_threads(threads: int) -> None:
    """Set how many threads each operation of torch and NumPy uses in this process."""
    threadpool_limits(threads, user_api="blas")
    torch.set_num_threads(threads)


@contextmanager
def all_threads() -> Iterator[None]:
    """Let torch use every core inside the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(cpu_count())
    try:
        yield
    finally:
        torch.set_num_threads(before)


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device has bfloat16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
