"""This module describes a schema's columns by their values. It only ever appends."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from continual.data.names import natural_key, spelling_key
from continual.data.schema.statement import ColumnSchema, Kind, Schema
from continual.data.tables.parsing import Parsed
from continual.data.tables.quantiles import draft_quantiles, draft_range, typical_value
from continual.data.tables.raw import category_places

SHARED_MIN_ROWS = 10  # a schema that is shared names nothing that fewer rows have
MOST_CATEGORIES = 255
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # of the years 1 and 9999, which rounding may pass
_OWN_MIN_ROWS = 5
_ROWS_FOR_EACH_MORE = 50


def own_min_rows(rows: int) -> int:
    """Return how many rows a category needs in a simulation's own schema. Few rows need fewer."""
    return min(_OWN_MIN_ROWS, 1 + rows // _ROWS_FOR_EACH_MORE)


def with_quantiles_of(values: np.ndarray, column: ColumnSchema, min_rows: int) -> tuple[float, ...]:
    """Return the quantiles of a column that has not varied yet, once it has these values too."""
    return tuple(sorted({*column.quantiles, *draft_quantiles(values, min_rows)}))


class Describer:
    """A describer gathers the values of one period after another, and describes the columns.

    Args:
        vouched: the keys of the numbers that get no range, since the user has named them.
    """

    def __init__(self, vouched: Sequence[str] = ()) -> None:
        self.rows = 0
        self._vouched = vouched
        self._pieces: dict[str, list[np.ndarray]] = {}
        self._categories: dict[str, Counter[str]] = {}
        self._spellings: dict[tuple[str, str], str] = {}
        self._filled: Counter[str] = Counter()

    def add(self, parsed: Mapping[str, Parsed], rows: np.ndarray, schema: Schema) -> None:
        """Take in some rows of a table. Of a column that `schema` describes, little is kept."""
        self.rows += len(rows)
        columns = schema.by_key
        for key, (all_values, names) in parsed.items():
            values = all_values[rows]
            filled = values[~np.isnan(values)]
            self._filled[key] += len(filled)
            if columns[key].kind is Kind.CATEGORY:
                self._count_categories(key, columns[key], filled.astype(int), names)
            elif len(columns[key].quantiles) < 2:
                self._pieces.setdefault(key, []).append(filled)

    def describe(self, schema: Schema, min_rows: int, room: Mapping[str, int]) -> Schema:
        """Return the schema with all that at least `min_rows` of the rows so far add to it.

        `room` has the most categories for those columns that have no room for the usual number.
        """
        described = {}
        for key, column in schema.by_key.items():
            if self._filled[key] < min_rows:
                continue
            update: dict[str, object] = {"empty": column.empty or self._filled[key] < self.rows}
            if column.kind is Kind.CATEGORY:
                limit = room.get(key, MOST_CATEGORIES)
                update["categories"] = self._grown_categories(key, column, min_rows, limit)
            elif column.kind is not Kind.BINARY and len(column.quantiles) < 2:
                update |= self._numbers(key, column, min_rows)
            described[key] = column.model_copy(update=update)
        return schema.with_columns(described)

    def _count_categories(
        self, key: str, column: ColumnSchema, places: np.ndarray, names: Sequence[str]
    ) -> None:
        counts = np.bincount(places, minlength=len(names))
        is_unlisted = np.isinf(category_places(column, names))
        for place in np.flatnonzero(is_unlisted & (counts > 0)).tolist():
            name = self._spellings.setdefault((key, spelling_key(names[place])), names[place])
            self._categories.setdefault(key, Counter())[name] += int(counts[place])

    def _grown_categories(
        self, key: str, column: ColumnSchema, min_rows: int, limit: int
    ) -> tuple[str, ...]:
        counts, listed = (
            self._categories.get(key, Counter[str]()),
            set(map(spelling_key, column.categories)),
        )
        common = [
            n for n, rows in counts.items() if rows >= min_rows and spelling_key(n) not in listed
        ]
        common.sort(key=lambda name: (-counts[name], name))
        new = common[: max(limit - len(listed), 0)]
        return (*column.categories, *sorted(new, key=natural_key))

    def _numbers(self, key: str, column: ColumnSchema, min_rows: int) -> dict[str, object]:
        pieces = self._pieces[key]
        values = np.concatenate(pieces)
        if column.kind is Kind.DATE:
            rough = np.floor(draft_quantiles(np.floor(values), min_rows))
            days = np.unique(rough.clip(_FIRST_DAY, _LAST_DAY)).tolist()
            return {"quantiles": tuple(days), "hours": column.hours or bool((values % 1).any())}
        quantiles = with_quantiles_of(values, column, min_rows)
        # The files may be in different units, so the middling one sets the range.
        typical = {place: typical_value(piece) for place, piece in enumerate(pieces)}
        ranked = sorted((value, place) for place, value in typical.items() if value is not None)
        if not ranked or len(quantiles) < 2 or key in self._vouched:
            return {"quantiles": quantiles}
        middling = min(ranked[(len(ranked) - 1) // 2][1], ranked[len(ranked) // 2][1])
        return {"quantiles": quantiles, "range": draft_range(pieces[middling])}
