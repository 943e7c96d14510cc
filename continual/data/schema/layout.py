"""A layout fixes the place of each of a schema's columns among a model's inputs.

A model's size cannot change, so the layout of data that may grow leaves room. An input that no
training row has used is 0 in all of them. Appending to the schema therefore changes nothing that
was learnt before.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from continual.data.names import name_key
from continual.data.schema.statement import FEATURE_KINDS, ColumnSchema, Kind, Schema
from faircfl.core.errors import UserError

STEPS = 24  # into which a number's values are divided, unless it has few or its own
FEWEST_STEPS = 16  # in data that may grow
SPARE_CATEGORIES = 32
WEEKDAYS = 7


@dataclass(frozen=True)
class Room:
    """A room is the inputs that one column has for the whole of a run.

    Attributes:
        column: the column's key.
        steps: the number of intervals that its values fall into, or 0 if it has no number.
        categories: how many categories it can tell apart.
        flag: whether it has an input that marks an empty cell.
        calendar: whether it has inputs for the season and the weekday.
        hours: whether it has one for the time of day.
        is_binary: whether its values can only ever be 0 and 1.
        centre: the one value that it held when the run began, whose input stays 0.
        began_empty: whether it held nothing then. Its flag marks the filled cells, so as to be 0
            for the earlier rows.
    """

    column: str
    steps: int = 0
    categories: int = 0
    flag: bool = False
    calendar: bool = False
    hours: bool = False
    is_binary: bool = False
    centre: float | None = None
    began_empty: bool = False

    def marks(self, column: ColumnSchema) -> bool:
        """Return whether the flag is in use, as the column is described now."""
        return column.empty or (self.began_empty and column.varies)


class Inputs(NamedTuple):
    """These are some neighbouring inputs of one form.

    Attributes:
        column: the key of the column that they come from.
        form: a `rank` says where a number lies among the quantiles, and varies by about 1. A `bit`
            is the lower or the higher of two values, as 0 or 1. `empty` is the flag. A `choice` has
            an input for each category, of which at most one is 1.
        start: the position of the first.
        width: how many there are.
        steps: the intervals that a rank's values fall into.
        has_tails: whether a rank or a bit can go beyond the outer quantiles.
    """

    column: str
    form: Literal["rank", "bit", "empty", "choice"]
    start: int
    width: int = 1
    steps: int = 1
    has_tails: bool = False


class Extent(NamedTuple):
    """An extent says how much of a column's description there was at some time."""

    kind: Kind
    categories: int
    varied: bool  # whether it had two quantiles
    empty: bool

    @classmethod
    def of(cls, column: ColumnSchema) -> Self:
        return cls(column.kind, len(column.categories), len(column.quantiles) > 1, column.empty)


@dataclass(frozen=True)
class Stage:
    """A stage is some periods of a simulation that were read with the same part of its schema.

    Attributes:
        periods: their names.
        digests: those of their rows, by which a resumed run knows them again.
        extents: how far each column's description had grown, by its key.
    """

    periods: tuple[str, ...]
    digests: tuple[str, ...]
    extents: dict[str, Extent]


@dataclass(frozen=True)
class Layout:
    """A layout is a run's schema, with the inputs that its columns have.

    Attributes:
        schema: the schema, as far as it has grown.
        rooms: one for each number in a raw sample, in their order.
        may_grow: whether later periods may come, for which the rooms have space.
        rows: if they may not, the number of training rows.
        stages: how the schema grew, if the run drafted it. The user's own has none.
    """

    schema: Schema
    rooms: tuple[Room, ...]
    may_grow: bool = True
    rows: int | None = None
    stages: tuple[Stage, ...] = ()

    @classmethod
    def first(cls, schema: Schema, may_grow: bool) -> Self:
        """Return the layout of a run that begins with this schema."""
        room_for = _room_to_grow if may_grow else _exact_room
        kinds = (*FEATURE_KINDS, Kind.EMPTY) if may_grow else FEATURE_KINDS
        columns = sorted(schema.by_key.items())
        rooms = tuple(room_for(key, column) for key, column in columns if column.kind in kinds)
        return cls(schema, rooms, may_grow)

    @property
    def inputs(self) -> tuple[Inputs, ...]:
        """These are all of a model's inputs, in their order."""
        placed, start = [], 0
        for room in self.rooms:
            for inputs in self._inputs_of(room):
                placed.append(inputs._replace(start=start))
                start += inputs.width
        return tuple(placed)

    @property
    def width(self) -> int:
        """This is the number of inputs."""
        return sum(inputs.width for inputs in self.inputs)

    def schema_at(self, stage: Stage) -> Schema:
        """Return the schema without what was appended after a stage."""
        columns, earlier = self.schema.by_key, {}
        for key, extent in stage.extents.items():
            column = columns[key]
            earlier[key] = column.model_copy(
                update={
                    "kind": extent.kind,
                    "range": column.range if extent.varied else None,
                    "categories": column.categories[: extent.categories],
                    "quantiles": column.quantiles if extent.varied else (),
                    "empty": extent.empty,
                }
            )
        return self.schema.with_columns(earlier)

    def for_model(self, periods: set[str], labels: list[str]) -> Self:
        """Return the layout for a model that has met only these periods and labels."""
        reached = [stage for stage in self.stages if periods.intersection(stage.periods)]
        is_behind = bool(reached) and reached[-1] is not self.stages[-1]
        schema = self.schema_at(reached[-1]) if is_behind else self.schema
        met = tuple(label for label in schema.labels if label in labels)
        return replace(self, schema=schema.model_copy(update={"labels": met}), stages=())

    def can_append(self, schema: Schema) -> bool:
        """Return whether a schema differs from this layout's only by what it appends."""
        return not any(self._changes(schema))

    def with_appended(self, schema: Schema) -> Self:
        """Return the layout with a later schema, or raise a UserError unless that only appends."""
        if problems := list(self._changes(schema)):
            raise UserError(
                f"A run's schema may only grow by appending, but {'; '.join(problems[:5])}. "
                "The run's own copy is its schema.yaml."
            )
        return replace(self, schema=schema)

    def _changes(self, schema: Schema) -> Iterator[str]:
        for role in ("label", "person", "text", "period", "period_length"):
            if name_key(getattr(schema, role) or "") != name_key(getattr(self.schema, role) or ""):
                yield f"its {role} has changed"
        if not set(self.schema.labels) <= set(schema.labels):
            yield "a label is gone"
        before, now = self.schema.by_key, schema.by_key
        for room in self.rooms:
            old, new = before[room.column], now.get(room.column)
            if new is None or not _only_appends(old, new):
                yield f"what it said of {room.column!r} has changed"
            elif len(new.categories) > room.categories:
                yield f"the model has room for only {room.categories} categories of {room.column!r}"

    def _inputs_of(self, room: Room) -> Iterator[Inputs]:
        key = room.column
        if room.steps:
            form: Literal["bit", "rank"] = "bit" if room.steps == 1 else "rank"
            yield Inputs(
                key, form, 0, steps=room.steps, has_tails=self.may_grow and not room.is_binary
            )
        if room.categories:
            yield Inputs(key, "choice", 0, room.categories)
        if room.flag:
            yield Inputs(key, "empty", 0)
        if room.calendar:
            yield Inputs(key, "rank", 0, steps=STEPS)
            yield Inputs(key, "choice", 0, WEEKDAYS)
        if room.hours:
            yield Inputs(key, "rank", 0, steps=STEPS)


def _exact_room(key: str, column: ColumnSchema) -> Room:
    steps = 1 if column.kind is Kind.BINARY else max(len(column.quantiles) - 1, 0)
    is_date = column.kind is Kind.DATE
    return Room(
        key,
        steps,
        len(column.categories),
        column.empty,
        calendar=is_date,
        hours=is_date and column.hours,
        is_binary=column.kind is Kind.BINARY,
    )


def _room_to_grow(key: str, column: ColumnSchema) -> Room:
    room = replace(_exact_room(key, column), flag=True)
    if column.kind is Kind.EMPTY:
        return replace(room, steps=STEPS, categories=SPARE_CATEGORIES, began_empty=True)
    if column.kind is Kind.CATEGORY:
        spare = max(SPARE_CATEGORIES, room.categories // 2)
        return replace(room, categories=room.categories + spare)
    if column.kind is Kind.BINARY or column.quantiles == (0, 1):
        return room
    if room.steps:  # a small first period gives few quantiles, and later rows will fall between
        return replace(room, steps=room.steps * math.ceil(FEWEST_STEPS / room.steps))
    return replace(room, steps=STEPS, centre=next(iter(column.quantiles), None))


def _only_appends(old: ColumnSchema, new: ColumnSchema) -> bool:
    return (
        old.kind in (new.kind, Kind.EMPTY)
        and new.categories[: len(old.categories)] == old.categories
        and (len(old.quantiles) < 2 or new.quantiles == old.quantiles)
        and (new.empty or not old.empty)
    )
