"""This module holds the options for reading tables, which `data=table` and `data=sites` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from continual.data.advice import shell_setting
from continual.data.encoders.words import TextOptions
from continual.data.names import name_key
from continual.data.tables.categories import MIN_CATEGORY_WIDTH
from continual.data.tables.kinds import Kind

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
        columns: the names of all columns, for a file that has no header.
        text: a column of text to learn from. `TextOptions` says how it is encoded.
        numeric: columns to read as numbers and standardise, whatever they look like.
        binary: columns to read as 0 or 1.
        categorical: columns to read as categories.
        ignore: columns to leave out.
        category_width: how many features each categorical column gets.
        exact_names: true accepts "Cat" and "cat." as two classes, clients, tasks or groups, and
            false stops at them.
        decimal: the decimal mark. None takes the one that the file shows, and stops at a number
            such as 1.250 if it shows none.
        encoding: that of a text file, such as cp1252. None reads UTF-8, UTF-16 and UTF-32.
        sheet: that of a workbook. None takes the only sheet that has the label's column.
        group: a column, such as sex, between whose values the gap in accuracy is measured.
    """

    label: str = "label"
    columns: tuple[str, ...] | None = None
    text: str | None = None
    numeric: tuple[str, ...] = ()
    binary: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    category_width: Annotated[int, Field(ge=MIN_CATEGORY_WIDTH, le=1024)] = 32
    exact_names: bool = False
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    group: str | None = None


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
