"""This module keeps out of a model's schema the categories that none of its rows has.

Such a category may be one that only a withdrawn client held, whose name must go with it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from continual.data.schema.layout import Layout
from continual.data.schema.statement import Schema


def count_listed(layout: Layout, samples: Iterable[np.ndarray]) -> dict[str, dict[str, int]]:
    """Count the raw samples with each category, by its column's key and its place as text."""
    columns = layout.schema.by_key
    places = {
        room.column: at for at, room in enumerate(layout.rooms) if columns[room.column].categories
    }
    counts = {key: Counter[str]() for key in places}
    for x in samples if places else ():
        for key, at in places.items():
            found, rows = np.unique(x[np.isfinite(x[:, at]), at].astype(int), return_counts=True)
            counts[key].update(dict(zip(map(str, found), rows.tolist(), strict=True)))
    return {key: dict(own) for key, own in counts.items()}


def without_unused(schema: Schema, counts: Mapping[str, Mapping[str, int]]) -> Schema:
    """Return the schema with a placeholder for each category that `count_listed` did not find."""
    changed = {}
    for key, column in schema.by_key.items():
        if key in counts:
            names = enumerate(column.categories)
            kept = (name if str(at) in counts[key] else f"(unused {at + 1})" for at, name in names)
            changed[key] = column.model_copy(update={"categories": tuple(kept)})
    return schema.with_columns(changed)
