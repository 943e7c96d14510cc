"""A table's layout says which columns a model takes, and where each lies among its features."""

from dataclasses import dataclass

from continual.data.names import name_key
from continual.data.tables.hashed.categories import category_columns, non_category_positions
from faircfl.inference.finished import FinishedRun


@dataclass(frozen=True)
class TableLayout:
    """A layout maps a table's columns, by their folded names, to a model's features.

    Attributes:
        numbers: the feature that holds each column that has only one.
        categories: for a model without a schema, the features that hold each category's code.
        width: how many features those columns fill. A text's embedding comes after them.
        text: the name of the column of text, if the model takes one.
    """

    numbers: dict[str, int]
    categories: dict[str, slice]
    width: int
    text: str | None

    @classmethod
    def of(cls, run: FinishedRun) -> "TableLayout":
        """Return the layout that a run's spec and configuration show."""
        spec, data = run.agreement.spec, run.config.data
        embeds_text = data.get("encoder") is not None and not run.takes_images
        text = None
        if spec.kind == "tokens" or embeds_text:
            text = data.get("text") or "text"
        if spec.table:
            rooms, columns = spec.table.rooms, spec.table.schema.by_key
            used = {
                room.column: at for at, room in enumerate(rooms) if columns[room.column].is_used
            }
            return cls(used, {}, 0 if spec.kind == "tokens" else len(rooms), text)
        width = len(spec.columns)
        if embeds_text:
            width -= _embedding_size(spec.columns[-1])
        numbers = {
            name_key(spec.columns[place]): place
            for place in non_category_positions(spec)
            if place < width
        }
        return cls(numbers, category_columns(spec), width, text)

    @property
    def required(self) -> list[str]:
        """Return the names of the columns that a new table must have."""
        names = sorted([*self.numbers, *self.categories])
        return [*names, self.text] if self.text else names

    @property
    def is_text_alone(self) -> bool:
        return self.required == [self.text]


def _embedding_size(last_feature: str) -> int:
    """Return an embedding's size from the name of its last feature, which ends in `[INDEX]`."""
    last_index = last_feature.rpartition("[")[2].removesuffix("]")
    return int(last_index) + 1
