"""Names of classes, clients, tasks and columns: how they compare, sort and print."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from faircfl.core.errors import UserError

MAX_CLASSES = 1000
MAX_NAME = 200

# Control characters, and the surrogates that stand for a file name's undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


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


def printable(text: str) -> str:
    """The text with anything that could steer a terminal spelled out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def name_problem(name: str) -> str | None:
    """Why no message between a client and the server could carry this name, if none could."""
    if len(name) > MAX_NAME:
        return f"has {len(name):,} characters, and the limit for a name is {MAX_NAME}. Shorten it."
    if found := _UNPRINTABLE.search(name):
        return f"holds the unprintable character {printable(found[0])}. Remove it."
    return None


def check_names(names: Iterable[str], role: str, source: object) -> None:
    """Refuse a class, client, task or group of `source` whose name would fail in training."""
    for name in names:
        if problem := name_problem(name):
            raise UserError(f"{printable(str(source))}: the {role} {name[:60]!r} {problem}")


def check_task_names(classes: Sequence[str], later_tasks: Sequence[str], source: object) -> None:
    """A class that returns in a later task is logged as class@task, which is a name too."""
    if classes and later_tasks:
        longest = f"{max(classes, key=len)}@{max(later_tasks, key=len)}"
        check_names([longest], "logged name, class@task,", source)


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
    shown = [printable(str(name)[:60]) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
