"""A run goes on reading each column as it began, whatever rows have come or gone since."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from continual.data.tables.categories import category_columns, uncoded_places
from continual.data.tables.cells import Column
from continual.data.tables.kinds import FEATURE_KINDS, Kind, infer_kind
from continual.data.types import Spec

# For each column, the name of its `Kind`.
StoredKinds = dict[str, Literal["NUMBER", "BINARY", "CATEGORY"]]

_FIXED = ContextVar[Mapping[str, str]]("fixed_kinds")


def kinds_in(spec: Spec) -> StoredKinds:
    """Of the columns that a model takes."""
    scaled = set(spec.scaled)
    kinds: StoredKinds = dict.fromkeys(category_columns(spec), "CATEGORY")
    for place in uncoded_places(spec):
        kinds[spec.columns[place]] = "NUMBER" if place in scaled else "BINARY"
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


def kind_of(key: str, column: Column) -> Kind:
    if key in (fixed := _FIXED.get({})):
        return Kind[fixed[key]]
    guess = infer_kind(column)
    return Kind.UNUSED if fixed and guess in FEATURE_KINDS else guess
