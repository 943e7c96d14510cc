"""This module records fallbacks, so that each ends up in the run's notes.

In a fallback, a fast path could not be taken, and a slower one did its work.
"""

import os
import threading

# Set to 1, this variable makes each fallback an error, in child processes too.
STRICT = "FAIRCFL_NO_FALLBACKS"

_lines: dict[str, None] = {}  # a set that keeps its order
_lock = threading.Lock()


class FallbackError(Exception):
    """A fallback was needed, but the variable `STRICT` forbids it."""


def record(what: str, cause: object) -> None:
    """Record a fallback. Call this before taking the slower path.

    Args:
        what: what is done instead, such as "computed on the CPU".
        cause: the error or the text that says why. Only its first line is kept.

    Raises:
        FallbackError: fallbacks are forbidden.
    """
    line = f"{what}: {cause}".splitlines()[0]  # CUDA's errors go on with advice on debugging
    if os.environ.get(STRICT) == "1":
        raise FallbackError(f"{line} ({STRICT} forbids this)")
    with _lock:
        _lines[line] = None


def drain() -> list[str]:
    """Return a line for each different fallback in this process since the last call."""
    with _lock:
        lines = list(_lines)
        _lines.clear()
    return lines
