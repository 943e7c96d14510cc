"""Python, NumPy and torch run out of memory in many ways, which get one plain message here."""

from collections.abc import Iterator
from contextlib import contextmanager

from client_app.causes import SiteError

# On a CPU or an Apple GPU, torch raises a plain RuntimeError, which only its words identify.
_TORCH_PHRASES = ("DefaultCPUAllocator", "out of memory")


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Turn an exception that means "out of memory" into a `UserError` with advice."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(p in str(error) for p in _TORCH_PHRASES):
            raise
        advice = "out of memory. Lower method.batch_size or workers, or use a smaller model."
        raise SiteError("memory", f"{advice} ({error})" if str(error) else advice) from error
