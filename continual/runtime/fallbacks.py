"""Fallbacks: a fast path failed, and a slower one did its work. None may go unnoticed."""

import os
import threading

# Set to 1, this variable makes each fallback an error, in child processes too.
STRICT = "FAIRCFL_NO_FALLBACKS"

_notes: dict[str, None] = {}
_lock = threading.Lock()


class FallbackError(Exception):
    """A fallback where none is allowed."""


def record(what: str, cause: object) -> None:
    """Call this before taking the slower path."""
    note = f"{what}: {cause}".splitlines()[0]  # CUDA's errors go on with advice on debugging
    if os.environ.get(STRICT) == "1":
        raise FallbackError(f"{note} ({STRICT} forbids this)")
    with _lock:
        _notes[note] = None


def drain() -> list[str]:
    """A line for each different fallback in this process since the last call."""
    with _lock:
        notes = list(_notes)
        _notes.clear()
    return notes
