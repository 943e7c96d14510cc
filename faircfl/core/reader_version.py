"""Whether files are being read for a run of format 1, which must go on reading them as it began.

Its readers misread some files. Each correction since then asks here before it applies.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_VERSION = ContextVar("reader_version", default=2)


def corrections_apply() -> bool:
    return _VERSION.get() > 1


@contextmanager
def reading_as(version: int) -> Iterator[None]:
    token = _VERSION.set(version)
    try:
        yield
    finally:
        _VERSION.reset(token)
