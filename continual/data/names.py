"""Names of classes, clients, tasks and columns: how they compare, sort and print."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

MAX_CLASSES = 1000
MAX_NAME = 200


def tidy(name: str) -> str:
    """One spelling for names that look the same, whichever system typed them."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\u200b", "").split())


def folded(name: str) -> str:
    return tidy(name).casefold()


def loosely(name: str) -> str:
    """Equal for "Cat", "cat." and "ｃａｔ": spellings that one person may use for one thing."""
    return folded(unicodedata.normalize("NFKC", name)).rstrip(".") or name


def has_control_character(name: str) -> bool:
    return any(ord(character) < 32 or 127 <= ord(character) < 160 for character in name)


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts task-2 before task-10."""
    pieces = re.split(r"([0-9]{1,100})", name.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name


def numbered(names: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct names in natural order, and each entry's index into them."""
    distinct = tuple(sorted(set(names), key=natural_key))
    index = {name: i for i, name in enumerate(distinct)}
    return distinct, np.array([index[name] for name in names], dtype=np.int64)


def listed(names: Iterable[object], most: int = 12) -> str:
    shown = [str(name)[:60] for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
