"""This module lets an output replace only an earlier output of the same kind."""

import os
from collections.abc import Callable
from pathlib import Path

from faircfl.core.errors import UserError

START_BYTES = 2**20  # enough for the header of a very wide table


def require_replaceable(path: Path, kind: str, is_earlier: Callable[[bytes], bool]) -> None:
    """Refuse a path that holds anything but an empty file or an earlier output.

    Args:
        path: where the output is to be written.
        kind: what the message calls such an output.
        is_earlier: tells from the first bytes of a file whether it is one.
    """
    if not path.exists():
        return
    if not path.is_file():
        raise UserError(f"{path} is not a plain file, so no {kind} can be written there")
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    if start and not is_earlier(start):
        raise UserError(
            f"{path} would be replaced, and is no earlier {kind}. Move it, or write elsewhere"
        )
    if not os.access(path, os.W_OK):
        raise UserError(f"{path} would be replaced, and is read-only. Move it, or write elsewhere")
