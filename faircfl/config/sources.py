"""These functions tell what kind of data a `data._target_` reads, without importing its class."""

from collections.abc import Mapping
from typing import Any

_PUBLIC = ("Cifar100", "Covertype", "Digits", "Emnist", "Emotions", "FashionMnist", "Mnist")
_USERS_OWN = ("ArrayData", "FrameData", "Images", "Npz", "Sites", "Table")


def is_public(source: str) -> bool:
    """Return whether the source is one of the built-in public data sets."""
    return source in (f"faircfl.{name}" for name in _PUBLIC)


def is_users_own(source: str) -> bool:
    """Return whether a built-in reader takes the data from the user's files or program."""
    return source in (f"faircfl.{name}" for name in _USERS_OWN)


def names_clients(source: str, client_column: str | None) -> bool:
    """Return whether the data itself says which client holds each sample."""
    return client_column is not None or source == "faircfl.Sites"


def has_natural_tasks(data: Mapping[str, Any]) -> bool:
    """Return whether these `data` options are of the user's own, and name clients or periods."""
    source = data["_target_"]
    return is_users_own(source) and (
        names_clients(source, data.get("client")) or data.get("task") is not None
    )
