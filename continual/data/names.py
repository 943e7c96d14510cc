"""This module compares, sorts, checks and prints the names of classes, clients and columns.

Names are compared at three levels, of which each overlooks more: `tidy_name`, `name_key` and
`spelling_key`.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from faircfl.core.errors import UserError

MAX_CLASSES = 1000
MAX_NAME = 200

# Control characters, and the surrogates that stand for a file name's undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def tidy_name(name: str) -> str:
    """Return the name with plain spaces and composed accents, whichever system typed it."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\u200b", "").split())


@lru_cache(4096)  # the search for a header asks about the same cells under each delimiter
def name_key(name: str) -> str:
    """Return the `tidy_name` name without its case. Columns are looked up by this."""
    return tidy_name(name).casefold()


def spelling_key(name: str) -> str:
    """Return a key that is equal for spellings of one thing, such as "Cat", "cat." and "ｃａｔ"."""
    return name_key(unicodedata.normalize("NFKC", name)).rstrip(".") or name


def has_control_character(name: str) -> bool:
    return any(ord(character) < 32 or 127 <= ord(character) < 160 for character in name)


def printable(text: str) -> str:
    """Return the text with anything that could steer a terminal spelled out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def name_problem(name: str) -> str | None:
    """Return why a name cannot be sent between a client and the server, or None if it can."""
    if len(name) > MAX_NAME:
        return f"has {len(name):,} characters, and the limit for a name is {MAX_NAME}. Shorten it."
    if found := _UNPRINTABLE.search(name):
        return f"holds the unprintable character {printable(found[0])}. Remove it."
    return None


def check_names(names: Iterable[str], role: str, source: object) -> None:
    """Refuse any name that would fail in training.

    Args:
        names: the names.
        role: what they name, such as "class" or "site".
        source: where they are from, such as a file.
    """
    for name in names:
        if problem := name_problem(name):
            raise UserError(f"{printable(str(source))}: the {role} {name[:60]!r} {problem}")


def check_task_names(classes: Sequence[str], later_tasks: Sequence[str], source: object) -> None:
    """Refuse names that are too long as `class@task`, under which a returning class is logged."""
    if classes and later_tasks:
        longest = f"{max(classes, key=len)}@{max(later_tasks, key=len)}"
        check_names([longest], "logged name, class@task,", source)


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Return a key that sorts numbers by their value, and so task-2 before task-10."""
    # The pieces alternate between text and digits.
    pieces = re.split(r"([0-9]{1,100})", name.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name


def index_names(names: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the distinct names in natural order, and each entry's index into them."""
    distinct = tuple(sorted(set(names), key=natural_key))
    index = {name: i for i, name in enumerate(distinct)}
    return distinct, np.array([index[name] for name in names], dtype=np.int64)


def listed(names: Iterable[object], most: int = 12) -> str:
    """Return the names for a message: the first `most`, safe to print, and a count of the rest."""
    shown = [printable(str(name)[:60]) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
