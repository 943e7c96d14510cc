"""This module holds the options for reading tables, which `data=table` and `data=sites` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from continual.data.advice import shell_setting
from continual.data.encoders.words import TextOptions
from continual.data.names import name_key
from continual.data.schema.file import read_schema
from continual.data.schema.statement import DateOrder, Kind, Schema
from continual.data.tables.rules import current_rules
from faircfl.core.errors import UserError

DEFAULT_LABEL = "label"
# These options list columns, and force a kind on them.
KIND_OPTIONS = {
    "numeric": Kind.NUMBER,
    "binary": Kind.BINARY,
    "categorical": Kind.CATEGORY,
    "ignore": Kind.IGNORED,
}


@dataclass(frozen=True, kw_only=True)
class TableOptions(TextOptions):
    """These options say how a table is read. Columns may be named in any case.

    Attributes:
        label: the column that holds the class.
        schema: a file that says what the columns are, as `faircfl schema` writes it. None lets a
            simulation draft its own.
        person: a column whose rows stay together in one split. None takes a repeated id.
        columns: the names of all columns, for a file that has no header.
        text: a column of text to learn from. `TextOptions` says how it is encoded.
        numeric: columns to read as numbers, whatever they look like and however they drift.
        binary: columns to read as 0 or 1.
        categorical: columns to read as categories.
        ignore: columns to leave out.
        exact_names: true accepts "Cat" and "cat." as two classes, clients, tasks or groups, and
            false stops at them.
        decimal: the decimal mark. None takes the one that the file shows, and stops at a number
            such as 1.250 if it shows none.
        dates: how to read 1/2/2024. None takes the order that the file shows, and stops at such a
            date if it shows none.
        encoding: that of a text file, such as cp1252. None reads UTF-8, UTF-16 and UTF-32.
        sheet: that of a workbook. None takes the only sheet that has the label's column.
        group: a column, such as sex, between whose values the gap in accuracy is measured. The
            values of several columns are crossed.
    """

    label: str = DEFAULT_LABEL
    schema: str | None = None
    person: str | None = None
    columns: tuple[str, ...] | None = None
    text: str | None = None
    numeric: tuple[str, ...] = ()
    binary: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    exact_names: bool = False
    decimal: Literal["point", "comma"] | None = None
    dates: DateOrder | None = None
    encoding: str | None = None
    sheet: str | None = None
    group: str | tuple[str, ...] | None = None

    @property
    def groups(self) -> tuple[str, ...]:
        """These are the columns of `group`, however many there are."""
        return group_columns(self.group)

    @property
    def forced_kinds(self) -> dict[str, Kind]:
        """These are the kinds that the `KIND_OPTIONS` give, by the key of their column."""
        return {
            name_key(name): kind
            for option, kind in KIND_OPTIONS.items()
            for name in getattr(self, option)
        }

    def with_schema(self) -> Self:
        """Return these options with the roles of the user's schema, if there is one."""
        rules = current_rules()
        schema = rules.users_schema
        if self.schema and rules.layout is None:
            schema = read_schema(self.schema)
        return replace(self, **roles_from(schema, vars(self))) if schema else self


def group_columns(option: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return the columns that a value of `data.group` names."""
    return (option,) if isinstance(option, str) else tuple(option or ())


def roles_from(schema: Schema, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that a schema gives to those of a reader's options that are not set.

    Raises:
        UserError: if an option contradicts the schema.
    """
    roles = {
        "label": schema.label,
        "person": schema.person,
        "text": schema.text,
        "client": schema.client,
        "task": schema.period,
        "period": schema.period_length,
    }
    filled: dict[str, Any] = {}
    for option in sorted(roles.keys() & options.keys()):
        given, stated = options[option], roles[option]
        if given is None or (option, given) == ("label", DEFAULT_LABEL):
            filled[option] = stated
        elif name_key(given) != name_key(stated or ""):
            raise UserError(
                f"data.{option} is {given!r}, but the schema has {stated or 'none'!r}. Leave the "
                "option out, or draft the schema with it."
            )
    for option, kind in KIND_OPTIONS.items():
        for name in options.get(option, ()):
            column = schema.by_key.get(name_key(name))
            if column and column.kind is not kind:
                raise UserError(
                    f"data.{option} names {name!r}, but its kind in the schema is {column.kind}. "
                    "Change it there."
                )
    if options.get("dates") is None:
        filled["dates"] = schema.dates
    if options.get("group") is None and schema.groups:
        filled["group"] = schema.groups[0] if len(schema.groups) == 1 else schema.groups
    return filled


def settings_to_read_as(target: str, names: Sequence[str], options: TableOptions) -> str:
    """Return the settings that move columns into one of the `KIND_OPTIONS`, for a message.

    Args:
        target: the option that is to list them.
        names: the columns.
        options: what is set now. Other columns stay in their lists.
    """
    moved = {name_key(name) for name in names}
    settings = []
    for option in KIND_OPTIONS:
        current = list(getattr(options, option))
        others = [name for name in current if name_key(name) not in moved]
        if option == target:
            settings.append(shell_setting(f"data.{option}", [*others, *names]))
        elif others != current:
            settings.append(shell_setting(f"data.{option}", others))
    return " ".join(settings)
