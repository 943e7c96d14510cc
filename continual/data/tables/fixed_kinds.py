"""This module makes a run read each column as it did at the start, however the rows have changed.

A column's kind is inferred from its cells, so new rows could change it, and with it the model's
inputs. A run therefore stores the kinds, and reads its data again inside `fixing_kinds`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from continual.data.tables.categories import category_columns, non_category_positions
from continual.data.tables.cells import Column
from continual.data.tables.kinds import FEATURE_KINDS, Kind, infer_kind
from continual.data.types import Spec

# For each column's key, the name of its `Kind`.
StoredKinds = dict[str, Literal["NUMBER", "BINARY", "CATEGORY"]]

_FIXED_KINDS = ContextVar[Mapping[str, str]]("fixed_kinds")


def kinds_in(spec: Spec) -> StoredKinds:
    """Return the kind of each column that a model with this spec takes."""
    scaled = set(spec.scaled)
    kinds: StoredKinds = dict.fromkeys(category_columns(spec), "CATEGORY")
    for position in non_category_positions(spec):
        kinds[spec.columns[position]] = "NUMBER" if position in scaled else "BINARY"
    return kinds


@contextmanager
def fixing_kinds(kinds: Mapping[str, str]) -> Iterator[None]:
    """Give these kinds to the columns of every table read inside the block."""
    token = _FIXED_KINDS.set(kinds)
    try:
        yield
    finally:
        _FIXED_KINDS.reset(token)


def kinds_are_fixed() -> bool:
    return bool(_FIXED_KINDS.get({}))


def kind_of(key: str, column: Column) -> Kind:
    """Return a column's fixed kind, or infer one. Once kinds are fixed, no new feature is added."""
    fixed = _FIXED_KINDS.get({})
    if key in fixed:
        return Kind[fixed[key]]
    inferred = infer_kind(column)
    if fixed and inferred in FEATURE_KINDS:
        return Kind.UNUSED
    return inferred
