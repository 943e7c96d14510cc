"""One plain message for the many ways in which Python, NumPy and torch run out of memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from faircfl.core.errors import UserError

# torch raises a RuntimeError, in the words of the CPU's allocator or of a GPU's.
_TORCH_PHRASES = ("DefaultCPUAllocator", "out of memory")


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(p in str(error) for p in _TORCH_PHRASES):
            raise
        advice = "out of memory. Lower method.batch_size or workers, or use a smaller model."
        raise UserError(f"{advice} ({error})" if str(error) else advice) from error
