"""Availability traces: a row for each round in which a client is reachable."""

from collections.abc import Sequence

Trace = dict[tuple[int, str], int | None]


def read_trace(path: str, clients: Sequence[str]) -> Trace:
    raise NotImplementedError
