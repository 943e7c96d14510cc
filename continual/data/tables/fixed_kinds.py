"""A run goes on reading each column as it began, whatever rows have come or gone since."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from continual.data.categories import category_columns
from continual.data.tables.kinds import FEATURE_KINDS, Kind
from continual.data.types import Spec

StoredKinds = dict[str, Literal["NUMBER", "BINARY", "CATEGORY"]]

_FIXED = ContextVar[Mapping[str, str]]("fixed_kinds")


def kinds_in(spec: Spec) -> StoredKinds:
    """Of the columns that a model takes."""
    scaled = set(spec.scaled)
    categories = category_columns(spec)
    coded = {i for place in categories.values() for i in range(place.start, place.stop)}
    kinds: StoredKinds = dict.fromkeys(categories, "CATEGORY")
    for place, name in enumerate(spec.columns):
        if place not in coded:
            kinds[name] = "NUMBER" if place in scaled else "BINARY"
    return kinds


@contextmanager
def fixing_kinds(kinds: Mapping[str, str]) -> Iterator[None]:
    token = _FIXED.set(kinds)
    try:
        yield
    finally:
        _FIXED.reset(token)


def are_fixed() -> bool:
    return bool(_FIXED.get({}))


def as_fixed(column: str, guess: Kind) -> Kind:
    if column in _FIXED.get({}):
        return Kind[_FIXED.get()[column]]
    return Kind.UNUSED if are_fixed() and guess in FEATURE_KINDS else guess
