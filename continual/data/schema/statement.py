"""A schema states a table's label, the roles of its columns, and what each column holds."""

from enum import StrEnum
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from continual.data.names import MAX_CLASSES, name_key, name_problem, spelling_key
from faircfl.core.limits import MAX_GROUPS

MAX_CATEGORIES = 1000
MAX_QUANTILES = 256

DateOrder = Literal["day_first", "month_first"]
PeriodLength = Literal["week", "month", "quarter", "year"]
# A number must fit a 32-bit float, as the cells do.
Number = Annotated[float, Field(ge=-3.5e38, le=3.5e38)]


class Kind(StrEnum):
    """A kind says how a column's cells are read."""

    NUMBER = "number"
    BINARY = "binary"
    CATEGORY = "category"
    DATE = "date"
    EMPTY = "empty"  # so far, so its kind is yet to be seen
    ROW_ID = "row id"
    FREE_TEXT = "free text"
    IGNORED = "ignored"


FEATURE_KINDS = (Kind.NUMBER, Kind.BINARY, Kind.CATEGORY, Kind.DATE)


class _Frozen(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ColumnSchema(_Frozen):
    """This describes one column.

    Attributes:
        kind: how its cells are read.
        quantiles: for a number or a date, rising values that divide its rows about evenly. A date
            counts in days from 1970. With fewer than two, the column has not varied yet.
        range: for a number, where the median of a file's values other than 0 must lie. It is
            there to catch another unit.
        categories: the categories that are told apart. Any other counts as unknown.
        empty: whether an empty cell is a value of its own. Otherwise it counts as unknown.
        hours: whether a date has a time of day.
    """

    kind: Kind
    quantiles: Annotated[tuple[Number, ...], Field(max_length=MAX_QUANTILES)] = ()
    range: tuple[Number, Number] | None = None
    categories: Annotated[tuple[str, ...], Field(max_length=MAX_CATEGORIES)] = ()
    empty: bool = False
    hours: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.quantiles and self.kind not in (Kind.NUMBER, Kind.DATE):
            raise ValueError("only a number or a date has quantiles")
        if self.categories and self.kind is not Kind.CATEGORY:
            raise ValueError("only a category has categories")
        if any(low >= high for low, high in pairwise(self.quantiles)):
            raise ValueError("the quantiles must rise")
        if self.range and (self.kind is not Kind.NUMBER or self.range[0] >= self.range[1]):
            raise ValueError("a range goes from a lower number to a higher one, for a number")
        keys = {spelling_key(category) for category in self.categories}
        if len(keys - {""}) < len(self.categories):
            raise ValueError("the categories must differ, and none may be empty")
        return self

    @property
    def varies(self) -> bool:
        """This is true if two filled cells can give different inputs."""
        is_told_apart = len(self.quantiles) > 1 or bool(self.categories)
        return is_told_apart or self.kind in (Kind.BINARY, Kind.DATE)

    @property
    def is_used(self) -> bool:
        """This is true if a model can learn anything from the column."""
        return self.kind in FEATURE_KINDS and (self.varies or self.empty)


class Schema(_Frozen):
    """This is the shared statement of what a table's columns are.

    The schema of images, arrays or lines of text has only `labels`.

    Attributes:
        label: the column that holds the class.
        labels: the classes.
        logged_names: other names that `.npz` files give their classes in the evaluation log.
        person: the column whose rows stay together in one split.
        client: the column that says which client holds each row.
        period: the column that says in which period each row arrives.
        period_length: the periods that its dates are gathered into.
        groups: the columns between whose values the gap in accuracy is measured.
        group_names: those values, as far as a real site may name them.
        text: a column of text to learn from.
        dates: how to read a date such as 1/2/2024, in a file that does not show it.
        columns: all other columns, by name. A group's column is among them.
    """

    label: str = "label"
    labels: Annotated[tuple[str, ...], Field(max_length=MAX_CLASSES)] = ()
    logged_names: tuple[str, ...] = ()
    person: str | None = None
    client: str | None = None
    period: str | None = None
    period_length: PeriodLength | None = None
    groups: tuple[str, ...] = ()
    group_names: Annotated[tuple[str, ...], Field(max_length=MAX_GROUPS)] = ()
    text: str | None = None
    dates: DateOrder | None = None
    columns: dict[str, ColumnSchema] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        roles = (self.label, self.person, self.client, self.period, self.text)
        names = [*(name for name in roles if name is not None), *self.columns]
        seen = set()
        for name in names:
            if name_key(name) in seen:
                raise ValueError(f"it names the column {name!r} twice")
            seen.add(name_key(name))
        for label in (*self.labels, *self.logged_names, *self.group_names):
            if problem := name_problem(label):
                raise ValueError(f"the label {label[:60]!r} {problem}")
        return self

    @property
    def by_key(self) -> dict[str, ColumnSchema]:
        """These are the `columns` under their `name_key`, by which a file's are looked up."""
        return {name_key(name): column for name, column in self.columns.items()}

    @property
    def describes_table(self) -> bool:
        return bool(self.columns or self.text)

    @property
    def listed_groups(self) -> tuple[str, ...]:
        """These are the `group_names`, or else the categories of the one column of groups."""
        if self.group_names or len(self.groups) != 1:
            return self.group_names
        column = self.by_key.get(name_key(self.groups[0]))
        return column.categories if column else ()

    @property
    def has_features(self) -> bool:
        """This is true if any column is of a kind that a model can learn from."""
        return any(column.kind in FEATURE_KINDS for column in self.columns.values())

    def with_columns(self, changed: dict[str, ColumnSchema]) -> Self:
        """Return the schema with new descriptions of some columns, which are given by key."""
        columns = {name: changed.get(name_key(name), old) for name, old in self.columns.items()}
        return self.model_copy(update={"columns": columns})
